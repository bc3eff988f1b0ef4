"""Which versions a record lists."""

import random

import pytest

from egress.advisories.index import read_source
from egress.registries import ecosystem_of
from egress.registries.advisories import Advisories

HIGH = [{"type": "CVSS_V3", "score": "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:N/A:N"}]
CRITICAL_4 = [
    {"type": "CVSS_V4", "score": "CVSS:4.0/AV:N/AC:L/AT:N/PR:N/UI:N/VC:H/VI:H/VA:H/SC:N/SI:N/SA:N"}
]


def listing(osv, ecosystem="pypi", *settings):
    indexes = [read_source(osv.path).indexes[ecosystem]]
    advisories = Advisories(indexes, ecosystem_of(ecosystem).naming, *settings)
    return lambda name, version: [each.id for each in advisories.listing(name, version)]


def events(text):
    kinds = {"+": "introduced", "-": "fixed", "=": "last_affected", "<": "limit"}
    return [(kinds[each[0]], each[1:]) for each in text.split()]


@pytest.mark.parametrize(
    ("ecosystem", "name", "span", "affected", "clean"),
    [
        ("pypi", "Tiny_Gear", "+0 -1.10", "0.0.1.dev1 1.9 1.10rc1 1.9+cpu", "1.10 1.10.0 1.10+cpu"),
        ("pypi", "gear", "+1.0 =1.2", "1 1.2.0 1.2+cpu", "1.0rc1 1.2.post1"),
        ("pypi", "gear", "-3 +2.5 -2 +1", "1.5 2.5", "0.9 2 2.4 3"),
        ("pypi", "gear", "+1 -2 +2 -3", "1 2", "3"),
        ("pypi", "gear", "+2 =2", "2", "1 2.1"),
        ("pypi", "gear", "+1 <2", "1.5", "2 3"),
        ("pypi", "gear", "+0", "1 not-a-version", ""),
        ("pypi", "gear", "+0 -not.a.version", "1 99", ""),
        ("npm", "@acme/gear", "+1.0.0-0 -1.2", "1.0.0-rc.1 1.1.9+build", "0.9.0 1.2.0"),
        ("cargo", "tiny_gear", "+0.0.0-0 -0.10.0", "0.9.1", "0.10.0"),
        ("go", "example.com/Gear", "+0 -1.1.0", "v0.0.0-20200101000000-abcdefabcdef", "v1.1.0"),
        ("go", "example.com/gear", "+2.0.0+incompatible", "v3.0.0+incompatible", "v1.9.0"),
        ("maven", "com.acme:Gear", "+2.0-beta9 -2.15.0", "2.0 2.0-rc1 2.14.1", "2.0-beta8 2.15"),
    ],
)
def test_a_range_is_read_in_its_ecosystems_order(osv, ecosystem, name, span, affected, clean):
    osv.add("A-1", ecosystem_of(ecosystem).osv_name, name, events=events(span))
    ids = listing(osv, ecosystem)
    assert [each for each in f"{affected} {clean}".split() if ids(name, each)] == affected.split()
    assert not ids("other", affected.split()[0])


def test_names_and_listed_versions_match_in_any_spelling(osv):
    osv.add("A-1", "PyPI", "Tiny.Gear", ["1.0", "odd version"])
    ids = listing(osv)
    assert ids("tiny-gear", "1.0.0") == ids("TINY_GEAR", "odd version") == ["A-1"]
    assert ids("tiny-gear", "1.0.1") == listing(osv, "npm")("Tiny.Gear", "1.0") == []


def test_any_ranges_list_what_their_spans_hold(osv):
    chance, spans = random.Random(15), {}
    for number in range(100):
        edges = sorted(chance.sample(range(1, 30), 2 * chance.randint(1, 4)))
        steps, spans[f"p{number}"] = [], set()
        for first, last in zip(edges[::2], edges[1::2], strict=True):
            end = chance.choice(["fixed", "last_affected"])
            steps += [("introduced", f"1.{first}"), (end, f"1.{last}")]
            spans[f"p{number}"] |= set(range(first, last + (end != "fixed")))
        chance.shuffle(steps)
        osv.add(f"A-{number}", "PyPI", f"p{number}", events=steps)
    ids = listing(osv)
    for name, held in spans.items():
        assert {minor for minor in range(31) if ids(name, f"1.{minor}")} == held


def test_a_withdrawn_record_does_not_count(osv):
    osv.add("A-1", "PyPI", "gear", ["1"], withdrawn="2026-02-01T00:00:00Z")
    osv.add("A-2", "PyPI", "gear", ["1"])
    assert listing(osv)("gear", "1") == ["A-2"]


@pytest.mark.parametrize(
    ("least", "counted"),
    [
        (None, "MAL-1 CRIT HIGH MODERATE ALIAS LOW BROKEN UNRATED"),
        ("medium", "MAL-1 CRIT HIGH MODERATE BROKEN UNRATED"),
        ("critical", "MAL-1 CRIT BROKEN UNRATED"),
    ],
)
def test_a_severity_leaves_out_only_what_is_rated_below_it(osv, least, counted):
    about = ("PyPI", "gear", ["1"])
    osv.add("LOW", *about, database_specific={"severity": "LOW"}, aliases=["CVE-1"])
    osv.add("ALIAS", *about, aliases=["CVE-1"])
    osv.add("MODERATE", *about, database_specific={"severity": "MODERATE"})
    osv.add("HIGH", *about, severity=HIGH, database_specific={"severity": "LOW"})
    osv.add("CRIT", *about, severity=CRITICAL_4)
    osv.add("MAL-1", *about, database_specific={"severity": "LOW"})
    osv.add("BROKEN", *about, severity=[{"type": "CVSS_V3", "score": "high-ish"}])
    osv.add("UNRATED", *about)
    assert listing(osv, "pypi", least)("gear", "1") == counted.split()


def test_an_exception_holds_under_any_of_a_records_ids(osv):
    osv.add("A-1", "PyPI", "gear", ["1"], aliases=["CVE-1"])
    osv.add("A-2", "PyPI", "gear", ["1"])
    assert listing(osv, "pypi", None, ["cve-1"])("gear", "1") == ["A-2"]
