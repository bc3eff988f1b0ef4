"""Installed outside the checkout, from a wheel or from git, and used by someone who is not root."""

import os
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from egress.backends.docker.engine import find_socket
from tests.support.cli import execute
from tests.support.programs import conda_program

pytestmark = pytest.mark.docker

CHECKOUT = Path(__file__).parents[3]
SHIPPED = ("egress", "addons", "allowlists", "compose", "pyproject.toml", "README.md", "LICENSE")
STRANGER = 54321


def succeed(*command, **options):
    run = execute(command, **options)
    assert run.status == 0, run.stderr
    return run.stdout


@pytest.fixture(scope="module")
def shelf():
    """A copy of the sources, in a folder that any user can enter."""
    with tempfile.TemporaryDirectory() as name:
        shelf = Path(name)
        shelf.chmod(0o755)
        (shelf / "source").mkdir()
        for part in SHIPPED:
            copy = shutil.copytree if (CHECKOUT / part).is_dir() else shutil.copy
            copy(CHECKOUT / part, shelf / "source" / part)
        yield shelf


def install(what, environment):
    """Its libraries are the test's own. Their .pth files, which lead to the checkout, are not."""
    succeed(sys.executable, "-m", "venv", "--without-pip", environment)
    (packages,) = environment.glob("lib/*/site-packages")
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin" / "python"]
    succeed(*pip, "install", "--no-deps", what)
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    source = "import egress.addons; print(egress.addons.__file__)"
    found = succeed(environment / "bin" / "python", "-c", source, cwd="/")
    assert found.startswith(str(environment))
    return environment / "bin" / "egress"


@pytest.fixture(scope="module")
def from_wheel(shelf):
    succeed(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", shelf, shelf / "source")
    return install(next(shelf.glob("egress-*.whl")), shelf / "from-wheel")


def test_a_wheel_runs_a_sandbox_with_a_preset(from_wheel):
    assert succeed(from_wheel, "run", "--allow", "github", "--", "echo", "hi", cwd="/") == "hi\n"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("version", ["3.12", "3.14"])  # The image's, and the usual one, is 3.13.
def test_a_sandbox_runs_from_each_supported_python(from_wheel, shelf, version):
    python, environment = conda_program(f"python={version}", "python"), shelf / version
    succeed(python, "-m", "venv", "--without-pip", environment)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin" / "python"]
    succeed(*pip, "install", "--no-compile", next(shelf.glob("egress-*.whl")), timeout=600)
    command = [environment / "bin" / "egress", "run", "--", "echo", "hi"]
    assert succeed(*command, cwd="/", timeout=600) == "hi\n"


def test_a_git_url_runs_a_sandbox(shelf):
    git = ["git", "-C", shelf / "source", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for step in (["init"], ["add", *SHIPPED], ["commit", "-m", "All"]):
        succeed(*git, *step)
    egress = install(f"git+file://{shelf}/source", shelf / "from-git")
    assert succeed(egress, "run", "--", "echo", "hi", cwd="/") == "hi\n"


@pytest.mark.parametrize("workload_user", [None, "root"])
def test_a_user_who_is_not_root_owns_all_that_a_run_makes(from_wheel, shelf, workload_user):
    uid, home = os.getuid() or STRANGER, shelf / f"home-{workload_user}"
    command = [from_wheel]
    for folder in (home, home / "project", home / "out"):
        folder.mkdir(mode=0o700)
        os.chown(folder, uid, -1)
    if os.getuid() == 0:
        # The test's Python may be in root's home, so the stranger is let read there, and no more.
        group, read = find_socket().stat().st_gid, "+dac_read_search"
        change = [f"--reuid={uid}", f"--regid={uid}", f"--groups={group}"]
        command = ["setpriv", *change, f"--inh-caps={read}", f"--ambient-caps={read}", from_wheel]
    env = {"HOME": home} | {f"XDG_{kind}_HOME": None for kind in ("STATE", "CONFIG", "CACHE")}
    flags = ["--workspace", "project", "--mount", "out:/out:rw"]
    flags += ["--user", workload_user] if workload_user else []
    script = "umask 077; id -u | tee made /out/made"
    said = succeed(*command, "run", *flags, "--", "sh", "-c", script, env=env, cwd=home)
    assert said == f"{0 if workload_user else uid}\n"
    succeed(*command, "verify", env=env, cwd=home)
    succeed(*command, "apply", "--yes", env=env, cwd=home)
    assert (home / "project" / "made").read_text() == (home / "out" / "made").read_text() == said
    assert {path.lstat().st_uid for path in home.rglob("*")} == {uid}
