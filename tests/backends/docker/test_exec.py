"""`egress exec`, and the other calls on a live run's socket. One sandbox serves them all."""

import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from egress.sandbox.commands import Command, FileError
from egress.sandbox.run_client import RunClient
from tests.backends.docker.support import container, inspect
from tests.support.cli import EGRESS, egress
from tests.support.docker import docker
from tests.support.named import detached, removing_sandboxes
from tests.support.waiting import wait_for

pytestmark = pytest.mark.docker


@pytest.fixture(scope="module")
def started(default_image, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", state := str(tmp_path_factory.mktemp("state")))
        with removing_sandboxes():
            yield state, detached("box", "--env", "KEPT=yes")


@pytest.fixture(autouse=True)
def box(started, _own_folders, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", started[0])
    return started[1]


def is_running(word):
    return word in egress("exec", "box", "sh", "-c", "cat /proc/[0-9]*/cmdline").stdout


def test_streams_and_status_are_the_commands_own_and_it_is_on_the_record(box):
    done = egress("exec", "box", "--", "sh", "-c", "cat; echo $KEPT >&2; exit 3", input="in\n")
    assert (done.status, done.stdout, done.stderr) == (3, "in\n", "yes\n")
    record = box.records("exec")[-1]
    assert (record["command"][0], record["user"] != "root") == ("sh", True)
    assert box.records("exit", id=record["id"])[0]["status"] == 3


@pytest.mark.parametrize("start", [["exec", "-t", "box"], ["run", "-t", "--timeout", "60s"]])
@pytest.mark.parametrize("typed", ["", "a\n", "a\nbc"])
def test_a_terminal_whose_input_is_a_pipe_sees_its_end_and_keeps_its_output(start, typed):
    done = egress(*start, "sh", "-c", "n=$(wc -c); sleep 0.3; echo got $n", input=typed)
    assert (done.status, done.stdout.endswith(f"got {len(typed)}\r\n")) == (0, True)


def test_large_binary_streams_pass_unchanged():
    data = os.urandom(30 * 2**20) + b"\x10\x11"
    done = subprocess.run([*EGRESS, "exec", "box", "cat"], input=data, capture_output=True)
    assert (done.returncode, done.stdout == data) == (0, True)


@pytest.mark.parametrize(
    "words",
    [
        ["-w", "/tmp", "-e", "A=1", "box", "sh", "-c"],
        ["-iT", "--workdir=/tmp", "box", "--env", "A=1", "--", "sh", "-c"],
    ],
)
def test_flags_stand_on_either_side_of_the_name_and_the_rest_is_the_commands(words):
    done = egress("exec", *words, 'echo $PWD $A "$@"', "sh", "-u", "--", "box")
    assert done.stdout == "/tmp 1 -u -- box\n"


@pytest.mark.parametrize(
    ("words", "status", "why"),
    [
        (["box", "no-such-command"], 127, "cannot run"),
        (["box", "/etc/passwd"], 126, "cannot run"),
        (["-w", "/nowhere", "box", "true"], 126, "/nowhere"),
        (["-u", "root", "box", "no-such-command"], 127, "cannot run"),
        (["-u", "root", "box", "/etc/passwd"], 126, "cannot run"),
        (["-u", "root", "-w", "/nowhere", "box", "true"], 126, "/nowhere"),
        (["-u", "nobody-here", "box", "true"], 125, "no user 'nobody-here'"),
        (["-u", "61001", "box", "true"], 125, "the tripwire's"),
        (["box", "echo", b"\xff"], 125, "not UTF-8"),
        (["other", "true"], 125, "egress ps --all"),
        (["box"], 125, "a command"),
        ([], 125, "a command"),
    ],
)
def test_a_failure_is_explained_on_standard_error(words, status, why):
    done = egress("exec", *map(os.fsdecode, words))
    assert (done.status, done.stdout) == (status, "")
    assert why in done.stderr
    assert "Traceback" not in done.stderr


def test_root_may_install_but_cannot_touch_the_network_and_the_workload_gains_nothing(box):
    status = "grep -E '^Cap(Eff|Prm|Bnd)' /proc/self/status | cut -f2"
    root = egress("exec", "-u", "root", "box", "sh", "-c", f"touch /usr/x; echo $HOME; {status}")
    assert root.stdout.split() == ["/root", *["00000000000000cb"] * 3]
    assert box.records("exec")[-1]["user"] == "root"
    plain = egress("exec", "box", "sh", "-c", f"{status}; rm -f /usr/x")
    assert (plain.stdout.split(), plain.status) == (["0" * 16] * 3, 1)


def test_root_has_the_workloads_variables_network_and_limits_and_no_way_into_our_files(box):
    def both(script):
        return [egress("exec", *u, "box", "sh", "-c", script).stdout for u in ([], ["-u", "root"])]

    varying = "HOME|USER|LOGNAME|EGRESS_COMMAND"
    theirs, roots = both(f"env | grep -vE '^({varying})=' | sort; readlink /proc/self/ns/net")
    assert theirs == roots
    assert "KEPT=yes" in roots
    assert both("yes | head -1; grep SigIgn /proc/self/status") == [f"y\nSigIgn:\t{'0' * 16}\n"] * 2
    assert both("ls -d /proc/[0-9]*/root/opt/egress /../opt/egress; echo none") == ["none\n"] * 2
    limits = [inspect(box.stdout.strip(), role)["HostConfig"] for role in ("workload", "root")]
    for key in ("Memory", "NanoCpus", "PidsLimit", "SecurityOpt"):
        assert limits[0][key] == limits[1][key]


def test_roots_commands_are_paused_too_and_start_again_if_their_container_dies(box):
    client = RunClient.find("box")
    late = client.run(Command(words=("sleep", "7777"), user="root", timeout=0.01))
    assert (late.timed_out, is_running("7777")) == (True, False)
    with client.paused():
        assert inspect(box.stdout.strip(), "root")["State"]["Paused"]
    docker("kill", container(box.stdout.strip(), "root"))
    with client.paused():
        assert inspect(box.stdout.strip(), "workload")["State"]["Paused"]
    assert egress("exec", "-u", "root", "box", "id", "-u").stdout == "0\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_command_ends_with_its_caller_even_while_its_input_is_unread(box, number):
    command = [*EGRESS, "exec", "box", "sh", "-c", f"echo up; sleep 60{number}0"]
    with (
        open("/dev/zero") as endless,  # noqa: PTH123
        subprocess.Popen(command, stdin=endless, stdout=subprocess.PIPE) as caller,
    ):
        assert caller.stdout.readline() == b"up\n"
        record = box.records("exec")[-1]
        caller.send_signal(number)
    assert "killed" in wait_for(lambda: box.records("exit", id=record["id"]))[0]["error"]
    assert not is_running(f"60{number}0")


def test_a_detached_command_goes_on_and_its_end_is_recorded(box):
    script = "until [ -e /tmp/go ]; do echo waiting; sleep 0.1; done; exit 5"
    assert egress("exec", "-d", "box", "sh", "-c", script).status == 0
    record = box.records("exec")[-1]
    assert is_running("/tmp/go")
    egress("exec", "box", "touch", "/tmp/go")
    assert wait_for(lambda: box.records("exit", id=record["id"]))[0]["status"] == 5


def test_many_commands_at_once_keep_their_own_output():
    client = RunClient.find("box")
    with ThreadPoolExecutor(16) as pool:
        results = pool.map(lambda n: client.run(Command(words=("echo", str(n)))), range(16))
    assert [result.text for result in results] == [f"{n}\n" for n in range(16)]


def test_files_and_their_errors_reach_another_process():
    client, data = RunClient.find("box"), os.urandom(3 * 2**20)
    client.write("/tmp/a/b", data, None)
    assert client.read("/tmp/a/b", 2**30) == data
    with pytest.raises(FileError) as denied:
        client.write("/usr/bin/curl", b"", None)
    assert denied.value.errno == errno.EACCES


def test_a_pause_ends_when_its_caller_dies(box):
    program = """if 1:
        from egress.sandbox.run_client import RunClient
        with RunClient.find("box").paused():
            input("paused\\n")"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as caller:
        assert caller.stdout.readline() == b"paused\n"
        assert inspect(box.stdout.strip(), "workload")["State"]["Paused"]
        waiting = subprocess.Popen([*EGRESS, "exec", "box", "true"], stdin=subprocess.DEVNULL)
        caller.kill()
    assert waiting.wait(60) == 0
