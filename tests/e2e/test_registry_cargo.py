import secrets

import pytest

from egress.policy.model import Pin
from tests.registries.locks import read_lockfile
from tests.registries.sandboxes import shell_for
from tests.registries.servers import CargoRegistry

pytestmark = pytest.mark.docker

TOKEN = secrets.token_hex(16)


def fetch(*dependencies):
    manifest = '[package]\nname = "mine"\nversion = "0.1.0"\n[dependencies]\n'
    manifest += "\n".join(dependencies)
    return (
        f"export CARGO_HOME=$PWD/home CARGO_NET_RETRY=0; mkdir src; touch src/lib.rs; "
        f"echo '{manifest}' > Cargo.toml; cargo fetch"
    )


@pytest.fixture(scope="module")
def registry():
    registry = CargoRegistry()
    registry.login = TOKEN
    for name in ("aged", "ranged", "locked", "evil"):
        registry.add(name, "1.0.0")
        registry.add(name, "1.1.0", days=1 if name == "aged" else 30)
    registry.put(registry.add("swapped", "1.0.0"), b"another file")
    return registry


@pytest.fixture(scope="module")
def shell(registry, ca, portal, clients_image, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("cargo")
    (scratch / "token").write_text(TOKEN)
    second = registry.lock("swapped", "1.0.0").removeprefix("version = 3")
    (scratch / "Cargo.lock").write_text(registry.lock("locked", "1.0.0") + second)
    entry = {
        "url": registry.url,
        "credential": "TOKEN",
        "lockfile": "./Cargo.lock",
        "packages": ["aged", "ranged@~1.0", "evil"],
        "deny": ["evil"],
        "min_age": "7d",
    }
    policy = {"credentials": {"TOKEN": {"from": "file:./token"}}, "registries": {"cargo": entry}}
    with shell_for(registry, policy, scratch, ca, portal, image=clients_image) as shell:
        yield shell


def test_each_rule_lets_cargo_find_the_version_that_passes(shell):
    step = shell(fetch('aged = "1"', 'ranged = "1"', 'locked = "1"'))
    assert (step.status, step.refusals) == (0, set()), step.output
    assert step.packages == {(name, "1.0.0") for name in ("aged", "ranged", "locked")}
    logins = {(request.host, request.header("authorization")) for request in step.received}
    assert logins == {("cargo.test", TOKEN), ("files.test", None)}


@pytest.mark.parametrize(
    ("wanted", "why"),
    [
        ('aged = "1.1"', "newer than min_age"),
        ('ranged = "1.1"', "is not approved"),
        ('locked = "1.1"', "is not in Cargo.lock"),
        ('evil = "1"', "is denied"),
    ],
)
def test_each_rule_stops_a_fetch_and_the_log_says_why(shell, wanted, why):
    step = shell(fetch(wanted))
    assert step.status != 0
    assert why in str(step.log)
    assert "/download" not in step.paths


def test_a_crate_with_another_hash_does_not_arrive(shell):
    step = shell(fetch('swapped = "1"'))
    assert step.status != 0
    assert (step.refusals, step.packages) == ({"hash-mismatch"}, set())


def test_cargo_cannot_change_the_registry(shell):
    step = shell(
        f"{fetch()}; CARGO_REGISTRIES_EGRESS_TOKEN=none cargo yank --registry egress a@1.0.0"
    )
    assert step.refusals == {"registry-read-only"}, step.output
    assert {request.method for request in step.received} == {"GET"}


def test_the_lock_file_that_cargo_writes_is_read(shell, registry, tmp_path):
    step = shell(fetch('aged = "1"') + " -q; cat Cargo.lock")
    (tmp_path / "lock").write_text(step.output)
    digest = "sha256:" + registry.releases["aged"]["1.0.0"]["cksum"]
    assert read_lockfile("cargo", tmp_path / "lock") == (Pin("aged", "1.0.0", (digest,)),)
