import json
import secrets

import pytest

from egress.registries.hashes import from_integrity
from tests.registries.locks import read_lockfile
from tests.registries.sandboxes import shell_for
from tests.registries.servers import NpmRegistry, tarball

pytestmark = pytest.mark.docker

TOKEN = secrets.token_hex(16)
ADD = {
    "npm": "npm install --cache cache",
    "yarn": "yarn add",
    "pnpm": "pnpm add --store-dir store --cache-dir cache",
}


@pytest.fixture(scope="module")
def registry():
    registry = NpmRegistry("https://npm.test/repo/npm/")
    registry.login = f"Bearer {TOKEN}"
    for name in ("@acme/aged", "ranged", "locked", "evil"):
        registry.add(name, "1.0.0")
        registry.add(name, "2.0.0", days=1 if name == "@acme/aged" else 30)
    for version, days in (("9.0.0", 30), ("9.1.0", 1)):
        registry.add("pnpm", version, days=days, program=f"console.log('I am {version}')")
    changed = tarball({"package/package.json": '{"name": "swapped", "version": "1.0.0", "x": 1}'})
    registry.put(registry.add("swapped", "1.0.0"), changed)
    return registry


@pytest.fixture(scope="module")
def shell(registry, ca, portal, clients_image, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("npm")
    (scratch / "token").write_text(TOKEN)
    (scratch / "lock.json").write_text(registry.lock(("locked", "1.0.0"), ("swapped", "1.0.0")))
    entry = {
        "url": registry.url,
        "credential": "TOKEN",
        "lockfile": "./lock.json",
        "packages": ["@acme/*", "ranged@^1", "evil", "pnpm"],
        "deny": ["evil"],
        "min_age": "7d",
    }
    policy = {"credentials": {"TOKEN": {"from": "file:./token"}}, "registries": {"npm": entry}}
    with shell_for(registry, policy, scratch, ca, portal, image=clients_image) as shell:
        yield shell


def add(shell, client, wanted):
    return shell(f"echo {{}} > package.json; HOME=$PWD {ADD[client]} {wanted}")


@pytest.mark.parametrize("client", ADD)
def test_each_rule_moves_every_client_to_the_version_that_passes(shell, client):
    step = add(shell, client, "@acme/aged ranged locked")
    assert (step.status, step.refusals) == (0, set()), step.output
    assert step.packages == {(name, "1.0.0") for name in ("@acme/aged", "ranged", "locked")}


@pytest.mark.parametrize("client", ["yarn", "pnpm"])
@pytest.mark.parametrize(
    ("wanted", "why"),
    [
        ("evil", "evil is denied"),
        ("ranged@2", "ranged@^1 is"),
        ("locked@2", "not in lock.json"),
        ("@acme/aged@2", "newer than min_age"),
    ],
)
def test_each_rule_stops_yarn_and_pnpm_and_the_log_says_why(shell, client, wanted, why):
    step = add(shell, client, wanted)
    assert step.status == 1, step.output
    assert why in str(step.log)
    assert ".tgz" not in step.paths


def test_the_lock_file_that_npm_writes_is_read(shell, registry, tmp_path):
    step = shell(f"{ADD['npm']} --silent @acme/aged other@npm:ranged; cat package-lock.json")
    (tmp_path / "lock").write_text(step.output)
    pins = {(pin.name, pin.version, pin.hashes) for pin in read_lockfile("npm", tmp_path / "lock")}
    assert pins == {
        (name, "1.0.0", from_integrity(document["versions"]["1.0.0"]["dist"]["integrity"]))
        for name, document in registry.documents.items()
        if name in ("@acme/aged", "ranged")
    }


@pytest.mark.parametrize(
    ("wanted", "reason", "shown"),
    [
        ("evil", "package-not-allowed", "evil is denied"),
        ("rnaged", "package-not-allowed", "; ranged is"),
        ("{url}ranged/-/ranged-2.0.0.tgz", "package-not-allowed", "ranged@^1 is"),
        ("{url}locked/-/locked-2.0.0.tgz", "package-not-allowed", "not in lock.json"),
        ("{url}@acme/aged/-/aged-2.0.0.tgz", "package-too-new", "newer than min_age"),
    ],
)
def test_each_rule_stops_an_install_and_npm_shows_why(shell, registry, wanted, reason, shown):
    step = shell(f"{ADD['npm']} {wanted.format(url=registry.url)}")
    assert (step.status, step.refusals) == (1, {reason})
    assert shown in step.output
    assert ".tgz" not in step.paths


@pytest.mark.parametrize(
    ("name", "status", "refusals"), [("locked", 0, set()), ("swapped", 1, {"hash-mismatch"})]
)
def test_npm_ci_gets_only_the_locked_file(shell, registry, name, status, refusals):
    project, lock = json.dumps({"dependencies": {name: "1.0.0"}}), registry.lock((name, "1.0.0"))
    step = shell(
        f"echo '{project}' > package.json; echo '{lock}' > package-lock.json; "
        "npm ci --cache cache --fetch-retries 0"
    )
    assert (step.status, step.refusals) == (status, refusals), step.output
    assert bool(step.packages) == (status == 0)


@pytest.mark.parametrize("wanted", ["pnpm@9.0.0", "pnpm@latest", "pnpm@9"])
def test_corepack_gets_the_version_that_passes(shell, wanted):
    step = shell(f"HOME=$PWD corepack {wanted} --version")
    assert (step.status, step.refusals) == (0, set()), step.output
    assert ("I am 9.0.0" in step.output, step.packages) == (True, {("pnpm", "9.0.0")})


def test_a_refused_audit_does_not_break_an_install(shell):
    step = shell(f"{ADD['npm']} --audit ranged")
    assert (step.status, step.refusals) == (0, {"registry-read-only"}), step.output
    assert {request.method for request in step.received} == {"GET"}


def test_npm_cannot_publish(shell):
    step = shell(
        """echo '{"name": "ranged", "version": "1.5.0"}' > package.json; """
        'echo "//npm.test/repo/npm/:_authToken=none" > .npmrc; npm publish'
    )
    assert step.status == 1
    assert "registry-read-only" in step.refusals
    assert "for downloading packages only" in step.output
    assert "PUT" not in {request.method for request in step.received}


def test_every_client_uses_a_registry_on_plain_http(origin, portal, run_sandboxed, clients_image):
    registry = NpmRegistry("http://npm.test:8081/").serve_on(origin)
    registry.add("plain", "1.0.0")
    portal.forward(8081, origin.plain_port)
    steps = (
        f"cd $(mktemp -d); echo {{}} > package.json; HOME=$PWD {add} plain" for add in ADD.values()
    )
    policy = {"registries": {"npm": {"url": registry.url}}, "sandbox": {"image": clients_image}}
    run = run_sandboxed(policy, "sh", "-ec", "; ".join(steps))
    assert (run.status, len(run.records("package"))) == (0, len(ADD)), run.stdout + run.stderr
