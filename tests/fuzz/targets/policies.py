"""A file is a policy or a clear error, and the copy in a run's folder means the same."""

import shutil

from egress.errors import EgressError
from egress.gateway.messages import encode
from egress.judge import Judge
from egress.policyfile.dump import dump_policy
from egress.policyfile.load import load_policy
from tests.fuzz.inputs import scratch
from tests.policyfile.test_policy_format import V1, meaning

WORDS = [
    *(b"&a ", b"*a", b"<<: ", b"? ", b"!!binary ", b"|\n", b"---\n", b"[]", b"{}", b"~", b"**"),
    *(b'"\\ud800"', b'"\\0"', b'"\\n"', b'"\\U00110000"', b"9" * 30, b"9" * 5000, b"1e999", b"0"),
    *(b"nan", b"%", b":0", b"@", b"\t", b"\xff\xfe", *(c.encode() for c in "²٣\x85\u2028")),
]


def seeds():
    whole = (V1 / "policy.yaml").read_bytes()
    return [part + b"\n" for part in whole.split(b"\n\n")] + [
        b"allow: [&a {host: a.test, max_rate: 6/min, max_upload: 1MB}, {<<: *a, port: 8}]\n",
        b"sandbox: {limits: {cpus: 1.5, pids: 9, timeout: 1h30m}, mounts: ['./a:/b:rw']}\n",
        b"registries: {npm: {url: 'https://r.test/', packages: ['a@^1.2 || 3 - 4']}}\n",
        b"registries: {apt: {url: 'https://r.test/', packages: ['a (>= 1:2~b)']}}\n",
        b"leaks: {patterns: {key: 'shop_[0-9a-f]{32}'}}\n",
    ]


def check(data):
    folder = scratch() / "policy"
    if not folder.exists():
        shutil.copytree(V1, folder)
    (folder / "fuzzed.yaml").write_bytes(data)
    try:
        policy = load_policy(folder / "fuzzed.yaml")
    except EgressError:
        return
    encode(policy)
    Judge(policy)
    (folder / "dump.yaml").write_text(dump_policy(policy))
    assert meaning(load_policy(folder / "dump.yaml")) == meaning(policy)
