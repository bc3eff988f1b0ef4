"""What `AsyncSandbox` adds to `Sandbox`: waiting without blocking, and being cancelled."""

import asyncio
import errno
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import egress
from egress import AsyncSandbox, EgressError, Sandbox, SandboxEnded
from egress.sandbox.run_lock import run_locks_directory
from tests.backends.docker.support import remains
from tests.support import cli

asynchronous = pytest.mark.asyncio


@pytest.fixture(scope="module")
def box(uplink):
    """Each test has a loop of its own, and the sandbox outlives them."""
    box = asyncio.run(AsyncSandbox(uplink=uplink).start())
    yield box
    asyncio.run(box.close())


async def sleepers(box):
    words = (await box.exec("cat /proc/[0-9]*/cmdline")).text
    return [number for number in range(1001, 1005) if f"sleep\0{number}" in words]


def test_both_forms_have_the_same_methods_and_arguments():
    def public(kind):
        return {
            name: callable(member) and list(inspect.signature(member).parameters.values())
            for name, member in inspect.getmembers(kind)
            if name == "__init__" or not name.startswith("_")
        }

    assert public(AsyncSandbox) == public(Sandbox)


@asynchronous
async def test_a_wrong_policy_is_reported_by_start(tmp_path):
    box = AsyncSandbox(tmp_path / "missing.yaml")
    with pytest.raises(EgressError, match=r"missing\.yaml"):
        await box.start()
    with pytest.raises(EgressError, match="async with"):
        await box.exec("true")
    await box.close()


@asynchronous
async def test_commands_files_and_events(box):
    await box.write_file("greeting", "hello")
    result = await box.exec("cat greeting - > both; echo $WHO", input=" you", env={"WHO": "me"})
    assert (result.text, await box.read_file("both")) == ("me\n", b"hello you")
    kinds = [event.event async for event in box.events() if event.event != "checkpoint"]
    assert kinds[-4:] == ["file", "exec", "exit", "file"]


@asynchronous
async def test_a_user_is_chosen_for_one_call(box):
    assert (await box.exec(["id", "-u"], user="root")).text == "0\n"
    assert (await box.exec(["id", "-u"])).text != "0\n"
    await box.write_file("/etc/private", "root's", mode=0o600, user="root")
    assert await box.read_file("/etc/private", user="root") == b"root's"
    with pytest.raises(egress.FileError) as denied:
        await box.read_file("/etc/private")
    assert denied.value.errno == errno.EACCES
    with pytest.raises(egress.UnknownUser, match="stranger"):
        await box.exec("true", user="stranger")


@asynchronous
async def test_commands_run_at_once_while_the_default_executor_is_busy(box):
    loop, release = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    busy = loop.run_in_executor(None, release.wait)
    meet = 'mkdir -p met; : > met/$N; until [ "$(ls met | wc -l)" = 12 ]; do sleep 0.3; done'
    try:
        commands = (box.exec(meet, env={"N": str(n)}, timeout=120) for n in range(12))
        assert [result.status for result in await asyncio.gather(*commands)] == [0] * 12
    finally:
        release.set()
        await busy


@asynchronous
async def test_a_listener_may_await_the_sandbox(box):
    script = "echo waiting; until [ -e go ]; do sleep 0.1; done"
    assert (await box.exec(script, on_stdout=lambda _: box.write_file("go", ""), timeout=120)).ok


@asynchronous
async def test_cancelling_a_command_kills_it_and_nothing_else(box):
    await box.exec("sleep 1001 >/dev/null 2>&1 &")
    begun = asyncio.Event()
    script = "setsid sleep 1002 & sleep 1003 & echo begun; wait"
    task = asyncio.create_task(box.exec(script, on_stdout=lambda _: begun.set()))
    await begun.wait()
    assert await sleepers(box) == [1001, 1002, 1003]
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await sleepers(box) == [1001]
    events = [event async for event in box.events()]
    started, ended = ([e.id for e in events if e.event == kind] for kind in ("exec", "exit"))
    assert sorted(started) == sorted(ended)


@asynchronous
@pytest.mark.parametrize("seconds", [0, 0.02, 0.1, 1])
async def test_a_command_is_killed_whenever_anyio_cancels_it(box, seconds):
    with anyio.move_on_after(seconds) as scope:
        await box.exec(["sleep", "1004"])
    assert scope.cancelled_caught
    assert 1004 not in await sleepers(box)


@asynchronous
async def test_following_a_quiet_log_can_be_cancelled(box):
    async def follow():
        return [event async for event in box.events(follow=True)]

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(follow(), 0.3)


@asynchronous
async def test_a_cancelled_start_leaves_nothing(uplink, tmp_path):
    task = asyncio.create_task(AsyncSandbox(uplink=uplink, run_dir=tmp_path / "run").start())
    while not list(run_locks_directory().glob("*")):
        await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert remains() == []
    assert "CancelledError" in cli.read_records(tmp_path / "run", "end")[0]["message"]


@asynchronous
async def test_a_cancelled_scope_closes_the_sandbox_and_ends_what_waits_on_it(uplink):
    async def follow():
        return [event.event async for event in box.events(follow=True)]

    with anyio.CancelScope() as scope:
        async with AsyncSandbox(uplink=uplink) as box:
            begun = asyncio.Event()
            command = asyncio.create_task(
                box.exec("echo; sleep 1000", on_stdout=lambda _: begun.set())
            )
            follower = asyncio.create_task(follow())
            await begun.wait()
            scope.cancel()
    assert scope.cancelled_caught
    assert remains() == []
    assert (await follower)[-1] == "end"
    with pytest.raises(SandboxEnded):
        await command
    assert cli.egress("verify", box.run_dir).status == 0
