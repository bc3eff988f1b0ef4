"""Handing a user's files over changes nothing that could not be changed back."""

import os
import time
from pathlib import Path

import pytest

from egress.backends.docker import ownership
from egress.in_container.owner import UNCHANGED, change_owner
from egress.sandbox.run_lock import RunLock


@pytest.fixture
def changed(monkeypatch):
    """Only root can give a file away, so this notes which would be."""
    names = set()
    monkeypatch.setattr(os, "chown", lambda name, *_, **__: names.add(Path(name).name))
    return names


def test_what_would_not_come_back_as_it_was_is_not_handed_over(tmp_path, changed, monkeypatch):
    (given := tmp_path / "given").mkdir()
    for name in ("plain", "set-id", "capable", "../outside"):
        (given / name).touch()
    (given / "set-id").chmod(0o4755)
    (given / "second name").hardlink_to(tmp_path / "outside")
    os.mkfifo(given / "pipe")
    monkeypatch.setattr(
        os, "listxattr", lambda path, **_: ["security.capability"] * path.endswith("capable")
    )
    change_owner(str(given), os.getuid(), 61000, UNCHANGED)
    assert changed == {"given", "plain"}


def test_what_the_workloads_user_owned_before_the_run_stays_its_own(tmp_path, changed):
    (tmp_path / "file").touch()
    change_owner(str(tmp_path), os.getuid(), 1, 1, since=int(time.time()) + 60)
    assert not changed
    change_owner(str(tmp_path), os.getuid(), 1, 1, since=int(time.time()) - 60)
    assert "file" in changed


def test_ownership_is_not_restored_through_a_link_that_the_workload_made(tmp_path, monkeypatch):
    taken, run_lock = [], RunLock.new()
    monkeypatch.setattr(ownership, "_change", lambda _, __, path, *rest: taken.append(path))
    for folder in ("mount/way/inner", "elsewhere/inner"):
        (tmp_path / folder).mkdir(parents=True)
    paths = [str(tmp_path / "mount"), str(tmp_path / "mount/way/inner")]
    ownership.hand_over(
        None, run_lock, [ownership.Handover(path, 0, chown=False) for path in paths]
    )
    (tmp_path / "mount/way").rename(tmp_path / "mount/moved")
    (tmp_path / "mount/way").symlink_to(tmp_path / "elsewhere")
    ownership.restore(None, run_lock)
    run_lock.end()
    assert taken == paths[:1]
