"""A named sandbox's life: its starts, its stops, and what holds while it is detached."""

import hashlib
import os
import secrets
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from egress.sandbox.named import NamedSandbox
from tests.backends.docker.support import container, inspect, remains, running
from tests.support.cli import EGRESS, egress, read_records, write_policy
from tests.support.docker import docker
from tests.support.named import detached, kill_holder, listed, removing_sandboxes
from tests.support.waiting import wait_for

pytestmark = pytest.mark.docker


@pytest.fixture(autouse=True)
def _removed(default_image):
    with removing_sandboxes():
        yield


@pytest.fixture
def online(tmp_path, ca, portal, origin):
    """The flags for a policy, on the portal's network."""
    portal.serve(origin)
    return lambda policy: [
        *("--policy", write_policy(tmp_path, policy, ca, portal.address)),
        *("--uplink", portal.network),
    ]


def sh(script, name="box"):
    return egress("exec", name, "--", "sh", "-c", script)


def await_end(name="box"):
    wait_for(lambda: not NamedSandbox(name).is_running(), "the sandbox's end")
    return read_records(NamedSandbox(name).last_run.path, "end")[0]


def test_each_start_has_the_same_policy_and_dummy_and_a_new_ca_and_linked_log(online, origin):
    env = {"TOKEN": (real := secrets.token_hex(20))}
    flags = online({"allow": ["api.test"], "credentials": {"TOKEN": {"hosts": ["api.test"]}}})
    call = 'echo $TOKEN; curl -sS -H "X-Api-Key: $TOKEN" https://api.test/; curl -s attacker.test'
    first = detached("box", *flags, env=env)
    dummy = sh(call).stdout.split()[0]
    assert egress("stop", "box").stdout == "box\n"
    assert remains() == []
    second = detached("box", env=env, cwd="/")
    assert sh(call).stdout.split()[0] == dummy != real
    kill_holder("box")
    third = egress("run", "--name", "box", "--", "sh", "-c", call, env=env)
    third.folder = NamedSandbox("box").last_run.path
    assert third.stdout.split()[0] == dummy

    assert [request.header("x-api-key") for request in origin.requests] == [real] * 3
    runs = (first, second, third)
    assert len({(run.folder / "ca.pem").read_text() for run in runs}) == 3
    starts = [run.records("start")[0] for run in runs]
    assert [start["name"] for start in starts] == ["box"] * 3
    assert [start.get("previous") for start in starts] == [
        None,
        first.stdout.strip(),
        starts[1]["run"],
    ]
    for before, start in zip(runs, starts[1:], strict=False):
        last = (before.folder / "audit.jsonl").read_bytes().splitlines()[-1]
        assert start["previous_sha256"] == hashlib.sha256(last).hexdigest()
    assert egress("verify", first.folder).status == 0
    assert "ended it with `egress stop`" in first.records("end")[0]["message"]
    kept = [path for path in NamedSandbox("box").path.iterdir() if path.is_file()]
    assert not any(real in path.read_text() for path in kept)


def test_of_two_starts_under_one_name_one_runs_and_the_other_says_so():
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda _: egress("run", "--name", "box", "-d"), range(3)))
    assert sorted(run.status for run in runs) == [0, 125, 125]
    assert sum("box is already running" in run.stderr for run in runs) == 2
    assert len(egress("runs", "--json").json()) == 1
    assert sh("echo alive").stdout == "alive\n"


def test_a_first_start_that_fails_leaves_the_name_free():
    failed = egress("run", "--name", "box", "--detach", "--image", "no-such-image")
    assert (failed.status, failed.stdout) == (125, "")
    assert "no-such-image" in failed.stderr
    assert egress("ps", "--all", "--json").json() == []
    missing = egress("run", "--name", "box", "--detach", "--", "no-such-command")
    assert missing.status == 127
    assert listed("box")["state"] == "stopped"


@pytest.mark.parametrize("victim", ["holder", "gateway"])
def test_a_detached_sandbox_fails_closed(online, origin, victim):
    loop = "while :; do curl -s https://api.test/; sleep 0.1; done"
    run = detached("box", *online({"allow": ["api.test"]}), "--", "sh", "-c", loop).stdout.strip()
    wait_for(lambda: origin.requests, "a request")
    if victim == "holder":
        kill_holder("box")
        wait_for(lambda: not inspect(run, "workload")["State"]["Running"], "the workload's death")
        wait_for(lambda: not inspect(run, "gateway")["State"]["Running"], "the gateway's end")
    else:
        docker("kill", container(run, "gateway"))
        wait_for(lambda: not NamedSandbox("box").is_running(), "the holder's end")
    origin.forget()
    late = sh("curl -s https://api.test/")
    assert (late.status, origin.requests) == (125, [])
    assert "egress run --name box" in late.stderr
    assert listed("box")["status"].startswith("killed")


def test_a_detached_sandbox_refreshes_its_credentials(online, origin, tmp_path):
    (source := tmp_path / "token").write_text(first := secrets.token_hex(16))
    entry = {"from": f"command:cat {source}", "ttl": "1s", "hosts": ["api.test"]}
    detached("box", *online({"allow": ["api.test"], "credentials": {"SHORT": entry}}))

    def sent():
        assert sh('curl -sSf -H "X-Api-Key: $SHORT" https://api.test/').status == 0
        return origin.requests[-1].header("x-api-key")

    assert sent() == first
    (tmp_path / "next").write_text(second := secrets.token_hex(16))
    (tmp_path / "next").replace(source)
    wait_for(lambda: sent() == second, "the new token")


def test_a_detached_sandbox_keeps_its_limits_and_what_it_had_to_say():
    run = detached("box", "--timeout", "2s", "--", "sh", "-c", "echo last words; exec sleep 600")
    assert await_end()["outcome"] == "timeout"
    assert (run.folder / "output.txt").read_text() == "last words\n"
    wait_for(lambda: "time limit of 2s" in (run.folder / "notices.txt").read_text(), "the notice")
    detached("box", "--timeout", "1h", "--disk", "5MB")
    egress("exec", "--detach", "box", "sh", "-c", "head -c 20000000 /dev/zero > /tmp/big")
    assert "disk limit" in await_end()["message"]


def test_stop_asks_first_and_then_kills(tmp_path):
    polite = "trap 'exit 7' TERM; touch /tmp/up; while :; do sleep 0.1; done"
    for script, status in ((polite, 7), ("trap '' TERM; touch /tmp/up; sleep 600", 137)):
        run = detached(name := f"box-{status}", "--", "sh", "-c", script)
        assert sh("until [ -e /tmp/up ]; do sleep 0.1; done", name).status == 0
        assert egress("stop", "--time", "60" if status == 7 else "1", name).status == 0
        assert run.records("end")[0]["status"] == status
    again = egress("stop", "box-7", "nobody", "box-137")
    assert (again.status, again.stdout) == (2, "box-7\nbox-137\n")
    assert "no sandbox has the name 'nobody'" in again.stderr


def test_every_command_gets_the_time_of_a_stop_which_a_second_stop_can_cut_short():
    run = detached("box", "--", "sleep", "600")
    script = "trap 'sleep 3; echo saved' TERM; echo up; while :; do sleep 0.1; done"
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*EGRESS, "exec", "box", "sh", "-c", script], **pipes) as server:
        assert server.stdout.readline() == "up\n"
        with subprocess.Popen([*EGRESS, "stop", "--time", "1h", "box"], **pipes) as patient:
            said = server.stdout.readline()
            assert egress("stop", "--time", "0", "box").status == 0
            assert (said, patient.wait(60)) == ("saved\n", 0)
    assert run.records("end")[0]["status"] == 143


def test_a_detached_sandbox_holds_no_pipe_of_its_callers():
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb", buffering=0) as pipe:
        subprocess.run([*EGRESS, "run", "--name", "box", "-d"], pass_fds=[writer], check=True)
        os.close(writer)
        os.set_blocking(reader, False)
        assert pipe.read() == b""
    assert sh("echo alive").stdout == "alive\n"


def test_ps_and_rm_have_dockers_habits():
    run = detached("box", "--", "sleep", "600")
    assert egress("ps").stdout.splitlines()[1].split()[:3] == ["box", run.stdout.strip(), "running"]
    refused = egress("rm", "box")
    assert refused.status == 2
    assert "egress stop box" in refused.stderr
    egress("stop", run.stdout[:6])
    assert egress("ps", "--quiet").stdout == ""
    assert listed("box")["status"].startswith("exited 143, ")
    assert egress("rm", "box").stdout == "box\n"
    assert egress("ps", "--all", "--quiet").stdout == ""
    assert egress("verify", run.folder).status == 0
    assert "previous" not in detached("box").records("start")[0]


def test_a_run_with_no_name_is_reached_by_its_id_and_leaves_nothing(tmp_path):
    with running(tmp_path / "run", "echo up; echo here > /tmp/f; sleep 600") as process:
        assert egress("ps", "--quiet").stdout == f"{process.run_id}\n"
        assert sh("cat /tmp/f", process.run_id).stdout == "here\n"
        os.kill(process.pid, signal.SIGSTOP)
        try:
            assert egress("ps", "--json").json()[0]["state"] == "suspended"
        finally:
            os.kill(process.pid, signal.SIGCONT)
        assert egress("stop", process.run_id).status == 0
        assert process.wait(60) == 143
    assert remains() == []
    assert egress("ps", "--all", "--quiet").stdout == ""


def test_attach_shares_the_commands_streams_and_gives_its_status():
    detached(
        "box", "--", "sh", "-c", 'while read x; do [ $x = end ] && exit 9; echo "got $x"; done'
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*EGRESS, "attach", "box"], **pipes) as first:
        print("one", file=first.stdin, flush=True)
        assert first.stdout.readline() == "got one\n"
        first.kill()
    second = egress("attach", "box", input="two\nend\n")
    assert (second.status, second.stdout) == (9, "got two\n")
    assert await_end()["status"] == 9


def test_its_command_has_the_streams_signals_and_user_of_any_run(tmp_path):
    script = "trap 'id -u; grep CapEff /proc/self/status; exit 4' USR1; echo up; read x; echo $x"
    with running(tmp_path / "run", f"{script}; sleep 600 & wait", "--name", "box") as process:
        print("typed", file=process.stdin, flush=True)
        assert process.stdout.readline() == "typed\n"
        assert egress("exec", "-d", "box", "sleep", "600").status == 0
        process.send_signal(signal.SIGUSR1)
        user, _, capabilities = process.stdout.read().split()
        assert (process.wait(60), user != "0", capabilities) == (4, True, "0" * 16)
    assert egress("run", "--name", "box", "cat", input="piped").stdout == "piped"


def test_running_out_of_memory_is_said():
    run = egress("run", "--name", "box", "--memory", "50MB", "python3", "-c", "b'x' * 10**9")
    assert run.status == 137
    assert "ran out of memory" in run.stderr
