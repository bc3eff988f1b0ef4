"""A kill or a full disk at any step leaves the user's folder whole, and the changes to be had."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import EGRESS, execute
from tests.support.waiting import wait_for

SEED = os.environ.get("EGRESS_TEST_SEED", "1")


def steps_tried(tmp_path, phase, fault):
    (scratch := tmp_path / "scratch").mkdir()
    program = [sys.executable, "-m", "tests.workspace.faults", phase, fault, SEED, tmp_path]
    done = execute(
        ["unshare", "--map-root-user", "--mount", *program],
        cwd=Path(__file__).parents[2],
        env={"TMPDIR": scratch},
    )
    assert done.status == 0, done.stderr
    return int(done.stdout)


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize("phase", ["copying", "collecting", "applying"])
def test_nothing_is_lost_at_any_step(tmp_path, phase, fault):
    assert steps_tried(tmp_path, phase, fault) > 50


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize("phase", ["named_copying", "named_applying", "named_syncing"])
def test_nor_at_any_step_in_a_named_sandbox(tmp_path, phase, fault):
    assert steps_tried(tmp_path, phase, fault) > 50


@pytest.mark.parametrize("fault", ["kill", "full"])
def test_nor_at_any_step_of_undoing_a_killed_apply(tmp_path, fault):
    assert steps_tried(tmp_path, "undoing", fault) > 15


def test_collecting_needs_no_room_for_a_second_copy_of_the_output(tmp_path):
    assert steps_tried(tmp_path, "output_larger_than_the_room", "none") == 1


COPY_AND_DIE = """
import os, pathlib, sys
from egress.audit.folder import RunFolder
from egress.sandbox.run_lock import RunLock
from egress.sandbox.run_folders import copying_in

with copying_in(RunLock.new(), RunFolder(pathlib.Path(sys.argv[1]))):
    os.makedirs(sys.argv[1] + "/workspace/copy/half")
    if sys.argv[2] == "during":
        os.kill(os.getpid(), 9)
os.kill(os.getpid(), 9)
"""


def test_a_kill_removes_half_a_copy_unasked_but_never_a_whole_one(space):
    for when in ("after", "during"):
        assert execute([sys.executable, "-c", COPY_AND_DIE, space.top / when, when]).status == -9
    wait_for(lambda: not (space.top / "during/workspace").exists())
    assert (space.top / "after/workspace/copy/half").exists()


def test_apply_finishes_when_its_reader_has_left(space):
    space.run("touch file{1..100}")
    read, write = os.pipe()
    os.close(read)
    command = [*EGRESS, "apply", "--yes", space.folder.path]
    with os.fdopen(write) as pipe:
        assert subprocess.run(command, stdout=pipe, stderr=pipe, check=False).returncode == 0
    assert space.tree() == space.left
