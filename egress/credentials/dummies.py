"""Dummies: values with a credential's public prefix, length and alphabet, and nothing else."""

import base64
import binascii
import itertools
import re
import string
import zlib
from collections.abc import Callable
from random import SystemRandom

from egress.credentials.secret import Secret

SHORTEST = 8
"""A shorter dummy would turn up by chance in honest traffic, so a shorter secret gets more."""

_BASE62 = string.digits + string.ascii_uppercase + string.ascii_lowercase
_random = SystemRandom()

# Formats with a layout. The groups are secret, and the rest is the same in every such token.
_LAYOUTS = (
    r"github_pat_([A-Za-z0-9]{22})_([A-Za-z0-9]{59})",
    r"sk-ant-[a-z]{3,5}\d\d-([\w-]{40,})AA",
    r"sk-(?:proj-|svcacct-|admin-)?([\w-]{20,})T3BlbkFJ([\w-]{20,})",
    r"xox[abeprs]-(\d+)-(\d+)-(?:(\d+)-)?([A-Za-z0-9]+)",
    r"glpat-([\w-]{27,})\.(?:01\.)?[0-9a-z]{2}([0-9a-z]{7})",
    r"SG\.([\w-]{22})\.([\w-]{43})",
)

# Documented prefixes. Where one begins another, the longer comes first.
_PREFIXES = (
    r"(?:Bearer|Basic|[Tt]oken) (?=\S+$)",
    r"[a-z][a-z0-9+]{1,15}://",
    r"sk-ant-(?:[a-z]{3,5}\d\d-)?",
    r"sk-(?:proj-|svcacct-|admin-|or-v1-)?",
    r"gh[pousr]_|github_pat_",
    r"gl(?:pat|dt|rt|ptt|cbt|oas|ft)-",
    r"[spr]k_(?:live|test)_|sk_org_(?:live_|test_)?|whsec_",
    r"xox[abeprs]-|xapp-|xwfp-",
    r"hf_|npm_|pypi-|gsk_|xai-(?:token-)?|pplx-|r8_|nvapi-",
    r"do[por]_v1_|dckr_pat_|shp(?:at|ss|ca|pa)_|lin_(?:api|oauth)_|ntn_|sntry[su]_|glsa_",
    r"AKIA|ASIA|AIza|AQ\.|AT[AC]TT|GOCSPX-|ya29\.|hv[sbr]\.",
    r"HRKU-|PMA[KT]-|tskey-[a-z]{3,7}-|dp\.(?:pt|ct|sa|said|scim|audit|st)\.",
    r"(?:dapi|SK)(?=[0-9a-fA-F]{32})",
)
_KNOWN_PREFIX = re.compile(f"(?:{'|'.join(_PREFIXES)})(?=.{{8}})")
# In an unknown format: one name, and words that tokens often have, before a long random run.
_USUAL_WORDS = (
    "access|api|app|auth|dev|key|live|pat|pk|prod|sandbox|secret|sk|staging|test|tok|token"
)
_LIKELY_PREFIX = re.compile(
    rf"[a-z]{{2,10}}[_-](?:(?:{_USUAL_WORDS})[_-]){{0,2}}(?=[A-Za-z0-9]{{20,}}$)"
)
_WORD = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{3,}")
_JWT = re.compile(r"(eyJ[\w-]+\.)(eyJ[\w-]{29,})\.([\w-]*)", re.ASCII)
_EVEN_GROUPS = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[a-z0-9]{4}(?:-[a-z0-9]{4}){3,}", re.IGNORECASE
)

_ALPHABETS = (
    string.digits,
    string.digits + "abcdef",
    string.digits + "ABCDEF",
    string.hexdigits,
    string.ascii_lowercase,
    string.ascii_uppercase,
    string.ascii_uppercase + "234567",
    string.ascii_lowercase + string.digits,
    string.ascii_uppercase + string.digits,
    string.ascii_letters,
)


def _crc(text: str, digits: str, width: int) -> str:
    number, base = zlib.crc32(text.encode()), len(digits)
    return "".join(digits[number // base**place % base] for place in reversed(range(width)))


# A token's form, and the same token with its checksum put right.
_CHECKSUMS: tuple[tuple[str, Callable[[str], str]], ...] = (
    (r"(?:gh[pousr]|npm)_[A-Za-z0-9]{36}", lambda t: t[:-6] + _crc(t[4:-6], _BASE62, 6)),
    (
        r"glpat-[\w-]{27,}\.(?:01\.)?[0-9a-z]{9}",
        lambda t: t[:-7] + _crc(t[:-7], string.digits + string.ascii_lowercase, 7),
    ),
)


def make_dummy(secret: Secret) -> str:
    """A new dummy each time. It is ASCII, and needs no quoting that the secret would not need."""
    text = secret.reveal().decode("latin-1")
    if len(text) < SHORTEST:
        return "".join(_random.choices(_BASE62, k=2 * SHORTEST))
    # A random run may by chance look like words, and the dummy's prefix would then pass for secret.
    public = public_prefix(secret.reveal())
    for tries in itertools.count():
        dummy = _imitate(text)
        if dummy != text and (tries > 20 or public_prefix(dummy.encode()) == public):
            break
    return dummy


def public_prefix(value: bytes) -> int:
    """How many leading bytes of a credential, or of its dummy, are no secret."""
    text = value.decode("latin-1")
    if jwt := _JWT.fullmatch(text):
        return jwt.end(1)
    if known := _KNOWN_PREFIX.match(text):
        return known.end()
    likely = _LIKELY_PREFIX.match(text)
    return likely.end() if likely and _is_random(text[likely.end() :]) else 0


def documented_prefix(text: str) -> str:
    """The part that tells a client what kind of credential it is, if the format is known."""
    known = _KNOWN_PREFIX.match(text)
    return known[0] if known else ""


def _is_random(run: str) -> bool:
    """False for a passphrase, of which every word is secret."""
    if len(re.findall(r"\d+", run)) >= 4:
        return True
    words = [word for word in _WORD.findall(run) if re.search("[aeiouy]", word, re.IGNORECASE)]
    return sum(map(len, words)) < 0.7 * len(run)


def encoded_login(value: bytes) -> bytes | None:
    """The `user:password` inside a value that is already in the form that Basic takes."""
    try:
        login = base64.b64decode(value, validate=True)
    except binascii.Error:
        return None
    return login if re.fullmatch(rb"[!-~]*:[ -~]*", login) and len(login) >= SHORTEST else None


def _imitate(text: str) -> str:
    if jwt := _JWT.fullmatch(text):
        return f"{jwt[1]}{_claims(len(jwt[2]))}.{_url_safe(len(jwt[3]))}"
    if login := encoded_login(text.encode("latin-1")):
        return base64.b64encode(_in_shape(login.decode()).encode()).decode()
    dummy = _in_layout(text)
    if dummy is None:
        kept = public_prefix(text.encode("latin-1"))
        rest = text[kept:]
        dummy = text[:kept] + (_imitate(rest) if text[:kept].endswith(" ") else _in_shape(rest))
    for form, corrected in _CHECKSUMS:
        if re.fullmatch(form, dummy):
            return corrected(dummy)
    return dummy


def _in_layout(text: str) -> str | None:
    for layout in _LAYOUTS:
        if match := re.fullmatch(layout, text, re.ASCII):
            for group, part in enumerate(match.groups(), start=1):
                if part:
                    text = text[: match.start(group)] + _like(part) + text[match.end(group) :]
            return text
    return None


def _in_shape(text: str) -> str:
    """Keeps the separators that are structure, and none that may be part of the secret."""
    if _EVEN_GROUPS.fullmatch(text):
        alphabet = _alphabet(text)
        return "".join(char if char == "-" else _random.choice(alphabet) for char in text)
    if len(text) >= 20 and re.fullmatch(r"[A-Za-z0-9+/]+={0,2}", text):
        return _base64_like(text)
    if re.fullmatch(r"[\w.@+-]*:.*", text, re.ASCII):
        user, _, password = text.partition(":")
        return f"{_like(user)}:{_imitate(password) if len(password) >= 20 else _like(password)}"
    if re.fullmatch(r"[\w-]+(?:\.[\w-]+)+", text, re.ASCII) and re.search(r"[\w-]{20}", text):
        return ".".join(_like(part) for part in text.split("."))
    return _like(text)


def _base64_like(text: str) -> str:
    """As many `+` and `/`, in other places, so that it is as long as the secret once escaped."""
    body = text.rstrip("=")
    marks = [char for char in body if char in "+/"]
    chars = marks + _random.choices(_alphabet(body), k=len(body) - len(marks))
    _random.shuffle(chars)
    return "".join(chars) + text[len(body) :]


def _like(text: str) -> str:
    return "".join(_random.choices(_alphabet(text), k=len(text)))


def _alphabet(text: str) -> str:
    used = set(text) & set(_BASE62)
    return next((chars for chars in _ALPHABETS if used and used <= set(chars)), _BASE62)


def _claims(length: int) -> str:
    """Claims of its own, since clients read `exp` and the real ones may name a person."""
    size = length * 3 // 4
    form = '{"jti":"%s","exp":4102444800}' if size >= 48 else '{"jti":"%s"}'
    claims = form % "".join(_random.choices(_BASE62, k=size - len(form % "")))
    return base64.urlsafe_b64encode(claims.encode()).decode().rstrip("=").ljust(length, "A")


def _url_safe(length: int) -> str:
    """Ends in zero bits, which strict base64 decoders demand."""
    return "".join(_random.choices(_BASE62, k=length - 1)) + "A" if length else ""
