"""Finds the credentials that a request logs in with, whoever they belong to."""

import re
from base64 import b64decode
from binascii import Error
from collections.abc import Collection, Container, Iterator
from functools import lru_cache
from urllib.parse import parse_qsl, unquote_to_bytes

import msgspec
from msgspec import Struct

from egress.credentials.places import values_in
from egress.credentials.strength import looks_random
from egress.leaks.hit import Hit
from egress.leaks.tokens import holds_secret
from egress.policy.model import Place
from egress.policy.request import Request

_HEADER = re.compile(
    rb"(?:.*[-_])?(?:authorization|authentication|auth|api[-_]?key|token|secret|password|jwt"
    rb"|(?:access|account|app|application|auth|client|functions|license|master|private|secret"
    rb"|session|subscription)[-_]?key(?:[-_]id)?)"
)
# Tokens that say where a listing or a retry stands, or that belong to the proxy itself.
_NOT_A_LOGIN = re.compile(
    rb"proxy-auth|idempoten|page|next|continu|cursor|sync|skip|lock|[cx]srf|client[-_]?token"
)
_PARAMETER = re.compile(
    rb"key|auth|jwt|pass(?:word|wd)?|authorization|(?:.*[-_.])?(?:token|secret)"
    rb"|.*(?:api|access|auth|app|private|secret|subscription)[-_]?(?:key|token)"
)
_SIGNATURE = re.compile(rb"sig|signature|x-(?:amz|goog)-(?:signature|credential|security-token)")
_WORDS = re.compile(rb"""[^\s,;"']+""")
_SHORTEST_COOKIE = 8
_SHORTEST_IN_A_PATH = 16
_LONGEST_FORM = 1 << 20
_MASK = b"[masked]"


class Login(Struct, frozen=True):
    where: str
    value: bytes
    """As the server reads it."""
    parameter: bytes = b""
    """`name=value` as it is in the query, or the whole path, for masking."""
    shown: bytes = b""
    """What is logged in place of `parameter`."""
    issuer: str = ""
    """Another host that gave it in this run."""

    def hit(self) -> Hit:
        name = holds_secret(self.value) or "credential"
        return Hit(kind="foreign", name=name, start=0, end=0, where=self.where, issuer=self.issuer)


@lru_cache(maxsize=1024)
def is_login_header(name: bytes) -> bool:
    if len(name) > 64:
        return False
    return name == b"cookie" or bool(_HEADER.fullmatch(name) and not _NOT_A_LOGIN.search(name))


def header_place(name: bytes) -> str:
    return "cookie" if name == b"cookie" else f"header:{name[:64].decode('latin-1')}"


def logins(
    request: Request, body: bytes, places: Collection[Place], dummies: list[bytes]
) -> Iterator[Login]:
    """All but the dummies, which are either swapped or findings of their own."""
    for name, value in request.headers:
        name = name.lower()
        if name == b"cookie":
            values = [each for each in cookie_values(value) if len(each) >= _SHORTEST_COOKIE]
        elif is_login_header(name) or Place("header", name.decode("latin-1")) in places:
            values = login_values(value, dummies)
        else:
            continue
        yield from (Login(header_place(name), each) for each in values if each not in dummies)
    found = list(_in_query(request, places)) if request.query else []
    for pattern in (place.name for place in places if place.kind == "path"):
        found += _in_path(request.path, pattern, dummies)
    names = {place.name for place in places if place.kind == "field"} if body else ()
    if names and isinstance(document := document_of(body), dict):
        fields = (value for name, value in document.items() if name in names and value)
        found += [Login("body", str(value).encode(errors="replace")) for value in fields]
    yield from (login for login in found if login.value not in dummies)


def document_of(body: bytes) -> object:
    """JSON's value, or else a form's fields."""
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return dict(parse_qsl(body[:_LONGEST_FORM].decode("latin-1")))


def cookie_values(header: bytes) -> list[bytes]:
    return [pair.split(b"=", 1)[-1].strip(b' \t"') for pair in header.split(b";")]


def login_values(value: bytes, dummies: list[bytes]) -> list[bytes]:
    """The keys in a value such as `Bearer KEY`, other than the dummies."""
    if value in dummies:
        return []
    scheme, _, rest = value.strip().partition(b" ")
    rest = rest.strip()
    if not rest or not scheme.replace(b"-", b"").isalnum() or len(scheme) > 16:
        rest = value.strip()
    if rest in dummies or rest.lower() in (b"", b"bearer", b"basic", b"token"):
        return []
    if scheme.lower() == b"basic":
        try:
            rest = b64decode(rest + b"==")
        except Error:
            return [rest]
        if not any(dummy in rest for dummy in dummies):
            return [rest.partition(b":")[2] or rest.rstrip(b":")] if rest.strip(b":") else []
    if not any(dummy in rest for dummy in dummies):
        return [rest]
    # Beside a dummy there may be a user's name or a label, but not a second key.
    for dummy in dummies:
        rest = rest.replace(dummy, b" ")
    words = (word.strip(b":=") for word in _WORDS.findall(rest))
    return [word for word in words if len(word) >= 16 and b"@" not in word and looks_random(word)]


def _in_path(path: str, pattern: str, dummies: list[bytes]) -> Iterator[Login]:
    """The host's other pages may fit the pattern too, so a short or wordy segment is no key."""
    written = path.encode("latin-1")
    for value in values_in(path, pattern):
        is_key = len(value) >= _SHORTEST_IN_A_PATH and looks_random(value)
        # A dummy with a slash in it has only its first segment at the place.
        if is_key and not any(dummy.partition(b"/")[0] == value for dummy in dummies):
            shown = written.replace(value, _MASK) if value in written else b"/" + _MASK
            yield Login("path", value, written, shown)


def _in_query(request: Request, places: Container[Place]) -> Iterator[Login]:
    pairs = []
    for parameter in re.split(rb"[&;]", request.query.encode("latin-1")):
        name, _, value = parameter.partition(b"=")
        if value and len(name) < 128:
            pairs.append((unquote_to_bytes(name), unquote_to_bytes(value), parameter))
    signed = any(_SIGNATURE.fullmatch(name.lower()) for name, _, _ in pairs)
    # A signed URL may be read. One that takes an upload is somebody else's account.
    download = signed and request.method in ("GET", "HEAD") and not request.has_body
    for name, value, parameter in pairs:
        if Place("query", name.decode("latin-1")) in places or (
            not download and _is_key(name.lower(), value)
        ):
            yield Login("query", value, parameter, parameter.partition(b"=")[0] + b"=" + _MASK)


def _is_key(name: bytes, value: bytes) -> bool:
    if name == b"key":  # as often a key to sort by, or an object's name
        return len(value) >= 16 and b"/" not in value and looks_random(value)
    named = _PARAMETER.fullmatch(name) or _SIGNATURE.fullmatch(name)
    return bool(named) and len(value) >= 8 and not _NOT_A_LOGIN.search(name)
