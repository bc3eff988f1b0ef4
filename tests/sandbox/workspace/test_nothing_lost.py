"""A kill or a full disk at any step leaves the user's folder whole, and the changes to be had."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.cli import execute

SEED = os.environ.get("EGRESS_TEST_SEED", "1")


def steps_tried(tmp_path, phase, fault):
    (scratch := tmp_path / "scratch").mkdir()
    program = [sys.executable, "-m", "tests.sandbox.workspace.faults", phase, fault, SEED, tmp_path]
    done = execute(
        ["unshare", "--map-root-user", "--mount", *program],
        cwd=Path(__file__).parents[3],
        env={"TMPDIR": scratch},
    )
    assert done.status == 0, done.stderr
    return int(done.stdout)


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize("phase", ["copying", "collecting", "applying"])
def test_nothing_is_lost_at_any_step(tmp_path, phase, fault):
    assert steps_tried(tmp_path, phase, fault) > 50


def test_collecting_needs_no_room_for_a_second_copy_of_the_output(tmp_path):
    assert steps_tried(tmp_path, "output_larger_than_the_room", "none") == 1
