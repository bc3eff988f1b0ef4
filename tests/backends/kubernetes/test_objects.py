"""Making a run's objects, waiting for them, and noticing what befalls them."""

import queue
from contextlib import closing

import pytest
import yaml

from egress.backends.kubernetes import manifests, objects, pod_states, watch
from egress.backends.kubernetes.images import PodImages
from egress.backends.kubernetes.manifests import CANARY, CHECK, GATEWAY, WORKLOAD, Contents
from egress.errors import EgressError
from egress.sandbox.run_lock import LABEL, ROLE_LABEL

MANIFESTS = manifests.Manifests("run", "lease", PodImages("ours:1", "theirs:1"))
CONTENTS = Contents([manifests.container(WORKLOAD, "theirs:1", ["true"])], [], 1000, 1000)
POD, JOB = MANIFESTS.name(WORKLOAD), MANIFESTS.name(GATEWAY)
QUOTA = 'pods "x" is forbidden: exceeded quota: small, requested: pods=1, used: pods=2'


@pytest.fixture
def run(client, monkeypatch):
    monkeypatch.setattr(objects, "EVENTS_SECONDS", 0)
    monkeypatch.setattr(watch, "RETRY_SECONDS", 0.01)
    with closing(objects.RunObjects(client, MANIFESTS, print)) as run:
        yield run


def make(run):
    run.watch()
    run.make_gateway_and_canary(60, addons=False)
    run.make_workload(CONTENTS, "198.18.0.2", None)


def status(container, state, **more):
    statuses = [{"name": container, "image": "theirs:1", "state": state}]
    return {"containerStatuses": statuses} | more


@pytest.fixture
def losses(api, run):
    """Of a run that has started."""
    make(run)
    gateway = MANIFESTS.gateway_pod()
    gateway["metadata"]["name"] = f"{JOB}-abcde"
    api.put("pods", gateway | {"status": status(GATEWAY, {"running": {}}, podIP="198.18.0.2")})
    up = status(WORKLOAD, {"running": {}}, podIP="198.18.0.3")
    api.edit("pods", POD, lambda pod: pod.update(status=up))
    run.running(GATEWAY, GATEWAY)
    run.running(WORKLOAD, WORKLOAD)
    while len(run._watches["policies"].objects) < 3:
        run.await_loss(0.01)
    told = queue.SimpleQueue()
    run.tell_of_loss(told.put)
    return told


def event(api, about, reason, message):
    body = {"involvedObject": {"name": about}, "reason": reason, "message": message}
    api.put("events", body | {"metadata": {"name": reason}})


def policy(name, selector, **rules):
    spec = {"podSelector": selector, "policyTypes": ["Ingress", "Egress"], **rules}
    return {"metadata": {"name": name}, "spec": spec}


def test_each_policy_is_made_before_the_pod_that_it_closes_in(api, run):
    make(run)
    made = [(resource, name) for verb, resource, name in api.calls if verb == "create"]
    assert made.index(("networkpolicies", POD)) < made.index(("pods", POD))
    assert made[0] == ("jobs", JOB)


def test_the_job_owns_all_the_rest_and_a_policy_outlasts_the_workload(api, run):
    make(run)
    stored = {
        each["metadata"]["uid"]: each for kind in api.objects.values() for each in kind.values()
    }

    def owners(thing):
        for reference in thing["metadata"].get("ownerReferences", ()):
            yield from (stored[reference["uid"]]["kind"], *owners(stored[reference["uid"]]))

    assert {tuple(owners(pod)) for pod in api.objects["pods"].values()} == {
        ("NetworkPolicy", "Job")
    }
    assert {tuple(owners(each)) for each in api.objects["networkpolicies"].values()} == {("Job",)}
    assert api.objects["pods"][POD]["metadata"]["ownerReferences"][0]["blockOwnerDeletion"]
    assert api.objects["networkpolicies"][POD]["metadata"]["finalizers"] == ["foregroundDeletion"]


def _set(*path_and_value):
    *path, key, value = path_and_value

    def change(thing):
        for step in path:
            thing = thing[step]
        thing[key] = value

    return change


EVICTED = {"type": "DisruptionTarget", "status": "True", "message": "Eviction API: evicting"}
LOSSES = {
    "the workload's pod was evicted (Eviction API": (
        "pods", POD, _set("status", "conditions", [EVICTED])
    ),
    "the gateway's pod was ended by its node (Evicted: low on memory)": (
        "pods", f"{JOB}-abcde",
        _set("status", {"phase": "Failed", "reason": "Evicted", "message": "low on memory"}),
    ),
    "the workload's pod was deleted": ("pods", POD, _set("metadata", "deletionTimestamp", "now")),
    "the gateway's pod was deleted": ("pods", f"{JOB}-abcde", None),
    "lost the labels that its policy": ("pods", POD, _set("metadata", "labels", ROLE_LABEL, "x")),
    "or lost the labels": ("pods", POD, _set("metadata", "labels", LABEL, "another")),
    "the workload's NetworkPolicy was deleted": ("networkpolicies", POD, None),
    "the gateway's NetworkPolicy was changed": (
        "networkpolicies", JOB, _set("metadata", "generation", 2)
    ),
}  # fmt: skip


@pytest.mark.parametrize("words", LOSSES)
def test_what_befalls_a_pod_or_a_policy_is_told_with_its_cause(api, losses, words):
    resource, name, change = LOSSES[words]
    api.edit(resource, name, change) if change else api.remove(resource, name)
    assert words in losses.get(timeout=30)


def test_a_loss_is_noticed_although_it_came_between_two_watches(api, losses):
    with api.lock:
        api.end_watches()
        api.remove("networkpolicies", POD)
    assert "NetworkPolicy was deleted" in losses.get(timeout=30)


def test_a_run_whose_objects_can_no_longer_be_watched_is_warned_and_then_ended(
    api, losses, monkeypatch, capsys
):
    monkeypatch.setattr(watch, "BLIND_SECONDS", 1)
    api.token = "a-later-login"
    api.end_watches()
    assert "no longer be watched (the cluster does not accept" in losses.get(timeout=30)
    assert capsys.readouterr().out.count("unless it can watch its pods") == 1


def test_the_canary_and_harmless_policies_come_and_go_but_one_that_opens_ends_the_run(
    api, run, losses
):
    run.remove_canary()
    not_ours = {"matchExpressions": [{"key": LABEL, "operator": "DoesNotExist"}]}
    gateways = {"matchLabels": {ROLE_LABEL: GATEWAY}}
    api.put("networkpolicies", policy("deny-all", {}))
    api.put("networkpolicies", policy("for-others", not_ours, egress=[{}], ingress=[{}]))
    api.put("networkpolicies", policy("gateways-out", gateways, egress=[{}]))
    api.put("networkpolicies", policy("allow-dns", {}, egress=[{"ports": [{"port": 53}]}]))
    assert losses.get(timeout=30).startswith("the NetworkPolicy allow-dns also applies")


def test_a_namespace_that_would_open_the_pods_is_refused_before_anything_is_made(api, run):
    api.put("networkpolicies", policy("same-namespace", {}, ingress=[{"from": [{}]}]))
    with pytest.raises(EgressError, match="nothing was run, as the NetworkPolicy same-namespace"):
        make(run)
    assert {verb for verb, *_ in api.calls} == {"list", "watch"}


def test_the_shipped_policy_opens_nothing_and_is_known_as_the_standing_one(api, run):
    *_, shipped = yaml.safe_load_all(manifests.RBAC_FILE.read_text())
    api.put("networkpolicies", shipped)
    run.watch()
    assert run.has_standing_policy
    api.edit(
        "networkpolicies", shipped["metadata"]["name"], _set("spec", "policyTypes", ["Ingress"])
    )
    while run.has_standing_policy:
        assert not run.await_loss(0.01)


FIRST = ("spec", "containers", 0)
SIDECAR = manifests.container("mesh", "mesh:1", ["proxy"])
WEBHOOKS = {
    "added the container mesh": lambda pod: pod["spec"]["initContainers"].insert(0, SIDECAR),
    "changed its initContainers": _set("spec", "initContainers", []),
    "added the volume token": _set("spec", "volumes", [{"name": "token", "projected": {}}]),
    "changed automountServiceAccountToken": _set("spec", "automountServiceAccountToken", True),
    "set hostNetwork": _set("spec", "hostNetwork", True),
    "changed dnsPolicy": _set("spec", "dnsPolicy", "ClusterFirst"),
    "changed its labels": _set("metadata", "labels", {}),
    "changed what the container workload runs": _set(*FIRST, "args", ["x"]),
    "changed the rights of the container": _set(*FIRST, "securityContext", "privileged", True),
    "variables from a Secret": _set(*FIRST, "envFrom", [{"secretRef": {"name": "cloud"}}]),
}


@pytest.mark.parametrize("words", WEBHOOKS)
def test_a_pod_that_a_webhook_has_opened_is_refused(api, run, words):
    api.admit = lambda kind, new: (
        (kind, new["metadata"]["name"]) == ("pods", POD) and WEBHOOKS[words](new)
    )
    with pytest.raises(EgressError, match=f"altered the workload's pod: it .*{words}"):
        make(run)


def test_a_webhook_may_move_an_image_place_a_pod_and_label_it(api, run):
    def usual(resource, pod):
        if resource == "pods":
            pod["spec"]["containers"][0]["image"] = "mirror.example/theirs:1"
            pod["spec"] |= {"tolerations": [{"key": "sandboxes"}], "priority": 0}
            pod["metadata"]["labels"]["team"] = "agents"

    api.admit = usual
    make(run)
    assert set(api.objects["pods"]) == {POD, MANIFESTS.name(CANARY)}


def test_a_policy_that_a_webhook_has_changed_is_refused(api, run):
    api.admit = lambda kind, new: kind == "networkpolicies" and new["spec"].update(egress=[{}])
    with pytest.raises(EgressError, match="changed the workload's NetworkPolicy"):
        make(run)
    assert not api.objects["pods"]


def test_a_job_whose_pod_is_over_the_quota_says_so(api, run):
    make(run)
    event(api, JOB, "FailedCreate", f"Error creating: {QUOTA}")
    with pytest.raises(EgressError, match=r"gateway's pod was refused .*small.* raise the quota"):
        run.running(GATEWAY, GATEWAY)


def test_a_pod_that_never_starts_is_given_up_with_the_latest_news(api, run, monkeypatch):
    monkeypatch.setattr(objects, "START_SECONDS", 0)
    make(run)
    event(api, POD, "Pulling", "Pulling image ours:1")
    with pytest.raises(EgressError, match=r"did not start within .* \(Pulling image ours:1\)"):
        run.running(WORKLOAD, CHECK)


def waiting(reason, message=""):
    return status(WORKLOAD, {"waiting": {"reason": reason, "message": message}})


UNPLACED = {"conditions": [{"type": "PodScheduled", "status": "False", "message": "0/3 nodes"}]}
TOO_MANY_PULLS = ("Failed", 'Failed to pull image "theirs:1": pull QPS exceeded')
NO_HANDLER = ("FailedCreatePodSandBox", 'no runtime for "runsc" is configured')
CRASHED = status("runtime", {"terminated": {"exitCode": 1, "message": "exec format error\n"}})


@pytest.mark.parametrize(
    ("state", "events", "waited", "words"),
    [
        (waiting("ErrImagePull", "not found"), [], 0, "cannot get the image theirs:1 (not found)"),
        (waiting("ErrImagePull", "503 Service Unavailable"), [], 30, None),
        (waiting("ErrImagePull", "503 Service Unavailable"), [], 99, "cannot get the image"),
        (waiting("ErrImageNeverPull"), [], 0, "egress setup --push"),
        (waiting("ErrImagePull", "pull QPS exceeded"), [], 99, None),
        (waiting("ImagePullBackOff"), [TOO_MANY_PULLS, ("Failed", "Error: ErrImagePull")], 9, None),
        (waiting("CreateContainerError", "no room"), [], 0, "cannot make its container"),
        (waiting("ContainerCreating"), [], 99, None),
        (waiting("ContainerCreating"), [NO_HANDLER], 1, None),
        (waiting("ContainerCreating"), [NO_HANDLER], 99, 'no runtime for "runsc"'),
        (CRASHED, [], 0, "lost its container runtime at the start (exec format error)"),
        ({"phase": "Succeeded"}, [], 0, "ended before it was used"),
        (UNPLACED, [], 1, None),
        (UNPLACED, [], 99, "fits on no node (0/3 nodes)"),
        (UNPLACED, [("TriggeredScaleUp", "")], 99, None),
    ],
)
def test_a_pod_is_waited_for_only_while_it_can_still_start(state, events, waited, words):
    events = [{"reason": reason, "message": message} for reason, message in events]
    why = pod_states.why_not_starting({"status": state}, events, waited)
    assert words in why if words else why is None
