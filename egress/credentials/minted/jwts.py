"""The dummy of an issued token. That of a JWT keeps its claims, since clients read them."""

import base64
import re
import secrets
import string

from egress.credentials.dummies import SHORTEST, make_dummy
from egress.credentials.minted.names import names_a_token
from egress.credentials.secret import Secret

_SHORTEST_SIGNATURE = 16
_SIGNED = re.compile(rb"(eyJ[\w-]+)\.(eyJ[\w-]+)\.([\w-]{%d,})(=*)" % _SHORTEST_SIGNATURE)
_TEXT_CLAIM = re.compile(rb'"([\w./:-]{1,100})"\s*:\s*"([^"\\]{%d,})"' % SHORTEST)
_SECRET_CLAIM = re.compile(r"(?i)^jti$|secret|password")


def dummy_for(token: Secret) -> str:
    """As long as the token. An unsigned JWT has nothing secret but its claims, so it loses them."""
    if not (jwt := _SIGNED.fullmatch(token.reveal())) or len(jwt[2]) % 4 == 1:
        return make_dummy(token)
    claims = _TEXT_CLAIM.sub(_without_secret, base64.urlsafe_b64decode(jwt[2] + b"=="))
    payload = base64.urlsafe_b64encode(claims).rstrip(b"=")
    # It ends in zero bits, which strict base64 decoders demand.
    letters = (secrets.choice(string.ascii_letters + string.digits) for _ in jwt[3][1:])
    return f"{jwt[1].decode()}.{payload.decode()}.{''.join(letters)}A{jwt[4].decode()}"


def signature_of(token: bytes) -> bytes | None:
    """All that the workload lacks of a JWT, and so a secret of its own."""
    return jwt[3] if (jwt := _SIGNED.fullmatch(token)) else None


def _without_secret(claim: re.Match[bytes]) -> bytes:
    """A server may look a token up by its `jti`, and some put one token inside another."""
    name = claim[1].decode()
    if not (names_a_token(name) or _SECRET_CLAIM.search(name)):
        return claim[0]
    value = claim[2]
    dummy = make_dummy(Secret(value)).encode()[: len(value)].ljust(len(value), b"0")
    return claim[0].removesuffix(value + b'"') + dummy + b'"'
