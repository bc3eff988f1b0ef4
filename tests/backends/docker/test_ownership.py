"""Lending a user's files changes nothing that could not be changed back."""

import os
import time
from pathlib import Path

import pytest

from egress.backends.docker import ownership
from egress.in_container.owner import UNCHANGED, hand_over
from egress.sandbox.run_lock import RunLock


@pytest.fixture
def changed(monkeypatch):
    """Only root can give a file away, so this notes which would be."""
    names = set()
    monkeypatch.setattr(os, "chown", lambda name, *_, **__: names.add(Path(name).name))
    return names


def test_what_would_not_come_back_as_it_was_is_not_lent(tmp_path, changed, monkeypatch):
    (lent := tmp_path / "lent").mkdir()
    for name in ("plain", "set-id", "capable", "../outside"):
        (lent / name).touch()
    (lent / "set-id").chmod(0o4755)
    (lent / "second name").hardlink_to(tmp_path / "outside")
    os.mkfifo(lent / "pipe")
    monkeypatch.setattr(
        os, "listxattr", lambda path, **_: ["security.capability"] * path.endswith("capable")
    )
    hand_over(str(lent), os.getuid(), 61000, UNCHANGED)
    assert changed == {"lent", "plain"}


def test_what_the_borrower_owned_before_the_run_stays_its_own(tmp_path, changed):
    (tmp_path / "file").touch()
    hand_over(str(tmp_path), os.getuid(), 1, 1, since=int(time.time()) + 60)
    assert not changed
    hand_over(str(tmp_path), os.getuid(), 1, 1, since=int(time.time()) - 60)
    assert "file" in changed


def test_a_loan_is_not_taken_back_through_a_link_that_the_workload_made(tmp_path, monkeypatch):
    taken, lease = [], RunLock.new()
    monkeypatch.setattr(ownership, "_change", lambda _, __, path, *rest: taken.append(path))
    for folder in ("mount/way/inner", "elsewhere/inner"):
        (tmp_path / folder).mkdir(parents=True)
    paths = [str(tmp_path / "mount"), str(tmp_path / "mount/way/inner")]
    ownership.lend(None, lease, [ownership.Loan(path, 0, lent=False) for path in paths])
    (tmp_path / "mount/way").rename(tmp_path / "mount/moved")
    (tmp_path / "mount/way").symlink_to(tmp_path / "elsewhere")
    ownership.restore(None, lease)
    lease.end()
    assert taken == paths[:1]
