"""The token formats that are recognised with no configuration."""

import re
import string
from base64 import urlsafe_b64decode
from collections.abc import Callable
from zlib import crc32

from msgspec import Struct

from egress.credentials.strength import looks_random

_BASE62 = string.digits + string.ascii_uppercase + string.ascii_lowercase
_PLACEHOLDER = re.compile(
    rb"(?i:example|placeholder|x{8})|\A[a-z]*(?:[-_][a-z]+){2,}\Z|\A[A-Z]*(?:[-_][A-Z]+){2,}\Z"
)
_BECH32 = b"QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L"
_BECH32_GENERATOR = (0x3B6A57B2, 0x26508E6D, 0x1EA119FA, 0x3D4233DD, 0x2A1462B3)


def _crc32_in_base62(token: bytes) -> bool:
    """GitHub and npm: the last six characters are the CRC-32 of the thirty before them."""
    checksum = 0
    for digit in token[-6:].decode():
        checksum = checksum * 62 + _BASE62.index(digit)
    return checksum == crc32(token[-36:-6])


def _crc32_in_hex(token: bytes) -> bool:
    """Grafana: the CRC-32 of all before the last underscore, lowest byte first."""
    key, _, checksum = token.rpartition(b"_")
    return bytes.fromhex(checksum.decode()) == crc32(key).to_bytes(4, "little")


def _bech32(token: bytes) -> bool:
    """BIP 173's checksum."""
    label, _, data = token.rpartition(b"1")
    label = label.lower()
    state = 1
    for value in (*(c >> 5 for c in label), 0, *(c & 31 for c in label), *map(_BECH32.find, data)):
        top, state = state >> 25, (state & 0x1FFFFFF) << 5 ^ value
        for bit, term in enumerate(_BECH32_GENERATOR):
            state ^= term * (top >> bit & 1)
    return state == 1


def _names_an_algorithm(token: bytes) -> bool:
    head = token.partition(b".")[0]
    return len(head) % 4 != 1 and b'"alg"' in urlsafe_b64decode(head + b"==")


def _random(token: bytes) -> bool:
    """Not a placeholder such as `sk-xxxx` or `hf_your_token_here`."""
    tail = token[-max(16, len(token) * 2 // 3) :][-64:]
    return len(set(tail)) >= 6 and not _PLACEHOLDER.search(tail)


def _not_a_name(token: bytes) -> bool:
    """Random, and not a long name after a dot, as `AQ.SOME_CONSTANT` in source code is."""
    return _random(token) and looks_random(token)


class Format(Struct, frozen=True):
    name: str
    regex: str
    """In RE2's syntax."""
    verify: Callable[[bytes], bool] = _random
    alone: bool = False
    """Its prefix is short enough to turn up inside base64, where it does not count."""
    public: Callable[[bytes, bytes], bool] | None = None
    """Whether, with this text before and after it, it is part of a signed URL."""


def _names_the_signer(before: bytes, after: bytes) -> bool:
    """AWS signatures of version 4, and of version 2."""
    return bool(_AWS_SCOPE.match(after)) or before.endswith((b"AccessKeyId=", b"AccessKeyId%3D"))


def _is_in_signed_url(before: bytes, after: bytes) -> bool:
    if not before.endswith(b"=") or before.endswith(_JWT_PARAMETER):
        return before.endswith(_JWT_PARAMETER)
    url = _URL_END.split(before)[-1] + _URL_END.split(after, 1)[0]
    return bool(_SIGNATURE.search(url.lower()))


_AWS_SCOPE = re.compile(rb"(?:/|\\/|%2F|%252F)\d{8}", re.I)
_JWT_PARAMETER = (b"?jwt=", b"&jwt=", b"&amp;jwt=", b"u0026jwt=")
_URL_END = re.compile(rb"""[\s"']""")
_SIGNATURE = re.compile(rb"(?:[?&;-]|u0026)sig(?:nature)?=")
KEY_GAP = r"(?:[\s\d+\"',#>|:\xe2\x86\x92-]|\\[nrt]|\\u2192)"
"""Between a key's lines: quotes, a diff's or a comment's marks, a listing's numbers and arrows."""
_KEY_GAP = KEY_GAP + "{0,40}"
_KEY_LINE = r"[A-Za-z0-9+/]{32}"

FORMATS = (
    Format(
        "private-key",
        r"-----BEGIN[ +](?:[A-Z0-9]{2,12}[ +]){0,2}PRIVATE[ +]KEY(?:[ +]BLOCK)?-----"
        rf"(?:{_KEY_GAP}[A-Za-z-]{{4,12}}: [ -\[\]-~]{{1,80}}){{0,3}}{_KEY_GAP}{_KEY_LINE}",
        verify=lambda text: len(set(text[-32:])) > 4,
    ),
    Format("putty-private-key", rf"Private-Lines: \d{{1,3}}{_KEY_GAP}{_KEY_LINE}", verify=bool),
    Format("age-secret-key", r"AGE-SECRET-KEY-(?:PQ-)?1[02-9AC-HJ-NP-Z]{58}", _bech32),
    Format("github-token", r"gh[pousr]_[A-Za-z0-9]{36}", _crc32_in_base62),
    Format("github-fine-grained-token", r"github_pat_[A-Za-z0-9]{22}_[A-Za-z0-9]{59}"),
    Format("github-app-token", r"ghs_\d{1,12}_eyJ[\w.-]{100,}"),
    Format("npm-token", r"npms?_[A-Za-z0-9]{36}", _crc32_in_base62),
    Format("pypi-token", r"pypi-[\w-]{85,}"),
    Format("rubygems-key", r"rubygems_[0-9a-f]{48}"),
    Format(
        "gitlab-token",
        r"gl(?:pat|dt|rtr?|ptt|oas|cbt|ft|imt|agent|soat|wt|ffct)-[\w-]{20,}"
        r"(?:(?:\.\d\d)?\.[0-9a-z]{9})?",
    ),
    Format("docker-token", r"dckr_(?:pat|oat)_[\w-]{27,}"),
    Format("anthropic-key", r"sk-ant-[a-z]{3,5}\d\d-[\w-]{40,}"),
    Format("openai-key", r"sk-(?:proj|svcacct|admin)-[\w-]{40,}"),
    Format("openai-legacy-key", r"sk-[A-Za-z0-9]{48}", alone=True),
    Format("openrouter-key", r"sk-or-v1-[0-9a-f]{64}"),
    Format("huggingface-token", r"hf_[A-Za-z0-9]{34}", alone=True),
    Format("groq-key", r"gsk_[A-Za-z0-9]{52}", alone=True),
    Format("xai-key", r"xai-(?:token-)?[A-Za-z0-9]{80}", alone=True),
    Format("perplexity-key", r"pplx-[A-Za-z0-9]{48}"),
    Format("replicate-token", r"r8_[A-Za-z0-9]{37}", alone=True),
    Format("aws-access-key", r"(?:AKIA|ASIA)[A-Z0-9]{16}", alone=True, public=_names_the_signer),
    Format("google-api-key", r"AIza[\w-]{35}|AQ\.[\w-]{40,}", _not_a_name, alone=True),
    Format("google-access-token", r"ya29\.[\w.-]{50,}"),
    Format("google-client-secret", r"GOCSPX-[\w-]{28}"),
    Format("azure-storage-key", r"AccountKey=[A-Za-z0-9+/]{86}=="),
    Format("digitalocean-token", r"do[opr]_v1_[0-9a-f]{64}"),
    Format("cloudflare-token", r"cf(?:k|ut|at)_[A-Za-z0-9]{40,}"),
    Format("heroku-token", r"HRKU-(?:[\w-]{60}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"),
    Format("databricks-token", r"dapi[0-9a-f]{32}(?:-\d)?", alone=True),
    Format("vault-token", r"hv[sbr]\.[\w-]{24,}", alone=True),
    Format("terraform-token", r"\.atlasv1\.[\w-]{60,}"),
    Format("pulumi-token", r"pul-[0-9a-f]{40}"),
    Format(
        "doppler-token",
        r"dp\.(?:pt|ct|sa|said|scim|audit|st(?:\.[\w-]{2,35})?)\.[A-Za-z0-9]{40,}",
    ),
    Format("1password-token", r"ops_eyJ[\w+/-]{100,}"),
    Format("tailscale-key", r"tskey-[a-z]{3,7}-[A-Za-z0-9]{8,}-[A-Za-z0-9]{18,}"),
    Format("slack-token", r"(?:xox[abeprs]|xapp|xwfp)-\d[A-Za-z0-9-]{24,}"),
    Format("slack-webhook", r"hooks\.slack\.com/services/T\w{8,}/B\w{8,}/[A-Za-z0-9]{24}"),
    Format("stripe-key", r"(?:[sr]k_(?:live|test)|sk_org(?:_live|_test)?)_[A-Za-z0-9]{24,}"),
    Format("stripe-webhook-secret", r"whsec_[A-Za-z0-9+/]{32,}"),
    Format("shopify-token", r"shp(?:at|ca|pa|ss)_[0-9a-fA-F]{32}"),
    Format("sendgrid-key", r"SG\.[\w-]{22}\.[\w-]{43}"),
    Format("twilio-key", r"SK[0-9a-fA-F]{32}", alone=True),
    Format("linear-key", r"lin_api_[A-Za-z0-9]{40}|lin_oauth_[0-9a-f]{64}"),
    Format("postman-key", r"PMAK-[0-9a-f]{24}-[0-9a-f]{34}|PMAT-[0-9A-Z]{26}"),
    Format("grafana-token", r"glsa_[A-Za-z0-9]{32}_[0-9a-f]{8}", _crc32_in_hex),
    Format("sentry-token", r"sntry[uaim]_[0-9a-f]{64}|sntrys_eyJ[\w+/=]{60,}"),
    Format("atlassian-token", r"AT[AC]TT3[\w=-]{100,}"),
    Format(
        "jwt",
        r"eyJ[\w-]{12,}\.eyJ[\w-]{8,}\.[\w-]{40,}",
        _names_an_algorithm,
        public=_is_in_signed_url,
    ),
)
FORMAT_NAMES = frozenset(each.name for each in FORMATS)
