"""The routes that npm's clients use beside documents and tarballs."""

import json

import pytest
import yaml

from egress.launch.clients import client_env
from egress.policy.headers import header
from tests.registries.driver import Driver
from tests.registries.servers import NpmRegistry

NPM = "https://npm.test/"


@pytest.fixture
def registry():
    registry = NpmRegistry()
    registry.add("pnpm", "9.0.0")
    registry.new = registry.add("pnpm", "9.1.0", days=1)
    registry.add("@yarnpkg/cli-dist", "4.0.0")
    return registry


def gateway(registry, **entry):
    return Driver(registry, {"registries": {"npm": {"url": registry.url} | entry}})


@pytest.mark.parametrize(
    ("path", "version"),
    [("pnpm/9.0.0", "9.0.0"), ("pnpm/latest", "9.1.0"), ("@yarnpkg/cli-dist/4.0.0", "4.0.0")],
)
@pytest.mark.parametrize("entry", [{}, {"packages": ["pnpm", "@yarnpkg/*"]}])
def test_corepack_gets_one_versions_manifest_and_its_tarball(registry, entry, path, version):
    driver = gateway(registry, **entry)
    manifest = json.loads(driver.get(NPM + path).body)
    assert driver.get(manifest["dist"]["tarball"]).packages[0].version == version


@pytest.mark.parametrize(
    "entry", [{"min_age": "7d"}, {"deny": ["pnpm@9.1"]}, {"packages": ["pnpm@~9.0"]}]
)
def test_a_hidden_version_is_in_no_manifest_and_no_tag(registry, entry):
    driver = gateway(registry, **entry)
    assert json.loads(driver.get(NPM + "pnpm/latest").body)["version"] == "9.0.0"
    assert json.loads(driver.get(NPM + "-/package/pnpm/dist-tags").body) == {"latest": "9.0.0"}
    assert driver.get(NPM + "pnpm/9.1.0").refusal in ("package-not-allowed", "package-too-new")
    assert "/pnpm/9.1.0" not in driver.paths()


def test_a_tag_that_the_package_lacks_does_not_reach_the_registry(registry):
    driver = gateway(registry)
    assert driver.get(NPM + "pnpm/some-words").refusal == "package-not-allowed"
    assert driver.paths() == ["/pnpm"]


@pytest.mark.parametrize("path", ["pnpm/9.0.0", "pnpm/latest", "-/package/pnpm/dist-tags"])
def test_no_route_asks_about_a_package_that_is_not_approved(registry, path):
    driver = gateway(registry, packages=["other"])
    assert (driver.get(NPM + path).refusal, driver.sent) == ("package-not-allowed", [])
    assert gateway(registry).get(NPM + path).status == 200


@pytest.mark.parametrize("method", ["PUT", "POST", "DELETE"])
def test_tags_cannot_be_changed(registry, method):
    driver = gateway(registry, audit=True)
    for path in ("-/package/pnpm/dist-tags", "-/package/pnpm/dist-tags/latest", "pnpm/latest"):
        assert driver.get(NPM + path, method=method).refusal == "registry-read-only"
    assert driver.sent == []


@pytest.mark.parametrize("path", ["-/npm/v1/keys", "-/ping", "-/npm/v1/attestations/pnpm@9.0.0"])
def test_what_checks_a_signature_passes_without_its_query(registry, path):
    registry.put(NPM + path, b"{}")
    driver = gateway(registry, packages=["pnpm"])
    assert driver.get(f"{NPM}{path}?write=true").body == b"{}"
    assert [request.target for request in driver.sent] == [f"/{path}"]


@pytest.mark.parametrize("entry", [{}, {"packages": ["-"]}, {"packages": ["-@0.0.1"]}])
def test_a_dash_is_a_packages_name(registry, entry):
    tarball = registry.add("-", "0.0.1")
    driver = gateway(registry, **entry)
    assert "0.0.1" in json.loads(driver.get(NPM + "-").body)["versions"]
    assert driver.get(tarball).packages[0].name == "-"
    assert driver.get(NPM + "-/all").refusal == "registry-read-only"


@pytest.mark.parametrize("url", [NPM, NPM + "acme/"])
@pytest.mark.parametrize("locked", [False, True])
def test_a_tarball_may_be_where_github_packages_keeps_it(url, locked, tmp_path):
    registry = NpmRegistry(url)
    content = registry.paths["/" + registry.add("@acme/pad", "1.0.0").removeprefix(NPM)]
    tarball = registry.put(f"{NPM}download/@acme/pad/1.0.0/{'ab' * 20}", content)
    registry.documents["@acme/pad"]["versions"]["1.0.0"]["dist"]["tarball"] = tarball
    (tmp_path / "lock").write_text(registry.lock(("@acme/pad", "1.0.0")))
    entry = {"lockfile": str(tmp_path / "lock")} if locked else {}
    [package] = gateway(registry, **entry).get(tarball).packages
    assert (package.name, package.version) == ("@acme/pad", "1.0.0")
    denying = gateway(registry, deny=["@acme/pad"], **entry)
    assert (denying.get(tarball).refusal, denying.sent) == ("package-not-allowed", [])


@pytest.mark.parametrize(
    ("accept", "is_full"),
    [
        ({}, True),
        ({"Accept": "*/*"}, True),
        ({"Accept": "application/json"}, True),
        ({"Accept": "application/vnd.npm.install-v1+json; q=1.0, */*"}, False),
    ],
)
def test_the_document_is_abbreviated_only_on_request(registry, accept, is_full):
    assert ("time" in json.loads(gateway(registry).get(NPM + "pnpm", accept).body)) == is_full


@pytest.mark.parametrize("route", ["advisories/bulk", "audits/quick", "audits"])
def test_an_audit_passes_by_the_fix_that_its_refusal_gives(registry, route):
    url, closed = f"{NPM}-/npm/v1/security/{route}", gateway(registry)
    refused = closed.get(url, method="POST")
    assert (refused.refusal, closed.sent) == ("registry-read-only", [])
    driver = gateway(registry, **yaml.safe_load(refused.fix)["registries"]["npm"])
    assert driver.get(url + "?a=b", {"X-Note": "c"}, method="POST").status == 200
    [sent] = driver.sent
    assert (sent.url, header(sent.headers, b"x-note")) == (url, None)


def test_min_age_except_lifts_the_age_of_what_it_names_and_nothing_else(registry):
    newer = registry.add("pnpm", "9.2.0", days=0)
    fix = yaml.safe_load(gateway(registry, min_age="7d").get(registry.new).fix)
    assert fix == {"registries": {"npm": {"min_age_except": ["pnpm@9.1.0"]}}}
    entry = fix["registries"]["npm"] | {"min_age": "7d"}
    driver = gateway(registry, **entry)
    assert json.loads(driver.get(NPM + "pnpm").body)["dist-tags"] == {"latest": "9.1.0"}
    assert driver.get(registry.new).status == 200
    assert driver.get(newer).refusal == "package-too-new"
    for rule in ({"deny": ["pnpm@9.1.0"]}, {"packages": ["other"]}):
        assert gateway(registry, **entry, **rule).get(registry.new).refusal == "package-not-allowed"


def test_no_variable_is_set_that_yarn_2_takes_for_an_unknown_setting(registry):
    env = client_env(gateway(registry).policy, proxy_url="http://proxy.test", folder="/x")
    assert [name for name in env if name.startswith("YARN_")] == ["YARN_NPM_REGISTRY_SERVER"]
