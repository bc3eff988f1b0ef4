"""Another account's AWS key in a presigned URL or a form, unless a host gave that out."""

import re
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from msgspec.structs import replace

from egress.leaks.issued import IssuedTokens, trusts
from egress.leaks.logins import Login
from egress.leaks.verdict import Terms
from egress.policy.headers import header
from egress.policy.request import Request

MAX_SIGNATURES = 8
"""In one URL or form. With more, it is not one that a host gave out."""

_KEY_IDS = (b"x-amz-credential", b"awsaccesskeyid")
_SIGNATURES = (b"x-amz-signature", b"signature")
_OF_THE_URL = re.compile(rb"(?i)(?:x-amz-[\w-]+|awsaccesskeyid|signature)=")
# `name*=` can spell a field's name in escapes (RFC 2231), so it could be any of them.
_KEY_FIELD = re.compile(rb'(?i)\bname\s{0,99}(?:(\*)|=[\s"]{0,99}(?:%s))' % b"|".join(_KEY_IDS))
_SIGNATURE_FIELD = re.compile(
    rb'(?i)\bname\s{0,99}=[\s"]{0,99}(?:x-amz-)?signature\b'
    rb"(?:[^\n]{0,99}\n(?:[^\r\n]{1,99}\r\n){0,4}\r\n([^\r\n]{0,200}))?"
)
_KEY_IN_A_FORM = re.compile(rb"(?i)(?:^|[&;])(?:%s)=" % b"|".join(_KEY_IDS))


def with_aws_logins(
    found: list[Login], request: Request, body: bytes, issued: IssuedTokens, terms: Terms
) -> list[Login]:
    """`found` with the foreign keys, and without a presigned URL that may be used.

    `body` is empty unless it is whole.
    """
    key, signatures = _presigned(request.query)
    if key:
        issuers = _issuers(signatures, issued)
        # A link that any host gave out may be read, as it may where no AWS key is bound.
        reads = request.method in ("GET", "HEAD") and not request.has_body
        if any(reads or trusts(request, terms, host) for host in issuers):
            found = [login for login in found if not _OF_THE_URL.match(login.parameter)]
        else:
            found = [replace(key, issuer=next(iter(issuers), "")), *found]
    if request.method != "POST" or not request.has_body:
        return found
    kind = (header(request.headers, b"content-type") or b"").lower()
    if b"multipart/form-data" in kind:
        return [*found, *_in_upload_form(request, body, issued, terms)]
    if b"urlencoded" in kind and _KEY_IN_A_FORM.search(unquote_to_bytes(body)):
        return [*found, Login("body", b"")]
    return found


def _presigned(query: str) -> tuple[Login | None, list[bytes]]:
    key, signatures = None, []
    for parameter in re.split(rb"[&;]", query.encode("latin-1")):
        name, _, value = map(unquote_to_bytes, parameter.partition(b"="))
        if name.lower() in _KEY_IDS:
            key = Login("query", value, parameter, name + b"=[masked]")
        elif name.lower() in _SIGNATURES:
            signatures.append(value)
    return key, signatures


def _in_upload_form(
    request: Request, body: bytes, issued: IssuedTokens, terms: Terms
) -> Iterator[Login]:
    """Some servers read the fields after the file too, so all of the form must be seen."""
    if not body or header(request.headers, b"content-encoding"):
        yield Login("body", b"")
        return
    body = body.replace(b"\\", b"")  # A quoted name may have one before any character.
    if not (keys := _KEY_FIELD.findall(body)):
        return
    issuers = [] if any(keys) else _issuers(_SIGNATURE_FIELD.findall(body), issued)
    if not any(trusts(request, terms, host) for host in issuers):
        yield Login("body", b"", issuer=next(iter(issuers), ""))


def _issuers(signatures: list[bytes], issued: IssuedTokens) -> list[str]:
    """The hosts that gave out all of them in this run."""
    if not 0 < len(signatures) <= MAX_SIGNATURES:
        return []
    return sorted(set.intersection(*map(issued.signature_issuers, signatures)))
