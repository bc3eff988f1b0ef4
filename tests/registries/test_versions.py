import random
import subprocess

import pytest

from egress.registries.apt.versions import compare
from egress.registries.semver import parse_range, sort_key


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        ("1.2.3", "1.2.3 1.2.3+build", "1.2.4 1.2.3-rc.1"),
        ("1.2", "1.2.0 1.2.9", "1.3.0 1.1.9"),
        ("1.x", "1.0.0 1.9.9-rc.1", "2.0.0-0 0.9.0"),
        ("^1.2.3", "1.2.3 1.99.0", "1.2.2 2.0.0 2.0.0-rc.1"),
        ("^0.2.3", "0.2.9", "0.3.0"),
        ("^0.0.3", "0.0.3", "0.0.4"),
        ("^0.0", "0.0.9", "0.1.0"),
        ("~1.2.3", "1.2.9", "1.3.0"),
        ("~1", "1.9.0", "2.0.0"),
        (">1.2", "1.3.0", "1.2.9"),
        ("<=1.2", "1.2.9", "1.3.0"),
        (">= 1.0.0, < 2", "1.0.0 1.5.0-beta", "2.0.0 2.0.0-rc.1"),
        ("1.2 - 2.3 || 5", "1.2.0 2.3.9 5.1.0", "2.4.0 6.0.0"),
    ],
)
def test_ranges_mean_what_npm_says(text, inside, outside):
    covers = parse_range(text, bare="=")
    assert all(map(covers, inside.split()))
    assert not any(map(covers, outside.split()))


def test_a_bare_version_is_a_caret_range_for_cargo():
    assert parse_range("1.2.3", bare="^")("1.9.0")
    assert not parse_range("=1.2.3", bare="^")("1.9.0")
    assert not parse_range("1.2.*", bare="^")("1.9.0")


def test_pre_releases_sort_by_number_then_word():
    ordered = ["1.0.0-2", "1.0.0-10", "1.0.0-a", "1.0.0-a.1", "1.0.0-a.b", "1.0.0", "1.0.10"]
    assert sorted(set(ordered), key=sort_key) == ordered


def test_debian_versions_compare_as_dpkg_has_them():
    rng = random.Random(3)

    def version():
        parts = ["", "0", "1", "10", ".", "~", "+", "a", "B"]
        return f"1{''.join(rng.choices(parts, k=3))}-1{''.join(rng.choices(parts, k=2))}"

    for _ in range(200):
        left, right = version(), version()
        relation = {-1: "lt", 0: "eq", 1: "gt"}[compare(left, right)]
        command = ["dpkg", "--compare-versions", left, relation, right]
        assert subprocess.run(command).returncode == 0, command
