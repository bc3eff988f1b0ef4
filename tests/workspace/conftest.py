import os
import stat
import subprocess

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from egress.cli import main
from egress.credentials.secret import Secret
from egress.policy.model import Binding, Origin, Policy
from egress.sandbox.named import Choices, NamedSandbox, Remembered, now
from egress.sandbox.named_copy import provide_copy
from egress.workspace.changes import Store
from egress.workspace.collect import collect
from egress.workspace.snapshot import snapshot
from tests.audit.runs import Recording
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

    def start(self, policy=None, at=None, is_live=False, **secrets):
        """Its log is that of a run that was killed, so `apply` goes by the changes' signature."""
        recording = Recording(at=at or self.top / "run", start={"user": "ann"})
        if not is_live:
            recording.file.close()
        self.folder = recording.folder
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


class NamedWorkspace(Workspace):
    """The same for a named sandbox that is not running."""

    def start(self, policy=None, **secrets):
        """The first start, or a later one. Each credential is read from a variable."""
        self.named = named = NamedSandbox("dev")
        if not named.exists():
            named.claim()
            named.remember(Remembered(created=now(), choices=Choices()))
            named.release()
        policy = policy or Policy()
        policy = replace(
            policy,
            credentials=tuple(Binding(name=name, origin=Origin("env", name)) for name in secrets),
            sandbox=replace(policy.sandbox, workspace=str(self.source)),
        )
        real = {name: Secret(value.encode()) for name, value in secrets.items()}
        self.copy, self.env = Store(named).copy, secrets
        self.notices = "\n".join(provide_copy(named, (os.geteuid(), os.getegid()), policy, real))

    def egress(self, command, *arguments, input=None):
        arguments = [command, "dev", *arguments]
        return CliRunner().invoke(
            main, arguments, input=input, env=self.env, catch_exceptions=False
        )

    def changed(self):
        return self.egress("diff", "--stat").stdout.partition("\n\n")[0].split()


@pytest.fixture
def box(space):
    (space.top / "named").mkdir()
    return NamedWorkspace(space.top / "named")


@pytest.fixture
def space(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    return Workspace(tmp_path)
