"""`exec` and `attach` in a real terminal."""

import pytest

from egress.terminal.remote import DetachKeys
from tests.support.cli import EGRESS, egress
from tests.support.named import listed, removing_sandboxes
from tests.support.terminal import Terminal


@pytest.mark.parametrize(
    ("typed", "passed", "detaches"),
    [
        ([b"a\x10\x11b"], b"a", True),
        ([b"\x10", b"\x11"], b"", True),
        ([b"\x10", b"\x10", b"x"], b"\x10\x10x", False),
        ([b"\x10x\x11"], b"\x10x\x11", False),
        ([b"\x1b[112;5u", b"\x1b[112;5:3u", b"\x1b[113;5u"], b"", True),
        ([b"\x1b[27;5;112~", b"\x1b[27;5;113~"], b"", True),
        ([b"\x1b[112;5u", b"\x1b[A"], b"\x1b[112;5u\x1b[A", False),
    ],
)
def test_only_the_two_keys_together_detach_and_no_other_key_is_lost(typed, passed, detaches):
    keys = DetachKeys()
    assert (b"".join(map(keys.filter, typed)), keys.pressed) == (passed, detaches)


@pytest.mark.docker
def test_a_shell_is_left_and_joined_again_and_a_stop_does_not_wait_for_it(default_image):
    with removing_sandboxes():
        with Terminal([*EGRESS, "run", "-dit", "--name", "box", "bash"]) as start:
            start.wait_for("box runs in the background")
            assert start.wait() == 0
        with Terminal([*EGRESS, "attach", "box"], columns=91, rows=31) as first:
            first.wait_for("egress@sandbox")
            first.enter("kept=$((6 * 7)); sleep 1; stty size")
            first.wait_for("31 91")
            first.press("\x10\x11")
            assert first.wait() == 0
            assert "To return: egress attach box" in first.text
        with Terminal([*EGRESS, "exec", "box", "sh"], columns=77, rows=20) as beside:
            beside.wait_for("$")
            beside.enter("stty size; sleep 600")
            beside.wait_for("20 77")
            beside.press("\x03")
            beside.enter("exit 6")
            assert beside.wait() == 6
        with Terminal([*EGRESS, "attach", "box"]) as second:
            second.wait_for("egress@sandbox")
            second.enter("echo $kept")
            second.wait_for("42")
            assert egress("stop", "--time", "1h", "box").status == 0
            assert second.wait() == 129
        assert listed("box")["status"].startswith("exited 129")
