import base64
import json
import random
import string
import struct
import zlib

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from egress.credentials.dummies import make_dummy
from egress.credentials.secret import Secret
from egress.leaks.formats import FORMATS, check_pattern, holds_secret
from tests.leaks import ordinary
from tests.leaks.samples import (
    BASE62,
    HEX,
    REDACT,
    chars,
    checksummed,
    make_inspector,
    post,
    private_key,
)

URL_SAFE = BASE62 + "-_"
BECH32 = "QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L"


def grafana_token():
    key = f"glsa_{chars(32)}"
    return f"{key}_{struct.pack('<I', zlib.crc32(key.encode())).hex()}"


def age_key(label="age-secret-key-"):
    """With BIP 173's checksum."""
    data, state = chars(52, BECH32), 1
    values = [*(ord(c) >> 5 for c in label), 0, *(ord(c) & 31 for c in label)]
    for value in [*values, *map(BECH32.index, data), *[0] * 6]:
        top, state = state >> 25, (state & 0x1FFFFFF) << 5 ^ value
        for bit, term in enumerate((0x3B6A57B2, 0x26508E6D, 0x1EA119FA, 0x3D4233DD, 0x2A1462B3)):
            state ^= term if top >> bit & 1 else 0
    return f"{label.upper()}1{data}" + "".join(
        BECH32[(state ^ 1) >> shift & 31] for shift in range(25, -1, -5)
    )


EXAMPLES = {
    "private-key": private_key(),
    "putty-private-key": f"Private-Lines: 1\n{chars(48)}\n",
    "age-secret-key": age_key(),
    "github-token": checksummed("gho_"),
    "github-fine-grained-token": f"github_pat_{chars(22)}_{chars(59)}",
    "github-app-token": f"ghs_1234_eyJ{chars(40)}.{chars(300, URL_SAFE)}.{chars(86, URL_SAFE)}",
    "npm-token": checksummed("npm_"),
    "pypi-token": f"pypi-AgE{chars(150, URL_SAFE)}",
    "rubygems-key": f"rubygems_{chars(48, HEX)}",
    "gitlab-token": f"glpat-{chars(20, URL_SAFE)}",
    "docker-token": f"dckr_pat_{chars(27, URL_SAFE)}",
    "anthropic-key": f"sk-ant-api03-{chars(93, URL_SAFE)}AA",
    "openai-key": f"sk-proj-{chars(156, URL_SAFE)}",
    "openai-legacy-key": f"sk-{chars(48)}",
    "openrouter-key": f"sk-or-v1-{chars(64, HEX)}",
    "huggingface-token": f"hf_{chars(34, string.ascii_letters)}",
    "groq-key": f"gsk_{chars(52)}",
    "xai-key": f"xai-{chars(80)}",
    "perplexity-key": f"pplx-{chars(48)}",
    "replicate-token": f"r8_{chars(37)}",
    "aws-access-key": f"ASIA{chars(16, string.ascii_uppercase + '234567')}",
    "google-api-key": f"AIza{chars(35, URL_SAFE)}",
    "google-access-token": f"ya29.{chars(120, URL_SAFE)}",
    "google-client-secret": f"GOCSPX-{chars(28, URL_SAFE)}",
    "azure-storage-key": f"AccountKey={chars(86)}==",
    "digitalocean-token": f"dop_v1_{chars(64, HEX)}",
    "cloudflare-token": f"cfut_{chars(40)}{chars(8, HEX)}",
    "heroku-token": f"HRKU-{chars(60, URL_SAFE)}",
    "databricks-token": f"dapi{chars(32, HEX)}",
    "vault-token": f"hvs.{chars(90, URL_SAFE)}",
    "terraform-token": f"{chars(14)}.atlasv1.{chars(67)}",
    "pulumi-token": f"pul-{chars(40, HEX)}",
    "doppler-token": f"dp.st.dev.{chars(43)}",
    "1password-token": f"ops_eyJ{chars(300)}",
    "tailscale-key": f"tskey-auth-{chars(12)}-{chars(32)}",
    "slack-token": f"xoxb-{chars(12, string.digits)}-{chars(13, string.digits)}-{chars(24)}",
    "slack-webhook": f"https://hooks.slack.com/services/T{chars(8)}/B{chars(10)}/{chars(24)}",
    "stripe-key": f"sk_live_{chars(24)}",
    "stripe-webhook-secret": f"whsec_{chars(32)}",
    "shopify-token": f"shpat_{chars(32, HEX)}",
    "sendgrid-key": f"SG.{chars(22, URL_SAFE)}.{chars(43, URL_SAFE)}",
    "twilio-key": f"SK{chars(32, HEX)}",
    "linear-key": f"lin_api_{chars(40)}",
    "postman-key": f"PMAK-{chars(24, HEX)}-{chars(34, HEX)}",
    "grafana-token": grafana_token(),
    "sentry-token": f"sntryu_{chars(64, HEX)}",
    "atlassian-token": f"ATATT3{chars(186, URL_SAFE)}",
    "jwt": ordinary.signed_urls(random.Random(0))[3].partition("=")[2],
}


@pytest.mark.parametrize("name", [each.name for each in FORMATS])
def test_each_format_is_found_by_its_name_and_all_of_it_is_masked(name):
    token, inspector = EXAMPLES[name].encode(), make_inspector({}, {})
    assert holds_secret(b'key = "%s"' % token) == name
    for body in (b'{"a": "x\\n%s"}' % token, base64.b64encode(b"ab" + token)):
        assert [finding.name for finding in post(inspector, body).findings] == [name]
    assert EXAMPLES[name][-12:] not in inspector.mask(f"t={EXAMPLES[name]}")


OTHER_KINDS = [
    ("age-secret-key", age_key("age-secret-key-pq-")),
    ("google-api-key", f"AQ.Ab8{chars(47, URL_SAFE)}"),
    ("pypi-token", f"pypi-{chars(85, URL_SAFE)}"),
    ("gitlab-token", f"glpat-{chars(40, URL_SAFE)}.01.{chars(9, HEX)}"),
    *(("gitlab-token", f"gl{kind}-{chars(20)}") for kind in ("rtr", "wt", "ffct")),
    ("doppler-token", f"dp.said.{chars(40)}"),
    ("tailscale-key", f"tskey-api-{chars(12)}-{chars(18)}"),
    ("slack-token", f"xwfp-{chars(12, string.digits)}-{chars(32)}"),
    ("stripe-key", f"sk_org_{chars(40)}"),
    ("sentry-token", f"sntryi_{chars(64, HEX)}"),
    ("xai-key", f"xai-token-{chars(80)}"),
    ("databricks-token", f"dapi{chars(32, HEX)}-2"),
    ("linear-key", f"lin_oauth_{chars(64, HEX)}"),
    ("postman-key", f"PMAT-{chars(26, string.digits + string.ascii_uppercase)}"),
    ("atlassian-token", f"ATCTT3{chars(177, URL_SAFE)}={chars(8, HEX)}"),
    ("heroku-token", "HRKU-" + "-".join(chars(n, HEX, i) for i, n in enumerate((8, 4, 4, 4, 12)))),
]


@pytest.mark.parametrize(("name", "token"), OTHER_KINDS, ids=[each[1][:9] for each in OTHER_KINDS])
def test_a_makers_other_kinds_of_token_are_found_whole(name, token):
    assert holds_secret(token.encode()) == name
    assert make_inspector({}, {}).mask(f"t {token} u") == "t [masked] u"


def test_the_dummy_of_each_token_that_starts_with_its_makers_prefix_does_so_too():
    never_sent = ("private-key", "age-secret-key", "azure-storage-key")
    lost = [
        name
        for name, token in (*EXAMPLES.items(), *OTHER_KINDS)
        if not name.endswith((*never_sent, "terraform-token"))
        and not make_dummy(Secret(token.encode())).startswith(token[:2])
    ]
    assert lost == []


@pytest.mark.parametrize(
    ("prefix", "size", "alphabet"),
    [("AKIA", 16, string.ascii_uppercase + "234567"), ("hf_", 34, string.ascii_letters)],
)
def test_a_random_token_is_never_taken_for_a_placeholder(prefix, size, alphabet):
    tokens = [prefix + chars(size, alphabet, seed) for seed in range(3000)]
    assert [token for token in tokens if not holds_secret(token.encode())] == []


@pytest.mark.parametrize("name", ["github-token", "npm-token", "age-secret-key", "grafana-token"])
def test_a_wrong_checksum_is_no_token(name):
    token = EXAMPLES[name]
    assert holds_secret((token[:-1] + ("2" if token[-1] != "2" else "3")).encode()) is None


@pytest.mark.parametrize(
    "text",
    [
        "sk-ant-api03-" + "x" * 95,
        "glpat-your-personal-access-token-here",
        "sk-proj-replace-this-with-your-own-secret-project-key",
        "AKIA" + "IOSFODNN7EXAMPLE",
        "-----BEGIN " + "PRIVATE KEY-----\n...\n",
        chars(50) + EXAMPLES["aws-access-key"] + chars(50),
    ],
)
def test_placeholders_and_chance_matches_are_no_tokens(text):
    assert holds_secret(text.encode()) is None


def test_private_keys_are_found_as_tools_write_them():
    forms, curve = serialization.PrivateFormat, ec.generate_private_key(ec.SECP256R1())
    plain, locked = serialization.NoEncryption(), serialization.BestAvailableEncryption(b"pass")
    for key, form, encryption in [
        (curve, forms.PKCS8, plain),
        (curve, forms.PKCS8, locked),
        (curve, forms.TraditionalOpenSSL, plain),
        (curve, forms.TraditionalOpenSSL, locked),
        (ed25519.Ed25519PrivateKey.generate(), forms.OpenSSH, plain),
    ]:
        pem = key.private_bytes(serialization.Encoding.PEM, form, encryption)
        for gap in (b"\n", b"\r\n", b"\\n", b"\n      ", b" "):
            assert holds_secret(pem.replace(b"\n", gap)) == "private-key"
        assert make_inspector().mask(pem.decode()) == "[masked]\n"


@pytest.mark.parametrize(
    ("regex", "cause"), [("(a", "missing"), (r"(?<=a)b", "look-around"), ("a*", "empty text")]
)
def test_a_bad_pattern_is_explained(regex, cause):
    with pytest.raises(ValueError, match=cause):
        check_pattern(regex)


def test_a_pattern_may_be_in_any_script():
    check_pattern("тайна-[0-9]+")
    assert post(make_inspector(patterns={"ru": "тайна-[0-9]+"}), "тайна-7".encode()).refusal


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("mark", ["{:6}\t", "{:6}\u2192", "{}:", "{} | ", "-", "+", "# ", "> "])
def test_a_private_key_in_a_listing_or_a_diff_is_redacted_to_its_last_line(mark, whole):
    lines = private_key().splitlines()[: None if whole else -2]
    listing = "".join(f"{mark.format(number)}{line}\n" for number, line in enumerate(lines, 9))
    body = json.dumps({"content": listing, "a_field_with_a_long_name": "kept"}).encode()
    sent = post(make_inspector({}, {}), body, REDACT)
    assert [(each.name, each.outcome) for each in sent.findings] == [("private-key", "redacted")]
    assert not any(line[-12:].encode() in sent.body for line in lines)
    assert json.loads(sent.body)["a_field_with_a_long_name"] == "kept"
