import json
import zipfile

import pytest

from egress.errors import EgressError
from egress.policy.headers import header
from egress.registries.go import Go, files
from tests.registries.driver import Driver
from tests.registries.go.support import GEAR, GoProxy, zipped

PROXY = "https://go.test/proxy/"
AT = f"{PROXY}{GEAR}/@v/"
SUMS = "https://sum.golang.org/"
SECOND = "https://second.test/"


@pytest.fixture
def proxy():
    proxy = GoProxy()
    proxy.old = proxy.add(GEAR, "v1.0.0")
    proxy.new = proxy.add(GEAR, "v1.1.0", days=1)
    proxy.odd = proxy.add("odd.test/Cog", "v1.0.0")
    return proxy


def gateway(proxy, allow=(), **entry):
    return Driver(proxy, {"allow": list(allow), "registries": {"go": {"url": proxy.url} | entry}})


@pytest.fixture
def go_sum(proxy, tmp_path):
    """v1.0.0 whole, and only the go.mod of v1.1.0."""
    lines = proxy.sums[GEAR, "v1.0.0"] + proxy.sums[GEAR, "v1.1.0"].split("\n")[1]
    (tmp_path / "go.sum").write_text(lines)
    return str(tmp_path / "go.sum")


@pytest.mark.parametrize("allow", [[], ["*"]])
@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"min_age": "7d"}, "package-too-new"),
        ({"deny": [f"{GEAR}@v1.1.0"]}, "package-not-allowed"),
        ({"packages": [f"{GEAR}@<1.1"]}, "package-not-allowed"),
    ],
)
def test_a_version_is_hidden_and_its_code_is_refused(proxy, allow, entry, reason):
    driver = gateway(proxy, allow, **entry)
    assert driver.get(proxy.new).refusal == reason
    assert driver.get(f"{PROXY}{GEAR}/@latest").refusal == reason
    assert not any(path.endswith(".zip") for path in driver.paths())
    listed = driver.get(AT + "list")
    assert listed.body == b"v1.0.0\n"
    assert "v1.1.0" in listed.notice
    [package] = driver.get(proxy.old).packages
    assert (package.name, package.version, package.file) == (GEAR, "v1.0.0", "v1.0.0.zip")


def test_the_go_mod_of_a_refused_version_passes_and_is_no_download(proxy):
    got = gateway(proxy, deny=[f"{GEAR}@v1.1.0"]).get(AT + "v1.1.0.mod")
    assert (got.status, got.packages) == (200, [])
    assert gateway(proxy, deny=[GEAR]).get(AT + "v1.1.0.mod").refusal == "package-not-allowed"


def test_deny_holds_in_any_case_and_approval_only_in_its_own(proxy):
    other_case = f"{PROXY}example.com/!gear/@v/list"
    for entry in ({"deny": [GEAR]}, {"packages": [GEAR]}):
        driver = gateway(proxy, **entry)
        assert driver.get(other_case).refusal == "package-not-allowed"
        assert not driver.sent


@pytest.mark.parametrize("too_new", [0, 5, 8, 9, 150, 399, 400])
def test_the_highest_version_that_is_old_enough_is_found_in_few_requests(too_new):
    proxy = GoProxy()
    for minor in range(400):
        proxy.add(GEAR, f"v1.{minor}.0", days=1 if minor >= 400 - too_new else 100)
    driver = gateway(proxy, min_age="7d")
    left = driver.get(AT + "list").body.decode().split()
    assert left == [f"v1.{minor}.0" for minor in range(400 - too_new)]
    assert len(driver.sent) <= 25


def test_go_sum_pins_the_zip_and_the_go_mod(proxy, go_sum):
    driver = gateway(proxy, lockfile=go_sum)
    assert driver.get(proxy.old).packages
    assert driver.get(AT + "v1.1.0.mod").status == 200
    assert "only its go.mod in go.sum" in driver.get(proxy.new).message
    assert driver.get(AT + "v1.2.0.mod").refusal == "package-not-allowed"
    assert driver.get(AT + "main.info").refusal == "package-not-allowed"
    content = proxy.contents[GEAR, "v1.0.0"]
    proxy.put(proxy.old, zipped(dict(reversed(content.items())), zipfile.ZIP_STORED))
    assert driver.get(proxy.old).packages, "the same files, packed in another way"
    for other in (zipped(content | {"more.go": b""}), zipped(content, zipfile.ZIP_BZIP2), b"PK"):
        proxy.put(proxy.old, other)
        got = driver.get(proxy.old)
        assert (got.refusal, got.body, got.packages) == ("hash-mismatch", b"", [])
    proxy.put(AT + "v1.0.0.mod", b"module other\n")
    assert driver.get(AT + "v1.0.0.mod").refusal == "hash-mismatch"
    assert files._HashedZip.held == 0


def test_a_zip_that_is_too_large_to_check_is_refused(proxy, go_sum, monkeypatch):
    monkeypatch.setattr(files, "MAX_ZIP_BYTES", 10_000)
    for content in (zipped({"a": bytes(20_000)}), bytes(20_000)):
        proxy.put(proxy.old, content)
        assert gateway(proxy, lockfile=go_sum).get(proxy.old).refusal == "uninspectable"


STRANGERS = [
    f"{PROXY}attacker.test/some/data/@v/list",
    f"{PROXY}some-data.attacker.test/@latest",
    f"{PROXY}attacker.test/m/@v/some-data.info",
    f"{PROXY}attacker.test/m/@v/v0.0.0-some-data.mod",
    f"{PROXY}attacker.test/m/@v/v0.0.0-some-data.zip",
    f"{PROXY}github.com.attacker.test/m/@v/list",
    f"{PROXY}sumdb/sum.golang.org/lookup/attacker.test/some/data@v1.0.0",
    f"{SUMS}lookup/attacker.test/some/data@v1.0.0",
]


@pytest.mark.parametrize("url", STRANGERS)
def test_a_name_is_not_put_to_a_host_that_the_policy_does_not_name(proxy, go_sum, url):
    for entry in ({}, {"packages": ["*"]}, {"min_age": "1d"}, {"lockfile": go_sum}):
        driver = gateway(proxy, **entry)
        assert driver.get(url).refusal == "package-not-allowed"
        assert not driver.sent
    for allow, entry in ((["*"], {}), ([], {"hosts": [".attacker.test"]})):
        control = gateway(proxy, allow, **entry)
        assert control.get(url).refusal is None
        assert control.sent


def test_a_host_that_is_denied_hears_no_name_under_a_wide_rule(proxy):
    registries = {"go": {"url": proxy.url}}
    driver = Driver(proxy, {"allow": ["*"], "deny": ["odd.test"], "registries": registries})
    refused = driver.get(proxy.odd)
    assert refused.fix == "registries: {go: {hosts: [odd.test]}}"
    assert gateway(proxy, packages=["odd.test/*"]).get(proxy.odd).packages[0].name == "odd.test/Cog"


def test_the_public_proxy_is_asked_for_a_strangers_module_only_if_it_has_it():
    proxy = GoProxy(Go.public_url)
    odd, gear = proxy.add("odd.test/cog", "v1.0.0"), proxy.add(GEAR, "v1.0.0")
    lookup = f"{SUMS}lookup/odd.test/cog@v1.0.0"
    driver = gateway(proxy, min_age="1d")
    assert driver.get(lookup).refusal == "package-not-allowed"
    assert "hosts: [odd.test]" in driver.get(odd.replace("1.0.0.zip", "2.0.0.mod")).notice
    assert driver.get(lookup.replace("1.0.0", "2.0.0")).refusal == "package-not-allowed"
    assert driver.get(odd).packages
    assert driver.get(gear).packages
    for request in driver.sent:
        only_cached = header(request.headers, b"disable-module-fetch") == b"true"
        assert only_cached == ("odd.test" in request.path)
    assert driver.get(lookup).refusal is None


def test_guesses_at_a_packages_module_get_what_lets_go_carry_on(proxy, go_sum):
    driver = gateway(proxy, lockfile=go_sum)
    longer = driver.get(f"{PROXY}{GEAR}/teeth/@v/list")
    assert longer.route.refusal(longer.route.decision).status == 404
    other = driver.get(f"{PROXY}example.com/other/@v/list")
    assert other.route.refusal(other.route.decision).status == 403
    assert not driver.sent
    assert driver.get(f"{PROXY}example.com/@v/list").status == 404


@pytest.mark.parametrize("allow", [[], ["*"]])
@pytest.mark.parametrize(
    ("method", "url"),
    [
        ("PUT", AT + "v2.0.0.zip"),
        ("GET", AT + "main.zip"),
        ("GET", PROXY + "anything/else"),
        ("GET", PROXY + "sumdb/attacker.test/latest"),
        ("GET", SUMS + "tile/8/0/some-data"),
        ("POST", SUMS + "latest"),
    ],
)
def test_all_but_downloads_is_read_only(proxy, allow, method, url):
    driver = gateway(proxy, allow)
    assert driver.get(url, method=method).refusal == "registry-read-only"
    assert not driver.sent


def test_with_the_database_off_its_host_is_not_opened(proxy):
    assert gateway(proxy).get(SUMS + "latest").status == 404
    assert gateway(proxy, sumdb="off").get(SUMS + "latest").refusal == "host-not-allowed"


def test_a_proxy_that_tells_no_time_has_nothing_old_enough(proxy):
    proxy.put(
        AT + "v1.0.0.info",
        json.dumps({"Version": "v1.0.0", "Time": "0001-01-01T00:00:00Z"}).encode(),
    )
    assert "no publication time" in gateway(proxy, min_age="1d").get(proxy.old).message


@pytest.mark.parametrize(
    "entry", [{"deny": ["gear"]}, {"packages": [f"{GEAR}/..."]}, {"sumdb": "yes please"}]
)
def test_what_would_match_nothing_is_an_error(proxy, entry):
    with pytest.raises(EgressError, match=r"is not a module|GOSUMDB"):
        gateway(proxy, **entry)


def test_a_locked_version_covers_no_other_that_starts_with_it(proxy, go_sum):
    driver = gateway(proxy, lockfile=go_sum)
    assert driver.get(AT + "v1.0.0+data.mod").refusal == "package-not-allowed"
    assert not driver.sent


def test_go_is_sent_on_to_the_next_proxy_for_a_host_that_the_first_may_not_hear_of(proxy):
    for entries, status in (([{"url": PROXY}], 403), ([{"url": PROXY}, {"url": SECOND}], 404)):
        driver = Driver(proxy, {"registries": {"go": entries}})
        assert driver.get(f"{PROXY}odd.test/m/@v/list").route.status == status
        assert not driver.sent
