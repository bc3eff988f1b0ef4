"""A token of every known format, made at run time."""

import random
import string
import struct
import zlib

from tests.leaks import ordinary
from tests.leaks.samples import BASE62, HEX, chars, checksummed, private_key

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
