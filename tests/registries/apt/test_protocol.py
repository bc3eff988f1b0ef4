import random
from pathlib import Path

import pytest

from egress.errors import EgressError
from egress.launch.clients import client_files
from egress.policy.headers import header
from egress.policyfile.load import policy_from
from tests.registries.driver import Driver
from tests.registries.servers import Server, deb, sha256
from tests.support.routes import Reply

APT = "http://apt.test/debian/"
DEB = APT + "pool/main/g/gcc/g%2b%2b_14.2%7erc1-3%2bb1_amd64.deb"


@pytest.fixture
def server():
    server = Server(APT, APT)
    server.put(DEB, b"a package")
    return server


def gateway(server, allow=(), **entry):
    return Driver(server, {"allow": list(allow), "registries": {"apt": {"url": APT} | entry}})


@pytest.mark.parametrize(
    "path",
    [
        "dists/trixie/InRelease",
        "dists/trixie-updates/main/binary-amd64/Packages.xz",
        "dists/trixie/main/i18n/Translation-pt_BR.bz2",
        "dists/trixie/main/binary-all/by-hash/SHA256/" + "0a" * 32,
        "dists/trixie/main/binary-all/Packages.diff/T-2020-01-02-0304.05-F-2020-01-01-0304.05.gz",
        "./Packages.gz",
    ],
)
def test_indexes_pass_unchanged_whatever_the_rules(server, path):
    server.put(APT + path.removeprefix("./"), b"signed")
    assert gateway(server, packages=[]).get(APT + path).body == b"signed"


def test_a_date_goes_upstream_only_as_a_date(server):
    driver, date = gateway(server), "Sun, 06 Nov 1994 08:49:37 GMT"
    for since in (f"{date} hello", "hello"):
        driver.get(APT + "dists/trixie/InRelease", {"If-Modified-Since": since})
    assert [header(r.headers, b"if-modified-since") for r in driver.sent] == [date.encode(), None]


def test_a_package_is_recorded_by_its_file_name(server):
    [package] = gateway(server, packages=["g++ (>= 4:14.1, << 14.2)"]).get(DEB).packages
    assert (package.name, package.version) == ("g++", "14.2~rc1-3+b1")
    assert package.sha256 == sha256(b"a package")


@pytest.mark.parametrize("entry", [{"packages": ["gcc", "g++>=14.2"]}, {"deny": ["g*"]}])
def test_rules_apply_to_files_whatever_else_is_allowed(server, entry):
    driver = gateway(server, ["*", "http://apt.test"], **entry)
    assert driver.get(DEB).refusal == "package-not-allowed"
    assert driver.get(DEB.replace("http:", "https:")).refusal == "port-not-allowed"
    assert driver.get(DEB.replace("/debian/", "//debian/")).refusal == "registry-read-only"
    assert driver.get(APT + "pool/hello.txt").refusal == "registry-read-only"
    assert driver.sent == []


def test_a_mirror_gives_only_what_the_registry_redirected_to(server):
    mirrored = server.put("https://mirror.test/m/g++_14.2~rc1-3+b1_amd64.deb", b"a package")
    server.put(DEB, Reply("", 302, {"location": mirrored}))
    driver = gateway(server, ["*"])
    driver.get(DEB)
    assert driver.get(mirrored).packages[0].name == "g++"
    assert driver.get("https://mirror.test/m/evil_1_all.deb").refusal == "package-not-allowed"


def test_suites_become_the_workloads_sources():
    entries = [
        {"url": APT, "suites": ["trixie"], "signed_by": "/keys/a.gpg"},
        {"url": "https://flat.test/", "suites": "./"},
    ]
    policy = policy_from({"registries": {"apt": entries}}, Path())
    files = client_files(policy, folder="/x", ca_pem="", trusted_pem="")
    assert files["apt.list"].decode().splitlines() == [
        f"deb [signed-by=/keys/a.gpg] {APT} trixie main",
        "deb https://flat.test/ ./",
    ]
    with pytest.raises(EgressError, match="suites has no effect without url"):
        policy_from({"registries": {"apt": {"suites": "trixie"}}}, Path())


@pytest.mark.parametrize(
    "filename",
    [
        "search-8.11.0-amd64.deb",
        "search-8.11.0.deb",
        "search_v8.11.0_linux_x86_64.deb",
        "search_current_amd64.deb",
        "Search.deb",
    ],
)
def test_a_vendors_file_passes_and_is_recorded_by_its_control_data(server, filename):
    url = server.put(f"{APT}pool/main/{filename}", deb("search", "8.11.0"))
    [package] = gateway(server).get(url).packages
    assert (package.name, package.version, package.file) == ("search", "8.11.0", filename)


def test_rules_apply_to_a_vendors_file(server):
    url = server.put(f"{APT}pool/search-8.11.0-amd64.deb", deb("search", "8.11.0"))
    assert gateway(server, packages=["search (>= 8)"]).get(url).packages
    assert gateway(server, deny=["other"]).get(url).packages
    for entry in ({"packages": ["search (>= 9)"]}, {"deny": ["search"]}):
        driver = gateway(server, **entry)
        assert (driver.get(url).refusal, driver.sent) == ("package-not-allowed", [])


@pytest.mark.parametrize("filename", ["good_1.0_all.deb", "good-1.0-amd64.deb", "latest.deb"])
def test_a_denied_package_does_not_arrive_under_another_name(server, filename):
    url = server.put(APT + filename, deb("evil", "1.0"))
    got = gateway(server, deny=["evil"]).get(url)
    assert (got.refusal, got.body, got.packages) == ("package-not-allowed", b"", [])
    assert gateway(server).get(url).body == server.paths[f"/debian/{filename}"]


def test_a_name_that_tells_nothing_passes_beside_a_rule_about_another_package(server):
    url = server.put(APT + "Search.deb", deb("search", "8.11.0"))
    assert gateway(server, deny=["evil"]).get(url).packages[0].name == "search"
    assert gateway(server, packages=["search"]).get(url, {"Range": "bytes=900-999"}).status == 200
    server.put(url, b"no control data" * 20)
    assert gateway(server, deny=["evil"]).get(url).refusal == "package-not-allowed"
    closed = gateway(server, packages=["other"])
    assert (closed.get(url).refusal, closed.sent) == ("package-not-allowed", [])


@pytest.mark.parametrize("compression", ["gz", "xz", "zst", ""])
def test_the_recorded_version_has_the_epoch_that_the_files_name_lacks(server, compression):
    server.put(DEB, deb("g++", "4:14.2~rc1-3+b1", compression))
    [package] = gateway(server, packages=["g++ (>= 14.1)"]).get(DEB).packages
    assert package.version == "4:14.2~rc1-3+b1"


def test_a_damaged_package_passes_unchanged_as_its_name_says(server):
    rng = random.Random(3)
    for _ in range(200):
        data = bytearray(deb("g++", "1.0", rng.choice(["gz", "xz", "zst", ""]))[:1500])
        data[rng.randrange(300)] = rng.randrange(256)
        server.put(DEB, bytes(data[: rng.randrange(100, 1500)]))
        got = gateway(server).get(DEB)
        assert (got.refusal, len(got.packages)) == (None, 1)
        assert sha256(got.body) == got.packages[0].sha256
