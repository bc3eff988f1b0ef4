"""Real Compose, in two versions: the distribution's, and conda-forge's current one as a plugin."""

import json
import shutil
import uuid
from pathlib import Path

import yaml

from egress.backends.docker.engine import find_socket
from tests.support.cli import egress, execute, write_policy
from tests.support.docker import docker
from tests.support.programs import KEPT, conda_program


def installed_compose():
    if execute(["docker", "compose", "version"]).status == 0:
        return ["docker", "compose"]
    return [shutil.which("docker-compose")]


def current_compose():
    """Where there is no micromamba to fetch it with, the installed one is all that there is."""
    if not shutil.which("micromamba") or installed_compose()[0] == "docker":
        return installed_compose()
    return [conda_program("docker-compose", "docker-compose")]


def as_plugin(program, folder):
    """The variables under which it is `docker compose`. The machine's own set-up is not touched."""
    (folder / "cli-plugins").mkdir(parents=True)
    (folder / "cli-plugins/docker-compose").symlink_to(program)
    return {"DOCKER_CONFIG": str(folder), "DOCKER_HOST": f"unix://{find_socket()}"}


class Project:
    """A folder with a compose.yaml, and beside it a policy for the sealed uplink."""

    def __init__(self, scratch, program, ca, portal):
        self.name = f"test{uuid.uuid4().hex[:12]}"
        self.path, self.folder = scratch / self.name, scratch / "run"
        self.path.mkdir()
        self.env = {}
        if Path(program[0]).is_relative_to(KEPT):
            self.env, program = as_plugin(program[0], scratch / "docker"), ["docker", "compose"]
        self._program, self._ca, self._portal = program, ca, portal

    def write(self, services, **top):
        (self.path / "compose.yaml").write_text(yaml.safe_dump({"services": services, **top}))

    def up_arguments(self, policy, *flags):
        path = write_policy(self.path.parent, policy, self._ca, self._portal.address)
        ours = ["--policy", path, "--run-dir", self.folder, "--uplink", self._portal.network]
        return ["compose", "up", *map(str, ours), *map(str, flags)]

    def up(self, policy, *flags):
        run = self.egress(*self.up_arguments(policy, *flags))
        run.folder = self.folder
        return run

    def egress(self, *arguments):
        return egress(*arguments, cwd=self.path, env=self.env)

    def compose(self, *arguments):
        """Compose by itself, without Egress."""
        return execute([*self._program, *arguments], cwd=self.path, env=self.env)

    def shell(self, service, script):
        return self.compose("exec", "-T", service, "sh", "-c", script)

    def containers(self, *flags):
        label = f"label=com.docker.compose.project={self.name}"
        return docker("ps", "-q", "--filter", label, *flags).split()

    def inspect(self, service):
        (found,) = self.containers("-a", "--filter", f"label=com.docker.compose.service={service}")
        return json.loads(docker("inspect", found))[0]

    def remove(self):
        if containers := self.containers("-a"):
            execute(["docker", "rm", "-fv", *containers])
        label = f"label=com.docker.compose.project={self.name}"
        if volumes := docker("volume", "ls", "-q", "--filter", label).split():
            execute(["docker", "volume", "rm", *volumes])
