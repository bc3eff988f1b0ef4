"""A scope goes only to its own registry, and an alias of a registry is that registry."""

from pathlib import Path

import pytest
import yaml

from egress.errors import EgressError
from egress.launch.clients import client_files
from egress.policyfile.dump import dump_policy
from egress.policyfile.load import policy_from
from egress.registries.discovery import find_registries
from tests.registries.driver import Driver
from tests.registries.machines import NPM_FILES, PUBLIC_NPM, PUBLIC_YARN, Image, bare_host
from tests.registries.servers import NpmRegistry

OURS = "https://corp.test/npm/"
NPMRC = "/home/me/.npmrc"
BILLING = "@acme/billing/-/billing-1.0.0.tgz"


@pytest.fixture
def host(monkeypatch):
    files = bare_host(monkeypatch)
    files |= NPM_FILES
    return files


@pytest.fixture
def server():
    """The public registry has a package of the private one's name."""
    public, ours = NpmRegistry(PUBLIC_NPM), NpmRegistry(OURS)
    for registry in (public, ours):
        for name in ("@acme/billing", "pad", "evil"):
            registry.add(name, "1.0.0")
    public.paths |= ours.paths
    return public


def gateway(server, npm, allow=(), **policy):
    return Driver(server, {"allow": list(allow), "registries": {"npm": npm}} | policy, finds=True)


def hosts(driver):
    return {request.host for request in driver.sent}


@pytest.mark.parametrize("entry", [{}, {"url": PUBLIC_NPM}, {"packages": ["@acme/*"]}])
@pytest.mark.parametrize("registry", [PUBLIC_NPM, PUBLIC_YARN])
@pytest.mark.parametrize(
    "path",
    [
        "@acme%2fbilling",
        "@ACME/billing",
        BILLING,
        "@acme/billing/latest",
        "-/package/@acme%2fbilling/dist-tags",
    ],
)
def test_a_scope_in_the_npmrc_is_not_asked_of_another_registry(host, server, entry, registry, path):
    host[NPMRC] = f"@acme:registry={OURS}"
    driver = gateway(server, entry, ["*"])
    got = driver.get(registry + path)
    assert (got.refusal, driver.sent) == ("package-not-allowed", [])
    assert f"@acme has its own, {OURS}" in got.message


def test_with_no_registry_of_its_own_a_scope_comes_from_the_default(host, server):
    assert gateway(server, {}).get(PUBLIC_NPM + BILLING).status == 200


@pytest.mark.parametrize("place", [NPMRC, "/etc/npmrc", "variable"])
def test_a_scopes_registry_is_found_with_its_login_and_the_entrys_rules(
    host, server, monkeypatch, place
):
    host[NPMRC] = "//corp.test/npm/:_authToken=" + "t0" * 12 + "\n"
    if place == "variable":
        monkeypatch.setenv("npm_config_@acme:registry", OURS)
    else:
        host[place] = host.get(place, "") + f'"@acme:registry" = {OURS.rstrip("/")} ; ours\r\n'
    driver = gateway(server, {"deny": ["@acme/old"]})
    got = driver.get(OURS + BILLING)
    assert (got.packages[0].registry, hosts(driver)) == (OURS, {"corp.test"})
    assert driver.logins[got.route.credential].reveal() == b"t0" * 12
    assert driver.get(PUBLIC_NPM + "pad").route.credential is None
    assert driver.get(OURS + "@acme/old").refusal == "package-not-allowed"
    assert driver.get(OURS + "pad").refusal == "package-not-allowed"
    files = client_files(driver.policy, folder="/x", ca_pem="", trusted_pem="")
    assert files["npmrc"] == f"@acme:registry={OURS}\n".encode()


def test_a_policy_that_gives_its_url_gets_a_scopes_registry_only_by_the_fix(host, server):
    host[NPMRC] = f"@acme:registry={OURS}"
    driver = gateway(server, {"url": PUBLIC_NPM})
    assert driver.get(OURS + "@acme/billing").refusal == "host-not-allowed"
    fix = yaml.safe_load(driver.get(PUBLIC_NPM + "@acme/billing").fix)["registries"]["npm"]
    fixed = gateway(server, [{"url": PUBLIC_NPM}, *fix])
    assert fixed.get(OURS + BILLING).status == 200
    assert fixed.get(PUBLIC_NPM + BILLING).refusal == "package-not-allowed"


def test_a_scope_that_npm_does_not_know_needs_its_url(host, server):
    with pytest.raises(EgressError, match="no registry for @acme; add its `url`"):
        gateway(server, {"scopes": ["acme"]})


def test_a_scope_whose_url_cannot_be_read_is_named_with_a_fix_that_works(host, server):
    host[NPMRC] = "@acme:registry=${UNSET}/npm/"
    with pytest.raises(EgressError, match="@acme:registry in your npmrc"):
        gateway(server, {"url": PUBLIC_NPM})
    driver = gateway(server, [{"url": PUBLIC_NPM}, {"url": OURS, "scopes": ["@acme"]}])
    driver.get(OURS + BILLING)
    assert hosts(driver) == {"corp.test"}


def test_a_runs_policy_keeps_scopes_and_aliases_on_a_machine_without_them(host, server):
    host[NPMRC] = f"@acme:registry={OURS}"
    recorded = yaml.safe_load(dump_policy(gateway(server, {"url": PUBLIC_NPM}).policy))
    host.clear()
    driver = Driver(server, recorded, finds=True)
    assert driver.get(PUBLIC_NPM + BILLING).refusal == "package-not-allowed"
    assert driver.get(PUBLIC_YARN + "pad").status == 200


@pytest.mark.parametrize("allow", [[], ["*"], ["yarn.test"]])
@pytest.mark.parametrize("url", [PUBLIC_NPM, OURS])
@pytest.mark.parametrize("alias", [PUBLIC_YARN, "http://yarn.test/"])
def test_yarns_default_is_the_registry_with_all_its_rules(host, server, allow, url, alias):
    driver = gateway(server, {"url": url, "deny": ["evil"]}, allow)
    assert driver.get(alias + "evil/-/evil-1.0.0.tgz").refusal == "package-not-allowed"
    assert driver.get(alias + "pad", method="PUT").refusal == "registry-read-only"
    assert driver.sent == []
    assert driver.get(alias + "pad/-/pad-1.0.0.tgz").packages[0].registry == url
    assert hosts(driver) == {url.split("/")[2]}


def test_npms_default_stands_for_a_mirror(host, server):
    driver = gateway(server, {"url": OURS})
    assert driver.get(PUBLIC_NPM + "pad/-/pad-1.0.0.tgz").status == 200
    assert hosts(driver) == {"corp.test"}


def test_a_deny_rule_holds_for_an_alias(host, server):
    driver = gateway(server, {}, deny=["yarn.test"])
    assert (driver.get(PUBLIC_YARN + "pad").refusal, driver.sent) == ("denied-by-rule", [])


def test_the_aliases_are_found_in_the_image_if_the_host_has_no_npm(host):
    host.clear()
    policy = policy_from({"registries": {"npm": {"url": OURS}}}, Path())
    [registry] = find_registries(policy, Image(NPM_FILES))[0].registries
    assert registry.aliases == (PUBLIC_NPM, PUBLIC_YARN)


def test_the_fix_for_a_tarball_on_an_unknown_host_allows_that_file_alone(host, server):
    entry, other = {"deny": ["evil"]}, "https://other.test/"
    fix = yaml.safe_load(gateway(server, entry).get(other + "pad/-/pad-1.0.0.tgz").fix)
    driver = gateway(server, entry, fix["allow"])
    assert driver.get(other + "pad/-/pad-1.0.0.tgz").status == 200
    assert driver.get(other + "evil/-/evil-1.0.0.tgz").refusal == "path-not-allowed"
