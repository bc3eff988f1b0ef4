"""Any head is decided, and what is allowed stays inside its rule as a plain server reads it."""

import functools
import posixpath
import re
from pathlib import Path
from urllib.parse import unquote

from egress.judge import Judge
from egress.policy.normalise import normalise
from egress.policy.request import RawRequest
from egress.policyfile.load import policy_from

WORDS = [
    *(b"/..", b"%2e", b"%2f", b"%25", b"%00", b"%5c", b"%ff", b"%c2%b2", b"\\", b";", b"//", b"?"),
    *(b"#", b"secret", b"\nX-HTTP-Method-Override:DELETE", b"\nX-Original-URL:/", b"_method=PUT"),
    *(b"\nContent-Length:", b"\nTransfer-Encoding:chunked", b"\nUpgrade:websocket", b"9" * 5000),
]
POLICY = {
    "allow": [{"host": "a.test", "methods": ["GET"], "paths": ["/public/**"]}],
    "deny": [{"host": "a.test", "paths": ["/public/secret/**"]}],
    "registries": {
        "pypi": {"url": "https://r.test/simple/", "packages": ["pad<2"]},
        "npm": {"url": "https://r.test/npm/", "packages": ["@acme/pad@^1"]},
        "cargo": {"url": "https://r.test/index/", "deny": ["tiny@>=2"]},
        "apt": {"url": "https://r.test/debian/", "deny": ["pad (>= 2)"]},
    },
    "git": [{"repo": "https://r.test/acme/shop"}],
}


def seeds():
    paths = ["simple/pad/", "simple/pad/pad-1.0-py3-none-any.whl", "pypi/pad/1.0/json"]
    paths += ["npm/@acme%2fpad", "npm/@acme/pad/-/pad-1.0.0.tgz", "index/ti/ny/tiny"]
    paths += ["debian/pool/main/p/pad/pad_1.0%7erc1-3_all.deb", "debian/dists/x/InRelease"]
    paths += ["acme/shop.git/info/refs?service=git-upload-pack"]
    heads = [f"GET /{path}\nHost:r.test\nRange:bytes=0-9" for path in paths]
    heads += [f"GET /public/{path}\nHost:a.test:443" for path in ("a/b?c=d", "x/../y", "a%2Fb;c")]
    return [head.encode() for head in heads]


@functools.cache
def judge():
    return Judge(policy_from(POLICY, Path()))


def check(data):
    line, *fields = data.split(b"\n")
    method, _, target = line.partition(b" ")
    headers = tuple(field.partition(b":")[::2] for field in fields)
    raw = RawRequest(method=method, target=target, headers=headers, tls=True, has_body=False)
    request, refusal = normalise(raw)
    route = None if refusal else judge().route(request)
    decision = refusal or route.decision
    assert decision.allowed or decision.message
    if not decision.allowed or route.lookup:
        return
    sent = route.outgoing(request)
    assert sent.host in ("a.test", "r.test")
    assert not re.search(r"[\0- ]", sent.method + sent.target)
    assert not any(re.search(rb"[\0\r\n]", name + value) for name, value in sent.headers)
    if sent.host == "a.test":
        served = posixpath.normpath(unquote(sent.path)) + "/"
        assert sent.method in ("GET", "HEAD")
        assert served.startswith("/public/")
        assert not served.startswith("/public/secret/")
