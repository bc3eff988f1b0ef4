"""Real clients with a scope's own registry, Yarn's default host, audits and tags."""

import gzip
import json
import secrets

import pytest

from tests.e2e.test_registry_npm import ADD
from tests.registries.sandboxes import shell_for
from tests.registries.servers import NpmRegistry

pytestmark = pytest.mark.docker

TOKEN = secrets.token_hex(16)
OURS = "https://store.test/npm/"


@pytest.fixture(scope="module")
def shell(ca, portal, clients_image, tmp_path_factory):
    public, ours = NpmRegistry(), NpmRegistry(OURS)
    for name in ("@acme/billing", "pad", "evil"):
        public.add(name, "9.0.0")
    ours.add("@acme/billing", "1.0.0")
    public.paths |= ours.paths
    scratch = tmp_path_factory.mktemp("scopes")
    (scratch / "npmrc").write_text(
        f"registry={public.url}\n@acme:registry={OURS}\n//store.test/:_authToken={TOKEN}\n"
    )
    policy = {
        "registries": {"npm": {"deny": ["evil"], "audit": True}},
        "upstream": {"hosts": {"npm.test": portal.address}},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("npm_config_userconfig", str(scratch / "npmrc"))
        with shell_for(public, policy, scratch, ca, portal, image=clients_image) as shell:
            yield shell


@pytest.mark.parametrize("client", ADD)
def test_every_client_takes_a_scope_from_its_own_registry(shell, client):
    step = shell(f"echo {{}} > package.json; HOME=$PWD {ADD[client]} @acme/billing pad")
    assert (step.status, step.refusals) == (0, set()), step.output
    assert step.packages == {("@acme/billing", "1.0.0"), ("pad", "9.0.0")}
    logins = {(request.host, request.header("authorization")) for request in step.received}
    assert logins == {("npm.test", None), ("store.test", f"Bearer {TOKEN}")}


def test_yarns_own_default_host_is_the_registry(shell):
    step = shell(
        "export YARN=$(cd /tmp; env -i PATH=$PATH HOME=/tmp yarn config get npmRegistryServer); "
        'curl -fsSO "$YARN/pad/-/pad-9.0.0.tgz"; ! curl -fsSO "$YARN/evil/-/evil-9.0.0.tgz"'
    )
    assert (step.status, step.refusals) == (0, {"package-not-allowed"}), step.output
    assert step.packages == {("pad", "9.0.0")}
    assert "evil" not in step.paths


def test_npm_audits_and_lists_tags(shell):
    step = shell(
        f"echo {{}} > package.json; {ADD['npm']} --no-audit pad; "
        "npm audit --cache cache; npm dist-tag ls --cache cache pad"
    )
    assert (step.status, step.refusals) == (0, set()), step.output
    assert "found 0 vulnerabilities" in step.output
    assert "latest: 9.0.0" in step.output
    [audit] = [request for request in step.received if request.method == "POST"]
    assert json.loads(gzip.decompress(audit.body)) == {"pad": ["9.0.0"]}


def test_an_audit_is_scanned(shell):
    step = shell(
        'curl -sS --json "{\\"pad\\": [\\"$EGRESS_NPM_LOGIN\\"]}" '
        "https://npm.test/-/npm/v1/security/advisories/bulk"
    )
    assert (step.refusals, step.received) == ({"leak"}, [])
