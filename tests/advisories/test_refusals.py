"""What `advisories` and `as_of` do to a registry's index and files."""

import json

import pytest
from msgspec.structs import replace

from egress.advisories import with_advisories
from egress.errors import EgressError
from egress.judge import Judge
from egress.policyfile.ceiling import load_ceiling
from egress.registries import ecosystem_of
from tests.registries.driver import Driver
from tests.registries.go.support import GoProxy
from tests.registries.maven.support import MavenRepository
from tests.registries.servers import CargoRegistry, NpmRegistry, PythonIndex, days_ago
from tests.support.cli import egress

KINDS = {
    "pypi": (PythonIndex, "gear", "gear/"),
    "npm": (NpmRegistry, "gear", "gear"),
    "cargo": (CargoRegistry, "gear", "ge/ar/gear"),
    "go": (GoProxy, "example.com/gear", "example.com/gear/@v/list"),
    "maven": (MavenRepository, "com.acme:gear", "com/acme/gear/maven-metadata.xml"),
}
AGES = {"1.0.0": 300, "1.1.0": 200, "1.2.0": 100, "1.3.0": 10}


class Shelf:
    """One package in four versions, in a registry of any kind."""

    def __init__(self, ecosystem):
        make, self.name, index = KINDS[ecosystem]
        self.ecosystem, self.server = ecosystem, make()
        self.osv = ecosystem_of(ecosystem).osv_name, self.name
        self.v = "v" * (ecosystem == "go")
        self.files = {v: self.server.add(self.name, self.v + v, days=d) for v, d in AGES.items()}
        self.index = self.server.url + index

    def gateway(self, allow=(), **entry):
        registries = {self.ecosystem: {"url": self.server.url} | entry}
        return Driver(self.server, {"allow": list(allow), "registries": registries})

    def listed(self, driver):
        body = driver.get(self.index).body.decode()
        return [version for version in AGES if version in body]

    def fetched(self, driver):
        return [v for v, url in self.files.items() if any(url == each.url for each in driver.sent)]


@pytest.fixture(params=KINDS)
def shelf(request):
    return Shelf(request.param)


@pytest.mark.parametrize("allow", [[], ["*"]])
def test_a_listed_version_is_hidden_and_refused_with_the_nearest_clean_one(shelf, osv, allow):
    osv.add(
        "GHSA-1", *shelf.osv, ["1.1.0"], summary="It\nleaks", database_specific={"severity": "HIGH"}
    )
    osv.add("MAL-2", *shelf.osv, ["1.2.0"])
    driver = shelf.gateway(allow, advisories=str(osv))
    refused, malware = driver.get(shelf.files["1.1.0"]), driver.get(shelf.files["1.2.0"])
    assert refused.refusal == malware.refusal == "package-advisory"
    assert refused.message == (
        f"{shelf.name} {shelf.v}1.1.0 is listed in the advisory GHSA-1 (high: It leaks); "
        f"the nearest clean version is {shelf.v}1.3.0"
    )
    assert refused.fix == f"registries: {{{shelf.ecosystem}: {{advisories_except: [GHSA-1]}}}}"
    assert malware.fix is None
    assert shelf.fetched(driver) == []
    assert shelf.listed(driver) == ["1.0.0", "1.3.0"]
    assert (
        f"MAL-2 (malware); the nearest clean version is {shelf.v}1.3.0"
        in driver.get(shelf.index).notice
    )
    for lifted in ({"advisories_except": ["GHSA-1"]}, {"advisories_severity": "critical"}):
        control = shelf.gateway(allow, advisories=str(osv), **lifted)
        assert control.get(shelf.files["1.1.0"]).packages
        assert shelf.listed(control) == ["1.0.0", "1.1.0", "1.3.0"]


def test_the_nearest_version_is_one_that_the_policy_lets_through(shelf, osv):
    osv.add("A-1", *shelf.osv, events=[("introduced", "1.1.0"), ("fixed", "1.3.0")])
    driver = shelf.gateway(advisories=str(osv), min_age="30d")
    driver.get(shelf.index)
    assert driver.get(shelf.files["1.2.0"]).message.endswith(f"version is {shelf.v}1.0.0")
    osv.add("A-2", *shelf.osv, events=[("introduced", "0")])
    refused = shelf.gateway(advisories=str(osv)).get(shelf.files["1.2.0"])
    assert refused.message.endswith("A-1 and in A-2; no version is clean")


def test_a_lock_file_does_not_lift_an_advisory(osv, tmp_path):
    shelf = Shelf("npm")
    osv.add("A-1", *shelf.osv, ["1.1.0"])
    (lock := tmp_path / "package-lock.json").write_text(shelf.server.lock(("gear", "1.1.0")))
    driver = shelf.gateway(advisories=str(osv), lockfile=str(lock))
    assert driver.get(shelf.files["1.1.0"]).message.endswith("clean version is 1.2.0")
    assert shelf.fetched(driver) == []


def test_a_ceilings_advisories_hold_whatever_the_policy_excepts(shelf, osv, tmp_path):
    osv.add("A-1", *shelf.osv, ["1.1.0"])
    entry = {"url": shelf.server.url, "advisories": str(osv)}
    (path := tmp_path / "ceiling.yaml").write_text(
        json.dumps({"registries": {shelf.ecosystem: entry}})
    )
    with_entry = shelf.gateway(advisories=str(osv), advisories_except=["A-1"])
    for driver in (with_entry, Driver(shelf.server, {"allow": ["*"]})):
        driver.judge = Judge(
            with_advisories(replace(driver.policy, ceilings=(load_ceiling(path),)))
        )
        refused = driver.get(shelf.files["1.1.0"])
        assert (refused.refusal, refused.fix) == ("package-advisory", None)
        assert str(path) in refused.message
        assert driver.get(shelf.files["1.0.0"]).packages
        assert shelf.fetched(driver) == ["1.0.0"]


def test_explain_names_the_advisory_with_no_index(shelf, osv, tmp_path):
    osv.add("A-1", *shelf.osv, events=[("introduced", "1.1.0"), ("fixed", "1.2.0")])
    entry = {"url": shelf.server.url, "advisories": "./osv"}
    (path := tmp_path / "egress.yaml").write_text(
        json.dumps({"registries": {shelf.ecosystem: entry}})
    )
    said = egress("explain", "--policy", path, shelf.files["1.1.0"]).stdout
    assert f"A-1; the nearest clean version is {shelf.v}1.2.0" in said


def test_as_of_shows_the_registry_at_the_end_of_that_day(shelf):
    driver = shelf.gateway(as_of=days_ago(200)[:10])
    refused = driver.get(shelf.files["1.2.0"])
    assert refused.refusal == "package-too-new"
    assert refused.fix == f"registries: {{{shelf.ecosystem}: {{as_of: {days_ago(100)[:10]}}}}}"
    assert shelf.fetched(driver) == []
    assert shelf.listed(driver) == ["1.0.0", "1.1.0"]
    assert driver.get(shelf.files["1.1.0"]).packages
    assert shelf.listed(shelf.gateway(as_of=days_ago(201)[:10])) == ["1.0.0"]


def test_min_age_counts_back_from_as_of(shelf):
    assert shelf.listed(shelf.gateway(as_of=days_ago(95), min_age="7d")) == ["1.0.0", "1.1.0"]


def test_npms_latest_is_that_of_the_day():
    shelf = Shelf("npm")
    document = json.loads(shelf.gateway(as_of=days_ago(150)).get(shelf.index).body)
    assert document["dist-tags"] == {"latest": "1.1.0"}


@pytest.mark.parametrize("day", ["01/06/2026", "2026-13-01", "20260601", "2026-06", "7d"])
def test_a_day_that_could_be_misread_is_an_error(day):
    with pytest.raises(EgressError, match="a day is written like 2026-06-01"):
        Shelf("pypi").gateway(as_of=day)
