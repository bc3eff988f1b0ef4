"""The policy's rows of docs/limits.md: at each a policy is read, and one past it is an error."""

import json

import pytest

from egress.errors import EgressError
from egress.launch.sources import read_secret, read_to_protect
from egress.policy import limits
from egress.policy.model import Origin
from egress.policyfile import nodes
from egress.policyfile.load import load_policy


def load(folder, text):
    (folder / "p.yaml").write_text(text)
    return load_policy(folder / "p.yaml")


def size_with_an_include(folder, size):
    own = "include: ./hosts.txt\n"
    (folder / "hosts.txt").write_text("a.test\n#".ljust(size - len(own)))
    load(folder, own)


def values(folder, count):
    """The mapping, its key and the list are three."""
    load(folder, json.dumps({"allow": ["a.test"] * (count - 3)}))


def nesting(folder, depth):
    """No key takes so deep a value, so at the limit it is its form that is wrong."""
    with pytest.raises(EgressError) as raised:
        load(folder, "allow: " + "[" * depth + "]" * depth)
    if "deep" in str(raised.value):
        raise raised.value


def nested_includes(folder, depth):
    for number in range(1, depth):
        (folder / f"{number}.yaml").write_text(f"include: ./{number + 1}.yaml")
    (folder / f"{depth}.yaml").write_text("allow: a.test")
    load(folder, "include: ./1.yaml")


def aliases(folder, count):
    load(folder, "allow: [&a a.test" + ", *a" * count + "]")


def path(folder, size):
    load(folder, json.dumps({"allow": {"host": "a.test", "paths": "/".ljust(size, "a")}}))


def name(folder, length):
    load(folder, json.dumps({"sandbox": {"env": {"A" * length: "b"}}}))


def file_of(folder, size):
    (folder / "file").write_bytes(b"a" * size)
    return Origin("file", str(folder / "file"))


SHORTENED = 1000
ROWS = {
    "add up to more than 16 MiB": (limits.MAX_POLICY_BYTES, size_with_an_include),
    "has more than 1,000 values": (SHORTENED, values),
    "this is nested more than 20 deep": (limits.MAX_POLICY_DEPTH, nesting),
    "includes are nested more than 20 deep": (limits.MAX_INCLUDE_DEPTH, nested_includes),
    "stand for more than 500 values": (SHORTENED // 2, aliases),
    "at most 2048 bytes": (limits.MAX_PATH_PATTERN_BYTES, path),
    "at most 255 characters": (limits.MAX_NAME_CHARACTERS, name),
    "larger than 64 KiB": (limits.MAX_SECRET_BYTES, lambda *at: read_secret(file_of(*at), "A")),
    "larger than 16 MiB": (limits.MAX_PROTECTED_BYTES, lambda *at: read_to_protect(file_of(*at))),
}


@pytest.mark.parametrize("cause", ROWS)
def test_a_policy_at_a_limit_is_read_and_one_past_it_names_the_cause(tmp_path, monkeypatch, cause):
    # tests/load/test_limits.py meets these two at their real size.
    monkeypatch.setattr(nodes, "MAX_POLICY_VALUES", SHORTENED)
    monkeypatch.setattr(nodes, "MAX_ALIASED_VALUES", SHORTENED // 2)
    limit, read = ROWS[cause]
    read(tmp_path, limit)
    with pytest.raises(EgressError, match=cause):
        read(tmp_path, limit + 1)
