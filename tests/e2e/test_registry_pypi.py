import base64
import secrets
import subprocess
import sys

import pytest

from egress.policy.model import Pin
from tests.registries.locks import read_lockfile
from tests.registries.sandboxes import shell_for
from tests.registries.servers import PythonIndex, sha256, wheel
from tests.support.routes import Reply
from tests.support.waiting import free_port, wait_for_port

pytestmark = pytest.mark.docker

INSTALLERS = {
    "pip": "pip install --no-cache-dir --target site",
    "uv": "uv pip install --no-cache --target site",
}
LOGIN = f"builder:{secrets.token_hex(16)}"


@pytest.fixture(scope="module")
def index():
    """Private, under a path prefix, and with its files in a store that it redirects to."""
    index = PythonIndex("https://index.test/repo/py/simple/", "https://index.test/repo/py/files/")
    index.login = "Basic " + base64.b64encode(LOGIN.encode()).decode()
    index.urls = {}
    for name, version, days in [
        ("aged", "1.0", 30),
        ("aged", "2.0", 1),
        ("ranged", "1.0", 30),
        ("ranged", "2.0", 30),
        ("locked", "1.0", 30),
        ("locked", "2.0", 30),
        ("swapped", "1.0", 30),
        ("evil", "1.0", 30),
    ]:
        url = index.urls[name, version] = index.add(name, version, days=days)
        content = wheel(name, version, "# changed" if name == "swapped" else "")
        blob = f"https://store.test/blobs/{sha256(content)}?signature={secrets.token_hex(20)}"
        index.put(url, Reply("", 302, {"location": index.put(blob, content)}))
    index.add("sourced", "1.0", source=True)
    return index


@pytest.fixture(scope="module")
def shell(index, ca, portal, clients_image, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("pypi")
    (scratch / "login").write_text(LOGIN)
    (scratch / "requirements.txt").write_text(
        "".join(
            f"{n}==1.0 --hash=sha256:{sha256(wheel(n, '1.0'))}\n" for n in ("locked", "swapped")
        )
    )
    entry = {
        "url": index.url,
        "credential": "LOGIN",
        "lockfile": "./requirements.txt",
        "packages": ["aged", "ranged<2", "sourced", "evil"],
        "deny": ["evil"],
        "min_age": "7d",
        "wheels_only": True,
    }
    policy = {"credentials": {"LOGIN": {"from": "file:./login"}}, "registries": {"pypi": entry}}
    with shell_for(index, policy, scratch, ca, portal, image=clients_image) as shell:
        yield shell


@pytest.mark.parametrize("install", INSTALLERS.values(), ids=INSTALLERS)
def test_each_rule_lets_the_resolver_find_the_version_that_passes(shell, index, install):
    step = shell(f"{install} aged ranged locked; ls site")
    assert (step.status, step.refusals) == (0, set()), step.output
    assert step.packages == {("aged", "1.0"), ("ranged", "1.0"), ("locked", "1.0")}
    assert "aged-1.0.dist-info" in step.output
    logins = {(request.host, request.header("authorization")) for request in step.received}
    assert logins == {("index.test", index.login), ("store.test", None)}
    assert all(request.header("user-agent").startswith("egress/") for request in step.received)


@pytest.mark.parametrize("install", INSTALLERS.values(), ids=INSTALLERS)
@pytest.mark.parametrize(
    ("wanted", "why"),
    [
        ("aged==2.0", "newer than min_age"),
        ("ranged==2.0", "is not approved; ranged<2 is"),
        ("locked==2.0", "is not in requirements.txt"),
        ("sourced", "wheels_only"),
        ("evil", "is denied"),
        ("rnaged", "; ranged is"),
    ],
)
def test_each_rule_stops_an_install_and_the_log_says_why(shell, install, wanted, why):
    step = shell(f"{install} {wanted}")
    assert step.status != 0
    assert why in str(step.log)
    assert "/files/" not in step.paths


@pytest.mark.parametrize("install", INSTALLERS.values(), ids=INSTALLERS)
def test_a_file_with_another_hash_is_not_installed(shell, install):
    step = shell(f"{install} swapped")
    assert step.status != 0
    assert (step.refusals, step.packages) == ({"hash-mismatch"}, set())


def test_a_uv_lock_installs_with_no_index_request_of_its_own(shell):
    project = '[project]\nname = "p"\nversion = "1"\ndependencies = ["locked"]\n'
    locking = shell(f"mkdir ~/p; cd ~/p; echo '{project}' > pyproject.toml; uv lock --no-cache")
    assert locking.status == 0, locking.output
    step = shell("cd ~/p; uv sync --locked --no-cache")
    assert (step.status, step.packages) == (0, {("locked", "1.0")}), step.output
    assert not [r for r in step.log if r.get("by") == "workload" and "/simple/" in r["path"]]


def project(index, wanted):
    """A script that writes a pyproject.toml for uv and Poetry. With no index, it has no source."""
    source = f'[[tool.poetry.source]]\nname = "ours"\nurl = "{index.url}"' if index else ""
    return (
        f"""echo '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.9"\n"""
        f'dependencies = ["{wanted}"]\n[tool.poetry]\npackage-mode = false\n'
        f"{source}' > pyproject.toml"
    )


def test_poetry_installs_from_the_approved_index_after_the_command_that_its_refusal_gives(shell):
    start = project(None, "aged")
    refused = shell(f"{start}; poetry lock --no-cache")
    assert (refused.status, refused.refusals, refused.received) == (1, {"host-not-allowed"}, [])
    [command] = {r["message"].split("`")[1] for r in refused.log if r.get("decision") == "deny"}
    step = shell(f"{start}; {command}; poetry install --no-cache")
    assert (step.status, step.refusals, step.packages) == (0, set(), {("aged", "1.0")}), step.output


@pytest.mark.parametrize(
    ("wanted", "why"),
    [("evil", "is denied"), ("aged==2.0", "newer than min_age"), ("swapped", "hash-mismatch")],
)
def test_poetry_is_stopped_and_the_log_says_why(shell, index, wanted, why):
    step = shell(f"{project(index, wanted)}; poetry install --no-cache")
    assert (step.status, step.packages) == (1, set()), step.output
    assert why in str(step.log)


@pytest.mark.parametrize(
    "locking",
    [
        "uv lock; mv uv.lock written",
        "uv export -o written",
        "uv export -o pylock.toml; mv pylock.toml written",
        "poetry lock; mv poetry.lock written",
        "pip lock aged; mv pylock.toml written",
    ],
    ids=["uv.lock", "requirements", "uv's pylock", "poetry.lock", "pip's pylock"],
)
def test_the_lock_file_that_each_tool_writes_is_read(shell, index, tmp_path, locking):
    step = shell(f"{project(index, 'aged')}; {locking}; mv written /tmp/")
    assert step.status == 0, step.output
    (tmp_path / "lock").write_bytes(shell.box.read_file("/tmp/written"))
    digest = "sha256:" + sha256(wheel("aged", "1.0"))
    assert read_lockfile("pypi", tmp_path / "lock") == (Pin("aged", "1.0", (digest,)),)


def test_another_index_a_direct_url_and_a_git_dependency_are_refused(shell):
    for source in (
        "--index-url https://attacker.test/simple aged",
        "https://attacker.test/aged-1.0-py3-none-any.whl",
        "git+https://attacker.test/aged.git",
    ):
        step = shell(f"{INSTALLERS['pip']} {source}")
        assert (step.status, step.refusals) == (1, {"host-not-allowed"})
        assert "attacker.test" not in {request.host for request in step.received}


def test_twine_cannot_upload(shell):
    shell.box.write_file("/tmp/mine-1.0-py3-none-any.whl", wheel("mine", "1.0"))
    step = shell(
        "twine upload -u me -p none --repository-url https://index.test/repo/py/ /tmp/mine-*.whl"
    )
    assert (step.status, step.refusals, step.received) == (1, {"registry-read-only"}, [])


def test_the_login_is_nowhere_in_the_sandbox_or_the_run_folder(shell):
    step = shell("env; cat /etc/egress/*.conf; pip config list")
    kept = "".join(path.read_text() for path in shell.box.run_dir.iterdir() if path.is_file())
    assert LOGIN.partition(":")[2] not in step.output + kept


@pytest.fixture
def pypiserver(tmp_path):
    for name in ("good", "evil"):
        (tmp_path / f"{name}-1.0-py3-none-any.whl").write_bytes(wheel(name, "1.0"))
    (tmp_path / "good-2.0-py3-none-any.whl").write_bytes(wheel("good", "2.0"))
    port = free_port()
    command = ["run", "-i", "127.0.0.1", "-p", str(port), "--disable-fallback", tmp_path]
    with subprocess.Popen([sys.executable, "-m", "pypiserver", *command]) as server:
        try:
            wait_for_port(port)
            yield port
        finally:
            server.kill()


def test_with_pypiserver_the_user_is_told_what_pip_hides(pypiserver, portal, run_sandboxed):
    portal.forward(8080, pypiserver)
    entry = {"url": "http://index.test:8080/simple/", "packages": ["good<2"]}
    script = """pip install -q --target /tmp/site good && ls /tmp/site
        pip install -q evil; pip install -q good==2.0"""
    run = run_sandboxed({"registries": {"pypi": entry}}, "sh", "-c", script)
    assert (run.status, "good-1.0.dist-info" in run.stdout) == (1, True), run.stderr
    assert "No matching distribution" in run.stderr
    assert "evil is not approved" in run.stderr
    assert "hidden from the index of good: 2.0" in run.stderr
    assert [r["sha256"] for r in run.records("package")] == [sha256(wheel("good", "1.0"))]


def test_a_password_in_the_hosts_pip_settings_stays_on_the_host(origin, portal, run_sandboxed):
    index = PythonIndex(files="https://files.test:8443/packages/")
    index.login = "Basic " + base64.b64encode(LOGIN.encode()).decode()
    index.add("good", "1.0")
    index.serve_on(origin)
    portal.forward(8443, origin.port)
    run = run_sandboxed(
        {"registries": {"pypi": {}}},
        *("sh", "-c", "env; pip config list; pip download --no-deps good"),
        env={"PIP_INDEX_URL": f"https://{LOGIN}@index.test:8443/simple"},
        hosts=["index.test", "files.test"],
    )
    assert run.status == 0, run.stderr
    assert "https://index.test:8443/simple/" in run.stderr
    assert origin.requests[0].header("authorization") == index.login
    kept = "".join(path.read_text() for path in run.folder.iterdir() if path.is_file())
    assert LOGIN.partition(":")[2] not in run.stdout + run.stderr + kept


def test_an_index_on_the_hosts_loopback_is_reached_as_a_host_port(pypiserver, run_sandboxed):
    entry = {"url": f"http://host.docker.internal:{pypiserver}/simple/", "deny": ["evil"]}
    policy = {"registries": {"pypi": entry}, "sandbox": {"host_ports": [pypiserver]}}
    run = run_sandboxed(policy, "sh", "-ec", "cd /tmp; pip download good; ! pip download evil")
    assert run.status == 0, run.stderr
    assert [record["name"] for record in run.records("package")] == ["good"]
    assert "evil is denied" in run.stderr


def test_uv_finds_its_lock_file_up_to_date_when_the_index_has_a_final_slash(
    origin, portal, run_sandboxed, clients_image, tmp_path
):
    index = PythonIndex().serve_on(origin)
    index.add("good", "1.0")
    portal.forward(8443, origin.port)
    url = "https://index.test:8443/simple/"
    index.projects["good"][0]["url"] = "https://index.test:8443/packages/good-1.0-py3-none-any.whl"
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.12"\n'
        'dependencies = ["good"]\n'
    )
    policy = {
        "registries": {"pypi": {"url": url}},
        "sandbox": {"image": clients_image, "workspace": str(tmp_path)},
    }
    lock = f"uv lock -q --default-index {url} && cat uv.lock"
    (tmp_path / "uv.lock").write_text(run_sandboxed(policy, "sh", "-c", lock).stdout)
    assert f'registry = "{url}"' in (tmp_path / "uv.lock").read_text()
    run = run_sandboxed(policy, "uv", "sync", "--locked")
    assert (run.status, len(run.records("package"))) == (0, 1), run.stderr
