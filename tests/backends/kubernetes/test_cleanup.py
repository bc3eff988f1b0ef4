"""Removing what a dead run has left on a cluster, and nothing else."""

import json
import time
from contextlib import closing

import pytest
from click.testing import CliRunner

from egress.backends.kubernetes import cleanup
from egress.backends.kubernetes.doctor import shipped_permissions
from egress.backends.kubernetes.images import PodImages
from egress.backends.kubernetes.manifests import Manifests
from egress.backends.kubernetes.objects import RunObjects
from egress.cli import main
from egress.errors import EgressError
from egress.sandbox.run_lock import CLUSTER_NOTE, LABEL, RunLock
from tests.backends.kubernetes.fake_api import write_kubeconfig
from tests.support.cli import egress
from tests.support.waiting import free_port, wait_for


def begin(client, lease):
    with closing(RunObjects(client, Manifests("", lease, PodImages("a", "b")), print)) as objects:
        objects.watch()
        objects.make_gateway_and_canary(60, addons=False)
    return objects


@pytest.fixture
def new_run(client):
    """Gives its lock, which is free unless it is `live`. Its own cleaner is gone."""
    held = []

    def make(*, live=False):
        lock = RunLock.new()
        cleanup.clean_if_killed(lock, client, 60).communicate(b"done\n")
        begin(client, lock.path.name)
        held.append(lock) if live else lock.abandon()
        return lock.path

    yield make
    for lock in held:
        lock.end()


def leases(api):
    return {e["metadata"]["labels"][LABEL] for kind in api.objects.values() for e in kind.values()}


def test_clean_removes_dead_runs_without_docker_and_leaves_live_ones_and_other_peoples(
    api, client, new_run, tmp_path
):
    dead, live = new_run(), new_run(live=True)
    begin(client, "theirs")
    done = egress("clean", "--json", env={"DOCKER_HOST": f"unix://{tmp_path}/none"})
    assert done.json()["dead_runs"] == [dead.name]
    assert leases(api) == {live.name, "theirs"}
    assert (dead.exists(), live.exists()) == (False, True)


@pytest.mark.docker
def test_dockers_cleanup_leaves_a_clusters_run_to_the_clusters(api, new_run):
    dead = new_run()
    assert egress("clean", "--backend", "docker").status == 0
    assert (dead.exists(), leases(api)) == (True, {dead.name})
    assert dead.name in egress("clean", "--json", env={"EGRESS_BACKEND": None}).json()["dead_runs"]
    assert leases(api) == set()


def test_a_killed_clients_cleaner_removes_its_run(api, client):
    lock = RunLock.new()
    with cleanup.clean_if_killed(lock, client, 60):
        begin(client, lock.path.name)
        lock.abandon()
        assert leases(api) == {lock.path.name}
        # Leaving the block closes the cleaner's input, as our death would.
    assert (lock.path.exists(), leases(api)) == (False, set())


def test_so_does_the_next_run(api, client, new_run):
    dead = new_run()
    cleanup.remove_dead_runs_in_passing(client)
    wait_for(lambda: not dead.exists())
    assert leases(api) == set()


def test_no_policy_is_deleted_while_a_node_may_still_run_a_pod(api, client, monkeypatch):
    monkeypatch.setattr(cleanup, "GONE_SECONDS", 0)
    begin(client, "lease")
    api.edit(
        "pods",
        "egress-lease-canary",
        lambda pod: pod["metadata"].update(deletionGracePeriodSeconds=1),
    )
    with pytest.raises(EgressError, match="its node has not confirmed"):
        cleanup.remove_objects(client, "lease")
    assert (len(api.objects["jobs"]), len(api.objects["networkpolicies"])) == (0, 3)


def test_a_run_on_another_cluster_is_told_of_until_that_must_have_removed_it(
    api, new_run, tmp_path
):
    dead = new_run()
    write_kubeconfig(tmp_path, f"http://127.0.0.1:{free_port()}")
    with pytest.raises(EgressError, match=f"now leads to .* The cluster at {api.url} removes"):
        cleanup.remove_dead_runs()
    note = json.loads((dead / CLUSTER_NOTE).read_text())
    (dead / CLUSTER_NOTE).write_text(json.dumps(note | {"gone_by": time.time()}))
    assert CliRunner().invoke(main, ["clean"]).output == "Cleaned up 1 dead run.\n"


def test_the_role_has_no_right_to_an_object_that_a_run_does_not_use(api, client):
    """The rig shows that they are enough, and uses the streams."""
    begin(client, "lease")._events("gateway")
    cleanup.remove_objects(client, "lease")
    given = {(e.verb, e.resource) for e in shipped_permissions() if "/" not in e.resource}
    assert {call[:2] for call in api.calls} == given
