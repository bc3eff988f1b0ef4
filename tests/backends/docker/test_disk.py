"""The disk limit is never left unwatched."""

import threading
import time
import uuid

import pytest

from egress import EgressError
from egress.backends.docker import limits
from egress.sandbox import limit_watch
from tests.support.cli import egress
from tests.support.docker import docker


def watch(tmp_path, monkeypatch, failures):
    """Looks fail as often as given; then the folder grows past the limit. Gives the ending."""
    left, endings, killed = iter(range(failures)), [], threading.Event()

    def containers(_):
        if next(left, None) is not None:
            raise EgressError("Docker could not list the services")
        (tmp_path / "large").write_bytes(b"x" * 10**5)
        return []

    def decide(outcome, message):
        endings.append(f"{outcome}: {message}")
        return True

    monkeypatch.setattr(limits.Containers, "all", containers)
    watched = limits.Watched(
        **dict.fromkeys(("label", "tripwire", "helper", "own_image", "usage_labels")),
        folders={str(tmp_path): 0},
        volumes={},
        disk=10**4,
        timeout=3600,
        deadline=time.monotonic() + 3600,
    )
    limits.LimitWatch(None, watched, killed, decide, killed.set).start()
    assert killed.wait(60)
    return endings


def test_a_failed_look_is_tried_again_but_not_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(limit_watch, "SHORTEST_PAUSE", 0)
    (ending,) = watch(tmp_path, monkeypatch, limit_watch.FAILED_LOOKS)
    assert ending.startswith("failed: ")
    assert "could not list" in ending
    (ending,) = watch(tmp_path, monkeypatch, limit_watch.FAILED_LOOKS - 1)
    assert ending.startswith("stopped: ")
    assert "past its disk limit of 10 KB" in ending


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
