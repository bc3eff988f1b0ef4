"""Using Egress on one platform as its user would, and looking on from the platform's side."""

import json
import secrets
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from importlib.resources import files

import pytest

from egress.backends.docker.images.catalog import PYTHON
from egress.sandbox.run_lock import LABEL, ROLE_LABEL, RUN_LABEL, run_locks_directory
from tests.support.cli import EGRESS, egress, environment, read_records, write_policy
from tests.support.waiting import wait_for

TOKEN = f"real-{secrets.token_hex(16)}"
POLICY = {"allow": ["api.test"], "credentials": {"API_TOKEN": {"hosts": ["api.test"]}}}
REFUSED, TIMED_OUT = 7, 28
"""Exit statuses of curl."""
DIRECT = ["curl", "--silent", "--show-error", "--noproxy", "*"]
KINDS_IN_A_CLUSTER = "pods,jobs,networkpolicies,secrets,configmaps,services,persistentvolumeclaims"
KILL_THE_GATEWAY = """
import os, pathlib
for words in pathlib.Path("/proc").glob("[0-9]*/cmdline"):
    if words.read_bytes().endswith(b"\\0egress.addons.engine\\0"):
        os.kill(int(words.parent.name), 9)
        os._exit(0)
raise SystemExit("no gateway runs here")
"""


class User(ExitStack):
    """Has state folders of its own. Until it is closed, our variables lead to its platform."""

    def __init__(self, platform, ca, folder):
        super().__init__()
        self.platform = platform
        self.folder = folder
        self.project = folder / "project"
        self.project.mkdir()
        self.policy = write_policy(folder, POLICY, ca, platform.portal.address, ["late.test"])
        self.flags = ["--policy", self.policy, *platform.flags]
        state = {f"XDG_{kind}_HOME": folder / kind.lower() for kind in ("STATE", "DATA")}
        self._env = {"API_TOKEN": TOKEN} | state | self._way_in()
        self.lend_to(self.enter_context(pytest.MonkeyPatch.context()))

    def lend_to(self, patch):
        """Each test begins with new state folders, so one that shares a user needs this."""
        for name, value in self._env.items():
            patch.setenv(name, str(value))

    @contextmanager
    def started(self, script, *flags, env=None):
        """The process of `egress run`, with its run's `folder`."""
        folder = self.folder / f"run-{secrets.token_hex(4)}"
        command = [*EGRESS, "run", *self.flags, "--run-dir", folder, *flags, "sh", "-c", script]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, text=True, env=environment(env), **pipes) as process:
            process.folder = folder
            try:
                yield process
            finally:
                if process.poll() is None:
                    process.terminate()
                    print(process.communicate(timeout=120)[1], file=sys.stderr)

    @contextmanager
    def running(self, script, *flags, env=None):
        """As `started`, from the moment that the script says `up`. It also has `run_id`."""
        with self.started(script, *flags, env=env) as process:
            assert process.stdout.readline() == "up\n", process.stderr.read()
            process.run_id = read_records(process.folder, "start")[0]["run"]
            yield process

    def remains(self):
        """All that its runs have left, there and here."""
        return [*self._objects(), *run_locks_directory().glob("*")]

    def clean(self, env=None):
        """Another test's run may be removing the same objects, and `clean` then passes on."""
        wait_for(lambda: egress("clean", env=env).status == 0 and not self.remains(), "no remains")


class EngineUser(User):
    def connection(self):
        return self.platform.connection()

    def is_running(self, run_id, role):
        return bool(self._containers(run_id, role))

    def kill_gateway(self, run_id):
        self.platform.docker("kill", *self._containers(run_id, "gateway"))

    def all_that_is_stored(self, run_id):
        """What anyone who may use the platform can read of a run."""
        found = self.platform.docker("ps", "-aq", "-f", f"label={RUN_LABEL}={run_id}").split()
        return self.platform.docker("inspect", *found)

    def _way_in(self):
        return self.platform.env

    def _containers(self, run_id, role):
        listed = self.platform.docker("ps", "--format", "{{.Names}}").split()
        return [name for name in listed if name == f"egress-{run_id}-{role}"]

    def _objects(self):
        lease = f'{{{{.Label "{LABEL}"}}}}'
        lines = self.platform.docker("ps", "--all", "--format", lease + " {{.Names}}").splitlines()
        for kind in ("network", "volume"):
            lines += self.platform.docker(kind, "ls", "--format", lease + " {{.Name}}").splitlines()
        return [line for line in lines if line.startswith(str(run_locks_directory()))]


class ClusterUser(User):
    """Has a namespace of its own, and only the rights that Egress asks for."""

    def connection(self):
        return self.platform.connection(self.namespace, self._token)

    def is_running(self, run_id, role):
        pods = json.loads(self._kubectl("get", "pods", *_chosen(run_id, role), "-o=json"))["items"]
        kinds = ("initContainerStatuses", "containerStatuses")
        statuses = [each for pod in pods for kind in kinds for each in pod["status"].get(kind, ())]
        # The kubelet starts a sidecar again, and the workload's then only waits.
        first = [each for each in statuses if not each["restartCount"]]
        return any(each["name"] == role and "running" in each["state"] for each in first)

    def kill_gateway(self, run_id):
        pod = self._kubectl("get", "pods", *_chosen(run_id, "gateway"), "--output=name")
        self._kubectl("exec", pod, "--container=gateway", "--", PYTHON, "-c", KILL_THE_GATEWAY)

    def delete_gateways_pod(self, run_id):
        self._kubectl("delete", "pods", *_chosen(run_id, "gateway"), "--now", "--wait=false")

    def all_that_is_stored(self, run_id):
        objects = self._kubectl("get", f"{KINDS_IN_A_CLUSTER},events", "--output=json")
        chosen = f"--selector={RUN_LABEL}={run_id}"
        return objects + self._kubectl(
            "logs", chosen, "--all-containers", "--tail=-1", "--ignore-errors"
        )

    def _way_in(self):
        self.namespace = self.platform.new_namespace()
        rbac = (files("egress.backends.kubernetes") / "rbac.yaml").read_text()
        self._token = self.platform.token(rbac, namespace=self.namespace)
        self._standing = self._listed()
        return self.enter_context(self.connection()).env

    def _objects(self):
        # The cluster itself gives each namespace its certificate, in its own time.
        return sorted(self._listed() - self._standing - {"configmap/kube-root-ca.crt"})

    def _listed(self):
        return set(self._kubectl("get", KINDS_IN_A_CLUSTER, "--output=name").split())

    def _kubectl(self, *arguments):
        return self.platform.kubectl(*arguments, namespace=self.namespace)


def _chosen(run_id, role):
    return ["--selector", f"{RUN_LABEL}={run_id},{ROLE_LABEL}={role}"]


def user_of(platform, ca, folder):
    return (ClusterUser if platform.name == "kubernetes" else EngineUser)(platform, ca, folder)


def on(*names):
    """Runs a test on these platforms only."""
    return pytest.mark.parametrize("platform", names, indirect=True)
