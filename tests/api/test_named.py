"""Named sandboxes in the API, and sandboxes that another process holds."""

import asyncio
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import yaml

from egress import (
    AsyncSandbox,
    EgressError,
    FileError,
    NotRunning,
    Sandbox,
    SandboxEnded,
    UnknownUser,
)
from egress.launch.whereabouts import user_name
from egress.sandbox.named import NamedSandbox
from tests.backends.docker.support import remains
from tests.support.cli import egress, write_policy
from tests.support.named import detached, kill_holder, removing_sandboxes
from tests.support.waiting import free_port, wait_for


@pytest.fixture
def removed():
    with removing_sandboxes():
        yield


def under_way(pool, box, script="echo; exec sleep 1000"):
    begun = threading.Event()
    command = pool.submit(box.exec, script, on_stdout=lambda _: begun.set())
    assert begun.wait(60)
    return command


def test_a_name_is_checked_at_once_and_claimed_only_by_a_start(tmp_path):
    with pytest.raises(EgressError, match="cannot name a sandbox"):
        Sandbox(name="../x")
    box = Sandbox(tmp_path / "missing.yaml", name="x")
    assert (box.name, NamedSandbox("x").path.exists()) == ("x", False)
    with pytest.raises(EgressError, match=r"missing\.yaml"):
        box.start()
    assert (list(Sandbox.list()), NamedSandbox("x").path.exists()) == ([], False)


@pytest.mark.parametrize("method", ["stop", "remove", "diff", "apply", "sync"])
def test_a_name_that_nothing_has_is_said_so(method):
    with pytest.raises(EgressError, match="no sandbox named 'x'"):
        getattr(Sandbox(name="x"), method)()
    with pytest.raises(EgressError, match="no sandbox named 'x'"):
        asyncio.run(getattr(AsyncSandbox(name="x"), method)())


def test_connecting_to_nothing_says_so():
    with pytest.raises(NotRunning, match="no sandbox has the name 'x'"):
        Sandbox.connect("x")


def test_a_named_sandbox_resumes_with_its_files_and_its_policy(
    removed, tmp_path, ca, portal, origin
):
    portal.serve(origin)
    policy = yaml.safe_load(
        write_policy(tmp_path, {"allow": ["api.test"]}, ca, portal.address).read_text()
    )
    policy["upstream"]["ca"] = ca.path  # JSON cannot hold a Path.
    with Sandbox(policy, name="x", uplink=portal.network, env={"A": 1}) as first:
        first.exec("echo kept > ~/notes")
        with pytest.raises(EgressError, match="already running"):
            Sandbox(name="x").start()
        with pytest.raises(EgressError, match=r"Call `stop\(\)` first"):
            first.remove()
        assert egress("exec", "x", "--", "sh", "-c", "cat ~/notes").stdout == "kept\n"
    assert [(each.name, each.state) for each in Sandbox.list()] == [("x", "stopped")]

    with Sandbox(name="x") as second:
        assert second.exec("cat ~/notes; echo $A; curl -sS https://api.test/").text == "kept\n1\nok"
        first.stop()  # Its own run has ended, and this one is not its to stop.
        assert next(second.events()).previous == first.run_id
        second.remove(force=True)
        with pytest.raises(SandboxEnded):
            second.exec("true")
    assert (list(Sandbox.list()), remains()) == ([], [])
    assert egress("verify", second.run_dir).status == 0


def test_egress_stop_ends_a_sandbox_that_a_program_holds(uplink):
    with ThreadPoolExecutor() as pool, Sandbox(uplink=uplink) as box:
        follower = pool.submit(lambda: list(box.events(follow=True)))
        other = Sandbox.connect(box.run_id)
        commands = [under_way(pool, each) for each in (box, other)]
        assert egress("stop", box.run_id).status == 0
        for command in commands:
            with pytest.raises(SandboxEnded, match="egress stop"):
                command.result()
        with pytest.raises(SandboxEnded, match="egress stop"):
            box.approve("api.test")
        assert (box.ending.outcome, other.ending) == ("exited", box.ending)
        assert follower.result()[-1].event == "end"
    assert remains() == []


def test_stop_gives_processes_time_to_end(uplink):
    script = "trap 'echo saved; exit' TERM; echo; while :; do sleep 0.1; done"
    with ThreadPoolExecutor() as pool, Sandbox(uplink=uplink) as box:
        said = []
        pool.submit(box.exec, script, on_stdout=said.append)
        wait_for(lambda: said)
        with pytest.raises(EgressError, match="from 0 up"):
            box.stop(seconds=-1)
        box.stop(seconds=60)
    assert (b"".join(said), box.ending.outcome) == (b"\nsaved\n", "exited")


def test_a_connection_has_every_method_and_leaves_the_sandbox_running(
    removed, tmp_path, ca, portal, origin
):
    portal.serve(origin)
    policy = write_policy(tmp_path, {}, ca, portal.address, hosts=["api.test"])
    run = detached("x", "--policy", policy, "--uplink", portal.network)
    with suppress(ZeroDivisionError), Sandbox.connect("x") as box:
        assert (box.name, box.run_dir, box.ending) == ("x", run.folder, None)
        box.write_file("/tmp/page", "served")
        assert box.exec("cat /tmp/page -", input="!").stdout == box.read_file("/tmp/page") + b"!"
        assert box.exec("kill -9 $$").status == 137
        with pytest.raises(FileError):
            box.read_file("missing")
        with pytest.raises(UnknownUser):
            box.exec("true", user="stranger")

        fetch = ["curl", "-fsS", "https://api.test/"]
        assert (box.exec(fetch).ok, origin.received_nothing()) == (False, True)
        box.approve("api.test", seconds=600)
        assert box.exec(fetch).text == "ok"
        box.revoke("api.test")
        assert (box.exec(fetch).ok, len(origin.requests)) == (False, 1)
        box.approve("api.test", once=True)
        assert [box.exec(fetch).ok for _ in range(2)] == [True, False]
        for wrong in ("github", "not a host"):
            with pytest.raises(EgressError, match=wrong):
                box.approve(wrong)

        box.exec("python3 -m http.server -d /tmp 8000 >/dev/null 2>&1 &")
        url = box.publish(8000, host_port=free_port())
        assert wait_for(lambda: page(f"{url}/page")) == b"served"
        grants = [(e.action, e.user) for e in box.events() if e.event == "grant"]
        actions = ["approve", "revoke", "approve", "publish"]
        assert [each for each in grants if each[0] in actions] == [
            (action, user_name()) for action in actions
        ]
        raise ZeroDivisionError
    with pytest.raises(SandboxEnded, match="connection has been closed"):
        box.exec("true")

    with ThreadPoolExecutor() as pool, Sandbox.connect(box.run_id) as again:
        follower, command = pool.submit(list, again.events(follow=True)), under_way(pool, again)
        kill_holder("x")
        with pytest.raises(SandboxEnded):
            command.result()
        assert follower.result()[0].event == "start"
        assert again.ending.outcome == "failed"


def page(url):
    with suppress(OSError):
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()


@pytest.mark.asyncio
async def test_the_async_form_has_it_too(removed, uplink):
    port = free_port()
    async with AsyncSandbox(name="x", uplink=uplink, publish=[f"{port}:8000"]) as box:
        assert await box.publish(8000, host_port=port) == f"http://localhost:{port}"
        (listed,) = await AsyncSandbox.list()
        assert (listed.name, listed.run, listed.ports) == ("x", box.run_id, ((port, 8000),))
        async with await AsyncSandbox.connect("x") as other:
            await other.approve("api.test")
            await other.revoke("api.test")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(other.exec(["sleep", "1001"]), 1)
        until_killed = "while grep -qa 'sleep.100[1]' /proc/[0-9]*/cmdline; do sleep 0.1; done"
        assert (await box.exec(until_killed, timeout=60)).ok
        await AsyncSandbox(name="x").stop()
        with pytest.raises(SandboxEnded):
            await box.exec("true")
    await box.remove()
    assert (list(await AsyncSandbox.list()), remains()) == ([], [])
