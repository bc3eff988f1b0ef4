"""The disk limit is never left unwatched."""

import threading
import uuid

import pytest

from egress import EgressError
from egress.backends.docker import disk
from tests.support.cli import egress
from tests.support.docker import docker


class Unmeasured:
    def of(self, names):
        return {}


def watch(tmp_path, failures):
    """Looks fail as often as given; then the folder grows past the limit."""
    left, excess = iter(range(failures)), []

    def containers():
        if next(left, None) is not None:
            raise EgressError("Docker could not list the services")
        (tmp_path / "large").write_bytes(b"x" * 10**5)
        return []

    watching = disk.DiskWatch(
        None,
        Unmeasured(),
        containers=containers,
        folders={str(tmp_path): 0},
        volumes={},
        limit=10**4,
    )
    watching.watch(threading.Event(), excess.append)
    return excess


def test_a_failed_look_is_tried_again_but_not_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "SHORTEST_PAUSE", 0)
    with pytest.raises(EgressError, match="could not list"):
        watch(tmp_path, disk.FAILED_LOOKS)
    (used,) = watch(tmp_path, disk.FAILED_LOOKS - 1)
    assert used > 10**4


@pytest.mark.docker
@pytest.mark.parametrize(("size", "status"), [(10**6, 0), (8 * 10**6, 123)])
def test_a_volume_that_the_image_declares_counts(default_image, uplink, size, status):
    image = f"test-volume-{uuid.uuid4().hex[:12]}"
    source = docker("create", "--pull=never", default_image)
    docker("commit", "--change", "VOLUME /var/tmp", source, image)
    docker("rm", source)
    script = f"head -c {size} /dev/urandom > /var/tmp/large && sleep {600 if status else 3}"
    flags = ["--disk", "5MB", "--image", image, "--uplink", uplink]
    try:
        run = egress("run", *flags, "--", "sh", "-c", script)
    finally:
        docker("rmi", image)
    assert run.status == status, run.stderr
    assert ("past its disk limit of 5 MB" in run.stderr) == bool(status)
