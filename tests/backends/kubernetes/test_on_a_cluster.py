"""What only a real API server and kubelet can show. tests/platforms has the promises.

Most of a run's time is spent waiting, so the trials that need no watching are made side by side.
"""

import json
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from egress.backends.kubernetes.manifests import RBAC_FILE, STANDING_POLICY
from egress.sandbox.run_lock import ROLE_LABEL
from tests.support.cli import EGRESS, egress, environment, read_records, write_policy
from tests.support.waiting import wait_for

TOKEN = f"real-{secrets.token_hex(16)}"
ADDON = "def request(flow):\n    flow.request.headers['x-addon'] = 'seen'\n"


class Tenant(ExitStack):
    """A "restricted" namespace, and a user who has exactly the shipped role in it."""

    def __init__(self, cluster, folder, enforcement="enforce"):
        super().__init__()
        self._cluster, self.folder = cluster, folder
        self.namespace = cluster.new_namespace(enforcement)
        token = cluster.token(RBAC_FILE.read_text(), namespace=self.namespace)
        self.connection = self.enter_context(cluster.connection(self.namespace, token))
        self.env = self.connection.env | {"XDG_STATE_HOME": folder / "state", "API_TOKEN": TOKEN}

    def kubectl(self, *arguments, **options):
        return self._cluster.kubectl(*arguments, namespace=self.namespace, **options)

    def runtime_class(self, **more):
        name = f"class-{secrets.token_hex(4)}"
        made = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "runc"}
        made |= {"metadata": {"name": name}, **more}
        self.kubectl("create", "--filename", "-", input=json.dumps(made))
        self.callback(self.kubectl, "delete", "runtimeclass", name)
        return name

    @contextmanager
    def running(self, script, *flags):
        command = [*EGRESS, "run", "--run-dir", self.folder / "run", *flags, "sh", "-c"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        words = [*command, f"{script}; echo up; sleep 600"]
        with subprocess.Popen(words, text=True, env=environment(self.env), **pipes) as process:
            try:
                assert process.stdout.readline() == "up\n", process.stderr.read()
                yield process
            finally:
                process.terminate()

    def objects(self):
        found = self.kubectl("get", "pods,jobs,networkpolicies", "--output=name").split()
        return [name for name in found if not name.endswith(STANDING_POLICY)]

    def locks(self):
        return list(self.folder.glob("state/egress/live/*"))


def over_quota(tenant, cluster):
    tenant.kubectl("create", "quota", "small", "--hard=pods=2")
    wait_for(lambda: tenant.kubectl("get", "quota", "small", "-o=jsonpath={.status.used.pods}"))
    return []


REFUSALS = {
    "node-open": (lambda *_: [], "the workload's pod can reach its node (TCP to "),
    "quota": (over_quota, "or raise the quota"),
    "no-image": (
        lambda _, cluster: ["--image", f"{cluster.registry}/missing:1"],
        "/missing:1: not found",
    ),
    "no-node": (
        lambda tenant, _: [
            "--runtime",
            tenant.runtime_class(scheduling={"nodeSelector": {"a": "b"}}),
        ],
        "the workload's pod fits on no node (0/1 nodes",
    ),
    "no-runtime": (lambda *_: ["--runtime", "unknown"], "kubectl get runtimeclass"),
    "not-my-namespace": (lambda *_: ["--namespace", "default"], "lacks the verb `list`"),
}


@pytest.fixture(scope="module")
def trials(cluster, tmp_path_factory):
    """A future for each refusal and for the lost client, by name."""

    def refused(name, folder):
        with Tenant(cluster, folder, name if name == "node-open" else "enforce") as tenant:
            flags = REFUSALS[name][0](tenant, cluster)
            run = egress("run", *flags, "echo", "ran", env=tenant.env)
            return run, tenant.objects() + tenant.locks() + list(folder.glob("state/*/runs/*"))

    def lost(folder):
        with Tenant(cluster, folder) as tenant:
            with tenant.running("true") as run:
                before = tenant.objects()
                tenant.connection.cut()
                run.wait(200)
            wait_for(lambda: not tenant.objects(), "the cluster to remove the run", 200)
            tenant.connection.mend()
            cleaned = egress(
                "clean", "--json", env=tenant.env | {"DOCKER_HOST": f"unix://{folder}"}
            )
            return before, cleaned, tenant.locks()

    with ThreadPoolExecutor(3) as pool:
        found = {"lost": pool.submit(lost, tmp_path_factory.mktemp("lost"))}
        yield found | {n: pool.submit(refused, n, tmp_path_factory.mktemp(n)) for n in REFUSALS}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_run_that_cannot_be_had_is_refused_with_the_cause_and_leaves_nothing(trials, name):
    run, left = trials[name].result()
    assert (run.status, run.stdout, left) == (125, "", [])
    assert REFUSALS[name][1] in run.stderr


def test_the_cluster_itself_removes_a_run_whose_client_cannot_reach_it(trials):
    before, cleaned, locks = trials["lost"].result()
    assert {name.partition(".")[0].partition("/")[0] for name in before} == {
        *("pod", "job", "networkpolicy")
    }
    assert (len(cleaned.json()["dead_runs"]), locks) == (1, [])


def test_from_a_push_through_doctor_to_a_run_that_is_evicted(cluster, ca, origin, tmp_path):
    cluster.portal.serve(origin)
    cluster.portal.forward(5432, origin.plain_port)
    (tmp_path / "addon.py").write_text(ADDON)
    policy = {
        "allow": ["api.test", {"host": "db.test", "port": 5432, "protocol": "tcp"}],
        "credentials": {"API_TOKEN": {"hosts": ["api.test"]}},
        "addons": ["./addon.py"],
    }
    policy = write_policy(tmp_path, policy, ca, cluster.portal.address)
    script = """
        curl -sS -o /dev/null -H "Authorization: Bearer $API_TOKEN" https://api.test/swapped
        curl -sS -o /dev/null --noproxy '*' http://db.test:5432/by-port
        test -e /var/run/secrets/kubernetes.io && echo it has a token"""
    with Tenant(cluster, tmp_path) as tenant:
        registry = f"{cluster.registry}/{tenant.namespace}"
        tenant.env["EGRESS_REGISTRY"] = None
        pushed = egress("setup", "--push", registry, env=tenant.env)
        assert pushed.status == 0, pushed.stderr
        report = egress("doctor", "--json", env=tenant.env).json()
        assert {check["state"] for check in report["checks"]} == {"ok"}, report
        assert report["checks"][-1]["name"] == "sandbox"

        runtime = tenant.runtime_class()
        with tenant.running(script, "--policy", policy, "--runtime", runtime) as run:
            chosen = f"--selector={ROLE_LABEL} in (gateway, workload)"
            stored = tenant.kubectl("get", "pods", chosen, "--output=json")
            logs = tenant.kubectl("logs", chosen, "--all-containers", "--tail=-1")
            gateway, workload = json.loads(stored)["items"]
            name = workload["metadata"]["name"]
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            path = f"/api/v1/namespaces/{tenant.namespace}/pods/{name}/eviction"
            tenant.kubectl("create", "--raw", path, "--filename", "-", input=json.dumps(eviction))
            assert run.wait(200) == 125
            assert "the workload's pod was evicted" in run.stderr.read()
        assert tenant.objects() + tenant.locks() == []

    swapped, by_port = origin.requests
    assert swapped.header("authorization") == f"Bearer {TOKEN}"
    assert (swapped.header("x-addon"), by_port.path) == ("seen", "/by-port")
    assert '"interfaces"' in logs  # The self-check's answers, and so the logs were read.
    assert [text for text in (TOKEN, "swapped", "api.test") if text in stored + logs] == []
    specs = [gateway["spec"], workload["spec"]]
    assert [spec.get("runtimeClassName") for spec in specs] == [None, runtime]
    assert {kind for spec in specs for each in spec["volumes"] for kind in each} == {
        *("name", "emptyDir")
    }
    containers = [
        e for spec in specs for e in (*spec["containers"], *spec.get("initContainers", ()))
    ]
    assert {each["image"] for each in containers} == set(pushed.stdout.split())

    (start,), (end,) = (read_records(tmp_path / "run", event) for event in ("start", "end"))
    assert (start["backend"], start["runtime"]) == ("kubernetes", runtime)
    assert start["weaker"][0].startswith("There is no tripwire")
    assert not [each for each in start["weaker"] if STANDING_POLICY in each]
    assert "evicted" in end["message"]
    assert egress("verify", tmp_path / "run").status == 0
