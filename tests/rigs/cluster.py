"""The rig's Kubernetes cluster, as the tests use it."""

import json
import socket
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import yaml

from tests.rigs import images
from tests.rigs.inside.enforcer import LATE_SECONDS, MODE
from tests.rigs.installation import kubectl_program
from tests.rigs.relays import Connection, RigPortal
from tests.support.cli import Run, execute
from tests.support.waiting import wait_for

RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


class Cluster(ExitStack):
    """`env` makes Egress use a new `namespace` in it, as the cluster's admin."""

    name = "kubernetes"
    uplink = runtime = None
    flags = ()
    NODE = "198.18.0.1"
    API_SERVICE = "198.18.2.1"

    def __init__(self, rig):
        super().__init__()
        self.machine = rig.machine("kubernetes")
        self.registry = rig.registry()
        self.portal = self.enter_context(RigPortal(self.machine))
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="cluster-")))
        self._kubectl = [kubectl_program(), "--cache-dir", self._folder]
        self._admin = self.enter_context(self.connection(namespace="default"))
        self.namespace = self.new_namespace()
        self.env = self.enter_context(self.connection()).env
        with rig.turn("registry-images"):
            self.image, self.gateway_image = images.push_current(self.registry)
            for name in (self.image, self.gateway_image):
                self.load(name)

    def load(self, name):
        """From the rig's registry to the node, since under EGRESS_NO_PULL a pod pulls nothing."""
        images = ["ctr", "--namespace", "k8s.io", "images"]
        if name not in self.machine.run(*images, "list", "--quiet").stdout.split():
            pulled = self.machine.run(*images, "pull", "--plain-http", name, timeout=600)
            assert pulled.status == 0, pulled.stderr

    def new_namespace(self, enforcement="enforce", late_seconds=8):
        """A "restricted" one. inside/enforcer.py says what `enforcement` may be."""
        name = f"test-{uuid.uuid4().hex[:10]}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted", MODE: enforcement}
        metadata = {
            "name": name,
            "labels": labels,
            "annotations": {LATE_SECONDS: str(late_seconds)},
        }
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        self.kubectl("create", "--filename", "-", input=json.dumps(namespace), namespace=name)
        self.callback(self._ask, "default", "delete", "namespace", name, "--wait=false")
        wait_for(lambda: self._ask(name, "get", "serviceaccount", "default").status == 0)
        return name

    def set_enforcement(self, namespace, enforcement):
        self.kubectl("label", "namespace", namespace, f"{MODE}={enforcement}", "--overwrite")

    @contextmanager
    def connection(self, namespace=None, token=None):
        """A way to the API that the caller may cut or silence. With no token, it is the admin's."""
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        config = yaml.safe_load((self.machine.share / "kubeconfig").read_text())
        config["clusters"][0]["cluster"]["server"] = (
            f"https://127.0.0.1:{listener.getsockname()[1]}"
        )
        config["contexts"][0]["context"]["namespace"] = namespace or self.namespace
        if token:
            config["users"][0]["user"] = {"token": token}
        path = self._folder / f"kubeconfig-{uuid.uuid4().hex[:8]}"
        path.write_text(yaml.safe_dump(config))
        env = {"KUBECONFIG": str(path), "EGRESS_BACKEND": "kubernetes"}
        env["EGRESS_REGISTRY"] = self.registry
        with Connection(listener, partial(self.machine.connect, 6443), env) as connection:
            yield connection

    def account(self, rbac, name="egress", namespace=None):
        """Applies the YAML text, and gives the `env` of the service account that it has made."""
        token = self.token(rbac, name, namespace)
        return self.enter_context(self.connection(namespace, token)).env

    def token(self, rbac, name="egress", namespace=None):
        """As `account`, but gives the token for `connection`."""
        self.kubectl("apply", "--filename", "-", input=rbac, namespace=namespace)
        return self.kubectl("create", "token", name, "--duration=12h", namespace=namespace)

    def kubectl(self, *arguments, namespace=None, **options):
        """Its output, as the admin."""
        done = self._ask(namespace or self.namespace, *arguments, **options)
        assert done.status == 0, done.stderr
        return done.stdout.strip()

    def uncontained(self, *command, namespace=None, labels=None):
        """Runs it in an ordinary pod, as the control for what a sandbox cannot do."""
        name = f"plain-{uuid.uuid4().hex[:8]}"
        container = {"name": "main", "image": self.image, "command": [*map(str, command)]}
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "labels": labels or {}},
            "spec": {
                "restartPolicy": "Never",
                "containers": [container | {"securityContext": RESTRICTED}],
            },
        }
        kubectl = partial(self.kubectl, namespace=namespace)
        kubectl("create", "--filename", "-", input=json.dumps(pod))
        try:
            status = "{.status.containerStatuses[0].state.terminated.exitCode}"
            kubectl("wait", f"pod/{name}", f"--for=jsonpath={status}", "--timeout=200s")
            ended = int(kubectl("get", "pod", name, f"--output=jsonpath={status}"))
            return Run(ended, kubectl("logs", name), "")
        finally:
            kubectl("delete", "pod", name, "--now")

    def _ask(self, namespace, *arguments, **options):
        command = [*self._kubectl, "--namespace", namespace, *arguments]
        return execute(command, env=self._admin.env, **options)
