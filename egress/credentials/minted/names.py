"""The names under which login endpoints give tokens, and take them back."""

import re

# These say where a form, a listing or a half-done sign-in stands, and are sent to other paths.
_NO_ACCESS = re.compile(r"mfa|[cx]srf|page|next|continu")
_OTHER_TOKENS = frozenset({"jwt", "apikey", "devicesecret"})
# RFC 7009, RFC 8693 and OpenID Connect. In any other field a server may repeat a value in pieces.
_TAKE_ANY_TOKEN = frozenset({"token", "refreshtoken", "subjecttoken", "actortoken", "idtokenhint"})
_CODES = frozenset({"code", "devicecode"})


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def names_a_token(name: str) -> bool:
    plain = _plain(name)
    return plain in _OTHER_TOKENS or (plain.endswith("token") and not _NO_ACCESS.search(plain))


def names_a_refresh_token(name: str) -> bool:
    return "refresh" in name.lower()


def takes_refresh_token(name: str) -> bool:
    return _plain(name) == "refreshtoken"


def names_a_code(name: str) -> bool:
    return _plain(name) in _CODES


def takes_token(name: str, issued_as: str) -> bool:
    """Whether a request's field is the place for a token that came in the field `issued_as`."""
    return _plain(name) in _TAKE_ANY_TOKEN or _plain(name) == _plain(issued_as)
