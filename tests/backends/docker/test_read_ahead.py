"""A slow reader gets all of a command's output, and still holds the command back."""

import subprocess
import time
from contextlib import ExitStack

import pytest

from tests.support.cli import EGRESS, egress
from tests.support.named import removing_sandboxes
from tests.support.waiting import wait_for

pytestmark = pytest.mark.docker

ENGINES_PATIENCE = 2
FILL_AND_EXIT = """
import os, select, sys
os.set_blocking(1, False)
written = 0
while select.select([], [1], [], 2)[1] and written < 2**25:
    written += os.write(1, bytes(4096))
with open(sys.argv[1], "w") as note:
    print(written, file=note)
"""


def test_the_end_of_the_output_waits_for_a_reader_that_has_stalled(default_image, tmp_path):
    (out := tmp_path / "out").mkdir()
    mount = ("--mount", f"{out}:/out:rw")
    ways = {
        "unnamed": ("run", *mount),
        "named": ("run", "--name", "named", *mount),
        "exec": ("exec", "box"),
    }
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with removing_sandboxes(), ExitStack() as stack:
        assert egress("run", "--name", "box", "--detach", *mount).status == 0
        started = {}
        for way, words in ways.items():
            command = [*EGRESS, *words, "--", "python3", "-c", FILL_AND_EXIT, f"/out/{way}"]
            started[way] = stack.enter_context(subprocess.Popen(command, **pipes))
        for way in ways:
            wait_for((out / way).exists, f"the end of {way}")
        time.sleep(2 * ENGINES_PATIENCE)
        got = {way: (len(each.stdout.read()), each.wait(60)) for way, each in started.items()}
    assert got == {way: (int((out / way).read_text()), 0) for way in ways}
    assert max(size for size, _ in got.values()) < 2**25
