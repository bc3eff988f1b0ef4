"""A named sandbox's log vouches for the log before it."""

import hashlib
import json
import shutil

import pytest

from egress.audit.reader import last_line
from tests.audit.runs import HOSTILE, Recording, egress


def after(before, **start):
    last = hashlib.sha256(last_line(before.folder.log)).hexdigest()
    run = Recording(start={"name": "shop", "previous": before.run, "previous_sha256": last} | start)
    run.seal()
    return run


def checked(*folders):
    result = egress("verify", "--json", *folders)
    verdict = json.loads(result.stdout.splitlines()[-1])
    assert verdict["status"] == "intact"
    assert verdict["ok"] == (verdict["previous"]["status"] != "broken")
    return result.exit_code, verdict["previous"]["cause"]


@pytest.fixture
def before():
    run = Recording(start={"name": "shop"})
    run.refused()
    run.log.tick()
    run.seal()
    return run


def test_a_link_that_holds_is_said(before):
    run = after(before)
    assert checked(run.run) == (0, "linked")
    assert f"It follows run {before.run}: its log is as it was" in egress("verify", run.run).stdout
    assert "previous" not in json.loads(egress("verify", "--json", before.run).stdout)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda log: b"".join(log.splitlines(True)[:-1]), "cut"),
        (lambda log: b"", "cut"),
        (lambda log: log.replace(b"attacker.test", b"harmless.test"), "altered"),
        (lambda log: log + log.splitlines(True)[1], "altered"),
    ],
)
def test_a_change_to_the_log_before_fails_in_every_view(before, change, cause):
    run, log = after(before), before.folder.log
    log.write_bytes(change(log.read_bytes()))
    assert checked(run.run) == (1, cause)
    assert "BROKEN LINK" in egress("verify", run.run).stdout
    assert "No: an earlier log has changed" in egress("report", run.run, "-o", "-").stdout


def test_a_whole_log_in_its_place_is_found_out(before):
    run, other = after(before), Recording().seal()
    shutil.copy(other.log, before.folder.log)
    assert checked(run.run) == (1, "replaced")


def test_a_run_that_was_cleaned_away_is_no_failure(before):
    run = after(before)
    shutil.rmtree(before.folder.path)
    assert checked(run.run) == (0, "absent")
    assert "was not checked" in egress("verify", run.run).stdout


def test_nor_is_one_whose_folder_was_given_to_another_run(tmp_path):
    before = Recording(at=tmp_path / "out")
    before.seal()
    run = after(before)
    shutil.rmtree(tmp_path / "out")
    Recording(at=tmp_path / "out").seal()
    assert checked(run.run) == (0, "absent")


def test_the_run_before_is_found_among_those_given(before, tmp_path):
    run = after(before)
    monday = shutil.move(before.folder.path, tmp_path / "monday")
    assert checked(run.run) == (0, "absent")
    assert checked(monday, run.run) == (0, "linked")


def test_a_killed_run_may_sign_off_late_but_not_gain_unsigned_lines():
    killed = Recording()
    killed.allowed()
    run = after(killed)
    assert checked(run.run) == (0, "linked")
    killed.allowed()
    assert checked(run.run) == (1, "extended")
    killed.seal()
    assert checked(run.run) == (0, "linked")


@pytest.mark.parametrize("previous", ["../runs", HOSTILE])
def test_what_is_no_id_is_neither_a_path_nor_printed(before, previous):
    run = after(before, previous=previous)
    assert checked(run.run) == (0, "absent")
    assert "follows run (no id)" in egress("verify", run.run).stdout
