"""A * within a label of a host pattern."""

import itertools
import random
import re
from pathlib import Path

import pytest

from egress.errors import EgressError
from egress.policy.hosts import parse_pattern, pattern_covers, patterns_overlap
from egress.policy.normalise import request_for
from egress.policy.rules import Rules
from egress.policyfile.load import policy_from


def rules(**keys):
    policy = policy_from(keys, Path())
    return Rules(policy.allow, policy.deny)


@pytest.mark.parametrize(
    ("pattern", "host", "covered"),
    [
        ("*-model.corp.example", "EU-model.corp.example", True),
        ("*-model.corp.example", "a.eu-model.corp.example", False),
        ("*-model.corp.example", "model.corp.example", False),
        ("*-model.corp.example", "eu-model.corp.example.evil.test", False),
        ("api.*.corp.example", "api.eu.corp.example", True),
        ("api.*.corp.example", "api.a.b.corp.example", False),
        ("*.s3-*.corp.example", "a.b.s3-eu.corp.example", True),
        ("*.s3-*.corp.example", "s3-eu.corp.example", False),
    ],
)
def test_it_stays_within_its_label_in_allow_and_in_deny(pattern, host, covered):
    request = request_for("GET", f"https://{host}/")
    assert rules(allow=[pattern]).decide(request).allowed == covered
    assert bool(rules(allow="*", deny=[pattern]).denial(request)) == covered


@pytest.mark.parametrize("text", ["*example.com", "example.*", "a.*.com", "a**.b.test", "1*.2.3.4"])
def test_it_cannot_stand_in_the_domain_itself(text):
    with pytest.raises(ValueError, match=r"\*|address"):
        parse_pattern(text)


def test_two_protocols_under_it_are_an_error():
    with pytest.raises(EgressError, match="has one protocol"):
        rules(allow=["tls://db-*.corp.test", "db-1.corp.test"])
    assert rules(allow=["tls://db-*.corp.test", "web-1.corp.test"]).lists("db-1.corp.test")


def test_covering_and_overlapping_agree_with_a_regular_expression():
    chance = random.Random(10)
    words = ["".join(each) for size in (1, 2, 3) for each in itertools.product("ab", repeat=size)]
    hosts = [
        ".".join([*labels, "x.test"])
        for depth in (0, 1, 2)
        for labels in itertools.product(words, repeat=depth)
    ]
    hosts += [f"a.{host}" for host in hosts]

    def pattern():
        labels = chance.choices(["a", "b", "a*", "*b", "a*b", "b*"], k=chance.randrange(3))
        prefix, name = chance.choice(["", "*.", "."]), ".".join([*labels, "x.test"])
        start = {"": "", "*.": r".+\.", ".": r"(.+\.)?"}[prefix]
        regex = re.compile(start + re.escape(name).replace(r"\*", "[^.]*"))
        return parse_pattern(prefix + name), {host for host in hosts if regex.fullmatch(host)}

    for _ in range(150):
        (one, under_one), (other, under_other) = pattern(), pattern()
        assert {host for host in hosts if pattern_covers(one, host)} == under_one, one
        assert patterns_overlap(one, other) == bool(under_one & under_other), (one, other)
