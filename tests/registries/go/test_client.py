"""The real `go`, through a real gateway."""

import base64
import json
import os

import pytest

from tests.registries.go.support import GEAR, GoProxy, escaped, zipped
from tests.support.cli import egress
from tests.support.programs import conda_program
from tests.support.proxy import RunningProxy

MAIN = f'package main\nimport _ "{GEAR}"\nimport _ "{GEAR}/teeth"\nfunc main() {{}}\n'


@pytest.fixture
def modules(origin):
    proxy = GoProxy(origin.url("go.test", "/proxy/")).serve_on(origin)
    proxy.add("example.com/Cog", "v0.9.0")
    proxy.add("example.com/Cog", "v1.0.0")
    proxy.add(GEAR, "v1.0.0", needs=["example.com/Cog v0.9.0"])
    proxy.add(GEAR, "v1.1.0", days=50)
    proxy.add(GEAR, "v1.2.0", days=1)
    return proxy


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "shop").mkdir()
    (folder / "go.mod").write_text("module shop\ngo 1.21\n")
    (folder / "main.go").write_text(MAIN)
    return folder


@pytest.fixture
def start(ca, tmp_path_factory):
    def started(policy, **options):
        return RunningProxy(tmp_path_factory.mktemp("gateway"), ca, policy, **options)

    return started


def go(gateway, project, *words):
    """Each gateway's `go` starts with nothing downloaded."""
    home = gateway.folder.parent
    env = {"HOME": home, "GOPATH": home / "go", "GOFLAGS": "-modcacherw", "GOTOOLCHAIN": "local"}
    return gateway.run(conda_program("go=1.26", "go"), *words, env=env, cwd=project)


def packages(gateway):
    return {(each["name"], each["version"]) for each in gateway.records("package")}


@pytest.mark.parametrize("through_the_proxy", [True, False])
def test_go_resolves_round_what_is_refused_and_checks_the_database(
    start, origin, modules, project, osv, through_the_proxy
):
    osv.add("GO-2026-0001", "Go", GEAR, events=[("introduced", "1.1.0"), ("fixed", "1.2.0")])
    osv.add(
        "GO-2026-0002", "Go", "example.com/Cog", events=[("introduced", "0"), ("fixed", "1.0.0")]
    )
    url = f"{modules.url}sumdb/sums.test/" if through_the_proxy else origin.url("sums.test")
    sumdb = modules.sign(url) + ("" if through_the_proxy else f" {url}")
    entry = {"url": modules.url, "sumdb": sumdb, "min_age": "7d", "advisories": str(osv)}
    with start({"registries": {"go": entry}}) as gateway:
        tidied = go(gateway, project, "mod", "tidy")
        assert tidied.status == 0, tidied.stderr
        assert not gateway.records(decision="deny")
        refused = go(gateway, project, "get", f"{GEAR}@v1.1.0")
    assert f"{GEAR} v1.0.0" in (project / "go.mod").read_text()
    assert packages(gateway) == {(GEAR, "v1.0.0")}
    assert "GO-2026-0001; the nearest clean version is v1.0.0" in refused.stderr
    paths = [request.path for request in origin.requests]
    assert any("/tile/8/0/" in path for path in paths)
    assert [path for path in paths if path.endswith(".zip")] == [f"/proxy/{GEAR}/@v/v1.0.0.zip"]


def test_from_learn_and_init_to_a_locked_download(start, origin, modules, project):
    unchecked = {"GOSUMDB": "off", "GOPROXY": modules.url}
    with start({"allow": [modules.url.removesuffix("proxy/")]}) as first:
        first.env |= unchecked
        assert go(first, project, "mod", "tidy").status == 0
    learned = egress("learn", first.folder).stdout
    assert f"url: {modules.url}" in learned.replace('"', "")
    assert GEAR in learned.partition("packages:")[2]

    assert egress("init", cwd=project, env=unchecked).status == 0
    assert "go:\n    lockfile: go.sum" in (project / "egress.yaml").read_text()
    locked = {"registries": {"go": {"lockfile": str(project / "go.sum")}}}
    with start(locked, env=unchecked, hosts=["go.test"]) as gateway:
        assert go(gateway, project, "mod", "download").status == 0
        assert not gateway.records(decision="deny")
        assert go(gateway, project, "get", f"{GEAR}/teeth").status == 0
    [component] = egress("export", gateway.folder, "--format", "cyclonedx").json()["components"]
    assert component["purl"].startswith(f"pkg:golang/{GEAR}@v1.2.0?repository_url=")
    found = egress("log", gateway.folder, "--json", "--package", f"{GEAR}@v1.2.0")
    assert json.loads(found.stdout)["event"] == "package"

    # A workload can rewrite go.sum, and then only the gateway stands in the way.
    modules.put(
        f"{modules.url}{GEAR}/@v/v1.2.0.zip", zipped({f"{GEAR}@v1.2.0/lib.go": b"package gear"})
    )
    with start(locked, env=unchecked, hosts=["go.test"]) as gateway:
        (project / "go.sum").unlink()
        failed = go(gateway, project, "mod", "download", GEAR)
    assert "does not have the hash that the lock file gives" in failed.stderr
    assert not packages(gateway)


def test_a_secret_in_a_modules_name_is_a_leak_in_gos_own_spelling(start, origin, modules, project):
    secret = os.urandom(24).hex()
    disguised = base64.urlsafe_b64encode(secret.encode()).decode()
    policy = {
        "registries": {"go": {"url": modules.url, "sumdb": "off"}},
        "leaks": {"protect": ["env:PLAN"]},
    }
    with start(policy, env={"PLAN": secret}) as gateway:
        sent = go(gateway, project, "list", "-m", "-versions", f"github.com/a/{disguised}")
        assert origin.received_nothing()
        assert "(leak)" in sent.stderr
        go(gateway, project, "list", "-m", "-versions", "github.com/a/HarmlessName")
    assert "harmless" in origin.requests[0].path
    assert escaped(disguised)[-30:] not in gateway.log.replace("%21", "!")


@pytest.mark.parametrize(
    "setting",
    [{"min_age": "7d"}, {"packages": ["example.com/tool@v0.0.0-20200101000000-aaaaaaaaaaaa"]}],
)
def test_a_commit_of_a_module_with_no_tags_is_installed(start, modules, project, setting):
    tool, old = "example.com/tool", "v0.0.0-20200101000000-aaaaaaaaaaaa"
    for version, days in ((old, 500), ("v0.0.0-20261231000000-bbbbbbbbbbbb", 1)):
        content = {"go.mod": f"module {tool}\n", "main.go": "package main\nfunc main() {}\n"}
        packed = zipped({f"{tool}@{version}/{name}": text for name, text in content.items()})
        modules.put(modules.add(tool, version, days=days), packed)
    modules.put(f"{modules.url}{tool}/@v/list", b"")
    with start({"registries": {"go": {"url": modules.url, "sumdb": "off"} | setting}}) as gateway:
        installed = go(gateway, project, "install", "-n", f"{tool}@{old}")
    assert installed.status == 0, installed.stderr
    assert packages(gateway) == {(tool, old)}


@pytest.mark.parametrize(("release", "is_workspace"), [("1.16", False), ("1.21", True)])
def test_a_tidy_go_sum_is_enough_to_download(start, modules, project, release, is_workspace):
    modules.add(GEAR, "v1.3.0", needs=["example.com/Cog v0.9.0"])
    (project / "go.mod").write_text(f"module shop\ngo {release}\n")
    entry = {"url": modules.url, "sumdb": "off"}
    with start({"registries": {"go": entry}}) as gateway:
        assert go(gateway, project, "mod", "tidy").status == 0
    assert "Cog v0.9.0 h1" not in (project / "go.sum").read_text()
    if is_workspace:
        (project / "go.work").write_text("go 1.21\nuse .\n")
    with start({"registries": {"go": entry | {"lockfile": str(project / "go.sum")}}}) as gateway:
        downloaded = go(gateway, project, "mod", "download")
    assert downloaded.status == 0, downloaded.stderr
    assert packages(gateway) == {(GEAR, "v1.3.0"), ("example.com/Cog", "v0.9.0")}
