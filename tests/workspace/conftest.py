import os
import stat
import subprocess

import pytest
from click.testing import CliRunner

from egress.audit.folder import create_run_folder
from egress.cli import main
from egress.credentials.secret import Secret
from egress.policy.model import Policy
from egress.workspace.collect import collect
from egress.workspace.snapshot import snapshot
from tests.support.git_server import GIT_ENV


class Workspace:
    """A user's tree and one run on it. A shell in the copy stands in for the workload."""

    def __init__(self, top):
        self.top = top
        self.source = top / "project"
        self.source.mkdir()
        self.outside = top / "outside"
        self.outside.mkdir()

    def user(self, script, **env):
        return self._shell(self.source, script, env)

    def workload(self, script, **env):
        return self._shell(self.copy, script, env)

    def start(self, policy=None, at=None, **secrets):
        self.folder = create_run_folder("abc123", at or self.top / "run")
        self.folder.log.touch()
        self.copy_in(self.folder, policy, **secrets)

    def copy_in(self, folder, policy=None, **secrets):
        owner = (os.geteuid(), os.getegid())
        real = {name: Secret(value.encode()) for name, value in secrets.items()}
        policy = policy or Policy()
        made = snapshot(self.source, folder, owner=owner, policy=policy, secrets=real)
        self.copy, self.notices = made.path, "\n".join(made.left_out)

    def run(self, script, policy=None):
        self.start(policy)
        self.workload(script)
        self.left = self.tree(self.copy)
        return collect(self.folder)

    def egress(self, command, *arguments, input=None):
        arguments = [command, str(self.folder.path), *arguments]
        return CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)

    def tree(self, root=None):
        found = {}
        for folder, folders, files in (root or self.source).walk():
            for path in (folder / name for name in folders + files):
                mode = path.lstat().st_mode
                content = path.readlink() if stat.S_ISLNK(mode) else None
                if stat.S_ISREG(mode) and os.access(path, os.R_OK):
                    content = path.read_bytes()
                found[str(path.relative_to(root or self.source))] = (mode, content)
        return found

    def _shell(self, cwd, script, env):
        env = {"PATH": os.environ["PATH"], "OUTSIDE": str(self.outside), **GIT_ENV, **env}
        done = subprocess.run(["bash", "-ec", script], cwd=cwd, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()


@pytest.fixture
def space(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    return Workspace(tmp_path)
