"""Each real client writes its lock file, and then installs from it through a gateway."""

import json
import os
import shutil

import pytest

from tests.registries.servers import NpmRegistry, tarball
from tests.support.cli import egress
from tests.support.programs import conda_program
from tests.support.proxy import RunningProxy

CLIENTS = {
    "pnpm=10": ("pnpm-lock.yaml", "--frozen-lockfile"),
    "yarn=1": ("yarn.lock", "--frozen-lockfile"),
    "yarn=4": ("yarn.lock", "--immutable"),
    "bun": ("bun.lock", "--frozen-lockfile"),
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_clients_own_lock_file_pins_its_next_install(client, ca, origin, tmp_path_factory):
    registry = NpmRegistry(origin.url("npm.test")).serve_on(origin)
    pad, ui = registry.add("pad", "1.0.0"), registry.add("@acme/ui", "2.0.0")
    project, (lock, frozen) = tmp_path_factory.mktemp("shop"), CLIENTS[client]
    needs = {"padding": "npm:pad@^1", "@acme/ui": "^2"}
    (project / "package.json").write_text(json.dumps({"name": "shop", "dependencies": needs}))
    program = conda_program(client, client.partition("=")[0])

    def install(gateway, *flags):
        shutil.rmtree(project / "node_modules", ignore_errors=True)
        env = {"HOME": gateway.folder.parent, "XDG_DATA_HOME": None, "XDG_CACHE_HOME": None}
        env |= {"PATH": f"{program.parent}:{os.environ['PATH']}", "CI": None}
        env |= {"YARN_HTTPS_PROXY": gateway.url, "YARN_ENABLE_TELEMETRY": "0"}
        env |= {"YARN_CACHE_FOLDER": gateway.folder.parent / "cache"}  # Root's is not in HOME.
        done = gateway.run(program, "install", *flags, env=env, cwd=project)
        assert done.status == 0, done.stdout + done.stderr

    def start(**entry):
        policy = {"registries": {"npm": {"url": registry.url} | entry}}
        return RunningProxy(tmp_path_factory.mktemp("gateway"), ca, policy)

    with start() as gateway:
        install(gateway)
    assert egress("init", cwd=project).status == 0
    assert f"lockfile: {lock}" in (project / "egress.yaml").read_text()
    later = registry.add("pad", "1.1.0")
    with start(lockfile=str(project / lock)) as gateway:
        install(gateway, frozen)
        assert {each["name"] for each in gateway.records("package")} == {"pad", "@acme/ui"}
        assert not gateway.records(decision="deny")
        assert gateway.request("GET", later).refusal == "package-not-allowed"
        assert gateway.request("GET", ui).status == 200
        registry.put(pad, tarball({"package/package.json": "{}"}))
        swapped = gateway.request("GET", pad)
    assert swapped.refusal == "hash-mismatch"
    assert ("the lock file gives" in swapped.text) == (client != "yarn=4")
    assert not any("1.1.0" in each.path for each in origin.requests)
