"""What a user is told when a cluster cannot be used, from `egress run` and `egress doctor`."""

import json
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from egress import EgressError, Sandbox
from egress.audit.folder import runs_directory
from egress.backends.kubernetes import cluster, weaker
from egress.backends.kubernetes.cluster import Cluster
from egress.backends.kubernetes.doctor import shipped_permissions
from egress.backends.kubernetes.images import pod_images
from egress.backends.kubernetes.manifests import Contents, Manifests, container
from egress.cli import main
from egress.policy.model import SandboxSettings
from egress.sandbox.run_lock import run_locks_directory
from tests.backends.kubernetes.fake_api import write_kubeconfig
from tests.support.cli import execute
from tests.support.waiting import free_port

WITHOUT_THE_EXTRA = (
    "import sys; sys.modules['kubernetes'] = None; from egress.cli import main; main()"
)
# As Kubernetes 1.34 words them.
FORBIDDEN = 'jobs.batch is forbidden: User "ada" cannot create resource "jobs" in API group "batch"'
QUOTA = 'jobs.batch "x" is forbidden: exceeded quota: small, requested: count/jobs.batch=1'
COLLISION = 'Operation cannot be fulfilled on resourcequotas "small": the object has been modified'
WITH_USER = """
current-context: t
contexts: [{name: t, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "http://127.0.0.1:9"}}]
users: ["""


def refusal(policy=None, **options):
    """It must have left no run behind."""
    with pytest.raises(EgressError) as raised, Sandbox(policy or {}, **options):
        pass
    assert [*runs_directory().glob("*"), *run_locks_directory().glob("*")] == []
    return str(raised.value)


def doctor():
    done = CliRunner().invoke(main, ["doctor", "--json"], catch_exceptions=False)
    checks = json.loads(done.stdout)["checks"]
    assert done.exit_code == any(each["state"] == "failed" for each in checks)
    return {each["name"]: f"{each['state']}: {each['detail']}" for each in checks}


def test_without_the_extra_each_command_names_it_or_needs_none(api):
    run, examined, cleaned = (
        execute([sys.executable, "-c", WITHOUT_THE_EXTRA, *words])
        for words in (["run", "true"], ["doctor"], ["clean"])
    )
    assert (run.status, examined.status, cleaned.status) == (125, 1, 0)
    assert "[kubernetes]" in run.stderr
    assert "[kubernetes]" in examined.stdout
    assert "Traceback" not in run.stderr + examined.stderr


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "no cluster is configured"),
        ("", "kubectl config view"),
        ("users: [{token: a-key-of-mine", "kubectl config view"),
        ("current-context: gone\ncontexts: []", "kubectl config view"),
        ("- a list", "kubectl config view"),
        ("a: b\n\ttoken: a-key-of-mine", "not valid YAML at line 2"),
        (WITH_USER + "{name: u, token: a-key-of-mine}]", "Expected key user"),
        (WITH_USER + "{name: u, user: {exec: {command: ./absent}}}]", "`./absent` gave no login"),
        (WITH_USER.replace("server", "proxy-url: 'socks5://127.0.0.1:9', server") + "]", "SOCKS"),
    ],
)
def test_a_kubeconfig_that_is_missing_or_broken_is_named_and_never_quoted(
    api, tmp_path, monkeypatch, content, words
):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    path = tmp_path / "kubeconfig"
    path.unlink() if content is None else path.write_text(content)
    for said in (refusal(), doctor()["cluster"]):
        assert words in said
        assert str(path) in said
        assert "a-key-of-mine" not in said


def test_a_cluster_that_does_not_answer_is_named(api, tmp_path):
    write_kubeconfig(tmp_path, server := f"https://127.0.0.1:{free_port()}")
    assert f"no answer from the cluster at {server}" in refusal()
    assert "Connection refused" in doctor()["cluster"]


def test_an_old_cluster_is_refused_before_anything_is_made(api):
    api.version = "v1.29.15-eks-1"
    assert "needs 1.30 or newer" in refusal()
    assert api.calls == []


@pytest.mark.parametrize(
    ("status", "message", "words"),
    [
        (401, "Unauthorized", "does not accept your login"),
        (403, FORBIDDEN, "lacks the verb `create` on `jobs` in the namespace sandboxes"),
        (404, 'namespaces "sandboxes" not found', "has no namespace sandboxes. Create it"),
        (403, QUOTA, "or raise the quota"),
        (500, "etcd is down", "refused to create jobs in the namespace sandboxes: etcd is down."),
    ],
)
def test_each_refusal_of_the_api_says_what_to_do(api, status, message, words):
    api.refusals["create", "jobs"] = [(status, message)] * 2
    assert words in refusal()


def test_a_run_that_is_refused_halfway_leaves_nothing(api):
    api.refusals["create", "pods"] = [(403, 'pod rejected: RuntimeClass "gvisor" not found')]
    assert "kubectl get runtimeclass" in refusal()
    assert ("create", "networkpolicies") in {call[:2] for call in api.calls}
    assert not any(api.objects.values())


def test_a_busy_server_and_a_collision_on_a_quota_are_asked_again(api, client, monkeypatch):
    monkeypatch.setattr(cluster, "CONFLICT_SECONDS", (0, 0))
    api.refusals["create", "pods"] = [(429, "busy"), (409, COLLISION), (409, COLLISION)]
    client.create("pods", {"metadata": {"name": "lucky"}})
    api.refusals["create", "pods"] = [(409, COLLISION)] * 3
    with pytest.raises(EgressError, match="resourcequotas"):
        client.create("pods", {"metadata": {"name": "unlucky"}})
    assert list(api.objects["pods"]) == ["lucky"]


def test_a_forbidden_exec_names_the_verb(api, client):
    said = 'pods "p" is forbidden: User "ada" cannot create resource "pods/exec"'
    api.refusals["get", "pods/exec"] = [(403, said)]
    with pytest.raises(EgressError, match="lacks the verb `create` on `pods/exec`"):
        client.exec("p", "c", ["true"])


def test_doctor_lists_every_right_that_is_lacking_and_tries_no_sandbox(api):
    api.lacking = {
        ("watch", "pods"),
        ("get", "pods/exec"),
        ("update", "networkpolicies/finalizers"),
    }
    checks = doctor()
    assert "may not watch pods, get pods/exec. " in checks["permissions"]
    assert checks["cluster"].startswith("ok: Kubernetes v1.34.3, namespace sandboxes")
    assert "sandbox" not in checks


def test_doctor_misses_the_standing_policy_and_the_registry(api, monkeypatch):
    monkeypatch.delenv("EGRESS_NO_PULL")
    checks = doctor()
    assert checks["policies"].startswith("warning: The namespace lacks the NetworkPolicy")
    assert "egress setup --push REGISTRY" in checks["images"]
    assert "egress setup --push REGISTRY" in refusal()


def test_the_role_reaches_no_secret_no_log_and_nothing_outside_its_namespace():
    resources = {each.resource for each in shipped_permissions()}
    assert resources == {
        *("pods", "pods/attach", "pods/exec", "events", "jobs"),
        *("networkpolicies", "networkpolicies/finalizers"),
    }


@pytest.mark.parametrize(
    ("sandbox", "options", "words"),
    [
        ({"mounts": ["/usr:/data"]}, {}, "cannot mount a folder"),
        ({"setup": ["true"]}, {}, "cannot run `sandbox.setup`"),
        ({"user": "root"}, {}, "cannot run a workload as root"),
        ({"user": "0:1000"}, {}, "cannot run a workload as root"),
        ({"limits": {"pids": 1024}}, {}, "cannot limit a sandbox's processes"),
        ({}, {"name": "shop"}, "cannot keep a sandbox under a name"),
        ({}, {"uplink": "bridge"}, "cannot join a Docker network"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_an_error(api, sandbox, options, words):
    assert words in refusal({"sandbox": sandbox}, **options)
    assert api.calls == []


@pytest.mark.parametrize(
    "hosts", [[("a.test", 5432), ("b.test", 5432)], [("*.a.test", 5432)], [("a.test", 443)]]
)
def test_so_is_a_tcp_port_that_could_mean_two_hosts(api, hosts):
    rules = [{"host": host, "port": port, "protocol": "tcp"} for host, port in hosts]
    assert "known by its port alone" in refusal({"allow": rules})


@pytest.mark.parametrize(
    ("server", "settings", "is_private"),
    [
        ("https://cluster.example", {}, True),
        ("https://cluster.example", {"insecure-skip-tls-verify": True}, False),
        ("http://cluster.example", {}, False),
        ("http://127.0.0.1:8001", {}, True),
    ],
)
def test_secrets_cross_no_network_without_verified_tls(
    api, tmp_path, monkeypatch, server, settings, is_private
):
    """No request is made."""
    write_kubeconfig(tmp_path, server, **settings)
    prepared = SimpleNamespace(secrets={"API_TOKEN": ""}, protected={})
    with closing(Cluster()) as found:
        said = weaker.weaker_on(found, SandboxSettings(), has_standing_policy=True)
        assert any("without verified TLS" in each for each in said) != is_private
        if not is_private:
            with pytest.raises(EgressError, match=r"secrets \(API_TOKEN\) would cross the network"):
                weaker.check_private(found, prepared)
            monkeypatch.setenv(weaker.TRUST_VARIABLE, "1")
        weaker.check_private(found, prepared)


def test_a_run_with_secrets_sends_nothing_over_such_a_connection(api, monkeypatch):
    monkeypatch.setattr(Cluster, "is_private", False)
    monkeypatch.setenv("API_TOKEN", "a-real-value-0123456789")
    policy = {"allow": ["api.test"], "credentials": {"API_TOKEN": {"hosts": ["api.test"]}}}
    assert "would cross the network" in refusal(policy)
    assert api.calls == []


@pytest.mark.parametrize(
    ("registry", "no_pull", "never_pulled"),
    [
        ("r.example/team", "", []),
        ("r.example/team", "1", ["theirs"]),
        ("", "1", ["ours", "theirs"]),
    ],
)
def test_under_no_pull_only_the_named_registry_is_asked(
    monkeypatch, registry, no_pull, never_pulled
):
    monkeypatch.setenv("EGRESS_REGISTRY", registry)
    monkeypatch.setenv("EGRESS_NO_PULL", no_pull)
    owner = {"apiVersion": "", "kind": "", "metadata": {"name": "", "uid": ""}}
    contents = Contents([container("workload", "r.example/teammate:1", [])], [], 1, 1)
    spec = Manifests("", "", pod_images(None)).workload_pod(owner, contents, "", None)["spec"]
    found = {"ours": spec["initContainers"][0], "theirs": spec["containers"][0]}
    assert [name for name in found if found[name].get("imagePullPolicy")] == never_pulled
