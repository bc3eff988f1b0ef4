"""What an engine is not assumed to be: ours alone, on our files, or with any runtime."""

import re
import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from egress.backends.docker import shared_folders
from egress.backends.docker.cleanup import remove_dead_runs
from egress.backends.docker.engine import DockerEngine, bind
from egress.backends.docker.gateway_containers import OwnContainers
from egress.backends.docker.images.catalog import Images
from egress.backends.docker.volumes import create_volume, remove_volume
from egress.errors import EgressError
from egress.in_container.identify import identify
from egress.policy.model import Mount
from egress.sandbox.run_lock import HOLDER_LABEL, LABEL, RunLock
from tests.backends.docker.support import inspect, remains, running
from tests.support.cli import egress, read_records


@pytest.fixture
def own():
    engine, run_lock = DockerEngine(), RunLock.new()
    yield OwnContainers(engine, run_lock, Images(engine).gateway())
    run_lock.end()
    engine.close()


@pytest.mark.docker
def test_a_run_whose_lock_is_not_here_is_dead_only_if_it_is_ours_and_has_no_gateway(own):
    engine, start = own.engine, f"egress-{own.run_lock.path.name}"
    clone = RunLock.new()
    gateway = engine.create(
        None,
        image=own.image,
        Cmd=["sleep", "300"],
        Labels=clone.labels("gateway"),
        host={"NetworkMode": "none"},
    )
    absent = clone.labels("clients") | {LABEL: f"/absent/{start}"}
    volumes = {
        f"{start}-ours": absent,
        f"{start}-anothers": absent | {LABEL: f"/absent/{start}-2", HOLDER_LABEL: "another"},
        f"{start}-clones": clone.labels("clients"),
    }
    try:
        engine.api.start(gateway)
        for name, labels in volumes.items():
            create_volume(engine, name, labels)
        clone.end()
        remove_dead_runs(engine)
        assert [bool(engine.volume(name)) for name in volumes] == [False, True, True]
        assert engine.api.inspect_container(gateway)["State"]["Running"]
    finally:
        engine.remove(gateway)
        for name in volumes:
            remove_volume(engine, name)


@pytest.mark.docker
def test_only_the_very_folder_is_taken_for_shared(own, tmp_path, monkeypatch):
    (ours := tmp_path / "ours").mkdir()
    (ours / "file").touch()
    shutil.copytree(ours, tmp_path / "replica")
    mounts = [Mount(str(ours), "/data")]
    for instead, words in (("replica", "has something else at"), ("absent", "cannot see it")):
        with monkeypatch.context() as patch:
            patch.setattr(shared_folders, "bind", lambda _, at, x=instead: bind(tmp_path / x, at))
            with pytest.raises(EgressError, match=f"cannot mount .* {words}"):
                shared_folders.check_visible(own, mounts)
            assert not shared_folders.is_shared(own, ours)
    shared_folders.check_visible(own, mounts)
    assert shared_folders.is_shared(own, ours)


@pytest.mark.parametrize(
    ("rootless", "owner", "writable", "refused"),
    [
        (True, 0, True, False),
        (True, 65534, True, True),
        (False, 0, True, True),
        (False, 65534, False, False),
    ],
)
def test_with_other_user_ids_only_the_engines_own_user_may_mount_writable(
    tmp_path, monkeypatch, rootless, owner, writable, refused
):
    about = SimpleNamespace(id="e", address="there", remaps_users=True, is_rootless=rootless)
    own = OwnContainers(SimpleNamespace(about=about, seems_local=False), None, "")
    seen = identify(tmp_path)._replace(owner=owner)
    monkeypatch.setattr(shared_folders, "_look", lambda *_: [seen])
    with pytest.raises(EgressError, match="other user ids") if refused else nullcontext():
        shared_folders.check_visible(own, [Mount(str(tmp_path), "/data", writable)])


@pytest.mark.docker
def test_a_runtime_is_used_and_recorded_and_an_unknown_one_is_refused(tmp_path):
    refused = egress("run", "--runtime", "absent", "--", "true")
    assert refused.status == 125
    assert re.search("has no runtime 'absent'. It has .*runc", refused.stderr)
    other = "io.containerd.runc.v2"
    with running(tmp_path / "run", "echo up; read x", "--runtime", other) as run:
        assert inspect(run.run_id, "workload")["HostConfig"]["Runtime"] == other
        assert inspect(run.run_id, "gateway")["HostConfig"]["Runtime"] != other
    assert read_records(run.folder, "start")[0]["runtime"] == other
    assert remains() == []
