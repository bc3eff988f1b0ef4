"""A real client writes a lock file, `egress init` reads it, and the locked install passes."""

import json

import pytest
import yaml

from tests.registries.servers import NpmRegistry, PythonIndex
from tests.support.cli import egress
from tests.support.routes import Reply

pytestmark = pytest.mark.docker

SECOND = "https://second.test/whl/cpu"
HOSTS = ["index.test", "files.test", "second.test", "npm.test", "store.test"]


@pytest.fixture
def round_trip(origin, portal, run_sandboxed, clients_image, tmp_path):
    def run(server, *, files, env, lock, lockfile, install):
        """`env` sets up the clients of the host, and of the machine that wrote the lock file."""
        server.serve_on(origin)
        portal.serve(origin)
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        sandbox = {"image": clients_image, "workspace": str(tmp_path)}
        anywhere = {"allow": HOSTS, "sandbox": sandbox | {"env": env}}
        locking = run_sandboxed(anywhere, "sh", "-ec", f"{lock} >&2; cat {lockfile}")
        assert locking.status == 0, locking.stderr
        (tmp_path / lockfile).write_text(locking.stdout)
        written = egress("init", "-o", "-", cwd=tmp_path, env=env).stdout
        policy = yaml.safe_load(written.replace("lockfile: ", f"lockfile: {tmp_path}/"))
        policy["sandbox"] |= sandbox
        done = run_sandboxed(policy, "sh", "-ec", install, hosts=HOSTS, env=env)
        assert (done.status, done.records("request", decision="deny")) == (0, []), done.stderr
        assert "hidden from the index" not in done.stderr
        return {(each["name"], each["version"]) for each in done.records("package")}

    return run


@pytest.mark.parametrize(
    ("lock", "lockfile", "install"),
    [
        ("uv lock", "uv.lock", "uv sync --locked"),
        (
            f"uv pip compile --generate-hashes --extra-index-url {SECOND} --emit-index-url "
            "--no-sources pyproject.toml -o requirements.txt; sed -i s/+cpu// requirements.txt",
            "requirements.txt",
            "pip install --target site -r requirements.txt",
        ),
    ],
    ids=["uv", "pip"],
)
def test_python_with_a_local_version_on_a_second_index(round_trip, lock, lockfile, install):
    index, second = PythonIndex(), PythonIndex(f"{SECOND}/", f"{SECOND}/")
    for version in ("1.0", "2.0"):
        index.add("six", version)
    second.add("torch", "2.1.0+cpu")
    second.speaks_json = False
    index.paths |= second.paths
    project = f"""
        [project]
        name = "mine"
        version = "1"
        requires-python = ">=3.12"
        dependencies = ["six<2", "torch==2.1.0"]
        [tool.uv]
        sources.torch.index = "cpu"
        index = [{{name = "cpu", url = "{SECOND}", explicit = true}}]
        """
    installed = round_trip(
        index,
        files={"pyproject.toml": project},
        env={"PIP_INDEX_URL": index.url, "UV_DEFAULT_INDEX": index.url},
        lock=lock,
        lockfile=lockfile,
        install=install,
    )
    assert installed == {("six", "1.0"), ("torch", "2.1.0+cpu")}


def test_npm_with_a_bundled_package_and_a_scope_laid_out_as_on_github(round_trip):
    public, ours = NpmRegistry(), NpmRegistry("https://second.test/")
    for name in ("pad", "-", "bundled"):
        public.add(name, "1.0.0")
    content = ours.paths.pop("/" + ours.add("@acme/ui", "1.0.0").removeprefix(ours.url))
    moved = Reply("", 302, {"location": ours.put("https://store.test/blob?sig=1", content)})
    tarball = ours.put(f"{ours.url}download/@acme/ui/1.0.0/{'ab' * 20}", moved)
    ours.documents["@acme/ui"]["versions"]["1.0.0"]["dist"]["tarball"] = tarball
    public.paths |= ours.paths
    wanted = {"alias": "npm:pad@1", "-": "1", "bundled": "1", "@acme/ui": "1"}
    installed = round_trip(
        public,
        files={
            "package.json": json.dumps({"dependencies": wanted, "bundleDependencies": ["bundled"]}),
            ".npmrc": f"@acme:registry={ours.url}\n",
        },
        env={"npm_config_registry": public.url},
        lock="npm install --no-audit --package-lock-only",
        lockfile="package-lock.json",
        install="npm ci",
    )
    assert installed == {(name, "1.0.0") for name in ("pad", "-", "bundled", "@acme/ui")}
