"""`Sandbox` for asyncio."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from egress.api.changes import Applied, Diff, Synced
from egress.api.sandbox import Sandbox
from egress.api.threads import BlockingCall, in_thread
from egress.errors import EgressError
from egress.notices import say
from egress.records import AnyRecord
from egress.sandbox.commands import Cancel, Result
from egress.sandbox.listing import SandboxInfo
from egress.sandbox.run import Ending
from egress.sandbox.run_client import STOP_SECONDS
from egress.sandbox.settings import PolicySource, StrPath


class AsyncSandbox:
    """A `Sandbox` whose methods are awaited. They have the same arguments and the same meaning.

        async with egress.AsyncSandbox("egress.yaml") as box:
            print((await box.exec(["curl", "https://example.com"])).text)

    The settings are read on first use, since that would block the loop. `notify` and a command's
    listeners are called in the loop.
    """

    def __init__(
        self,
        policy: PolicySource = None,
        *,
        name: str | None = None,
        ceilings: Sequence[StrPath] = (),
        allow: Sequence[str] = (),
        credentials: Sequence[str] = (),
        image: str | None = None,
        user: str | None = None,
        workspace: StrPath | None = None,
        mounts: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        host_ports: Sequence[int] = (),
        publish: Sequence[int | str] = (),
        limits: Mapping[str, str | float] | None = None,
        backend: str | None = None,
        namespace: str | None = None,
        runtime: str | None = None,
        run_dir: StrPath | None = None,
        uplink: str | None = None,
        notify: Callable[[str], None] = say,
    ) -> None:
        self._make = partial(
            Sandbox,
            policy,
            name=name,
            ceilings=ceilings,
            allow=allow,
            credentials=credentials,
            image=image,
            user=user,
            workspace=workspace,
            mounts=mounts,
            env=env,
            host_ports=host_ports,
            publish=publish,
            limits=limits,
            backend=backend,
            namespace=namespace,
            runtime=runtime,
            run_dir=run_dir,
            uplink=uplink,
        )
        self._name, self._notify = name, notify
        self._sandbox: Sandbox | None = None
        self._starting = threading.RLock()

    @classmethod
    async def connect(cls, name_or_run_id: str, *, notify: Callable[[str], None] = say) -> Self:
        box = cls(notify=notify)
        connect = partial(Sandbox.connect, name_or_run_id, notify=box._notify_in_loop())
        box._sandbox = await in_thread(connect)
        box._name = box._sandbox.name
        return box

    @staticmethod
    async def list() -> Sequence[SandboxInfo]:
        return await in_thread(Sandbox.list)

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await in_thread(partial(self._leave, error))

    async def start(self) -> Self:
        """If it is cancelled, it lets the start finish, and closes the sandbox."""
        notify, started = self._notify_in_loop(), threading.Event()

        def start() -> None:
            with self._starting:
                self._made(notify).start()
                started.set()

        try:
            await in_thread(start)
        except BaseException as error:
            if started.is_set():
                with suppress(EgressError):
                    await in_thread(partial(self._leave, error))
            raise
        return self

    async def close(self) -> None:
        """If it is cancelled, it still closes the sandbox first."""
        await in_thread(partial(self._leave, None))

    async def stop(self, *, seconds: float = STOP_SECONDS) -> None:
        await self._call(lambda box: box.stop(seconds=seconds))

    async def remove(self, *, force: bool = False) -> None:
        await self._call(lambda box: box.remove(force=force))

    @property
    def name(self) -> str | None:
        return self._name

    @property
    def run_id(self) -> str:
        return self._started.run_id

    @property
    def run_dir(self) -> Path:
        return self._started.run_dir

    @property
    def ending(self) -> Ending | None:
        """None while the sandbox lives."""
        return self._started.ending

    async def exec(
        self,
        command: str | Sequence[str],
        *,
        input: bytes | str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        timeout: float | None = None,
        on_stdout: Callable[[bytes], object] | None = None,
        on_stderr: Callable[[bytes], object] | None = None,
    ) -> Result:
        """Cancelling it kills the command and all that it started. A listener may be async."""
        call, cancel = BlockingCall[Result](), Cancel()
        return await call.run(
            partial(
                self._started._exec,
                command,
                input=input,
                env=env,
                cwd=cwd,
                user=user,
                timeout=timeout,
                on_stdout=None if on_stdout is None else call.in_task(on_stdout),
                on_stderr=None if on_stderr is None else call.in_task(on_stderr),
                cancel=cancel,
            ),
            cancel.set,
        )

    async def write_file(
        self, path: str, content: bytes | str, *, mode: int | None = None, user: str | None = None
    ) -> None:
        await in_thread(partial(self._started.write_file, path, content, mode=mode, user=user))

    async def read_file(
        self, path: str, *, limit: int = 256 * 2**20, user: str | None = None
    ) -> bytes:
        return await in_thread(partial(self._started.read_file, path, limit=limit, user=user))

    async def events(self, *, follow: bool = False) -> AsyncGenerator[AnyRecord, None]:
        batches = await in_thread(partial(self._started._started.events, follow))
        try:
            while (batch := await in_thread(partial(next, batches, None))) is not None:
                for record in batch:
                    yield record
        finally:
            batches.close()

    async def publish(self, port: int, *, host_port: int | None = None) -> str:
        return await in_thread(partial(self._started.publish, port, host_port=host_port))

    async def approve(self, rule: str, *, seconds: float | None = None, once: bool = False) -> None:
        await in_thread(partial(self._started.approve, rule, seconds=seconds, once=once))

    async def revoke(self, rule: str) -> None:
        await in_thread(partial(self._started.revoke, rule))

    async def diff(
        self, *, only: Sequence[str] = (), exclude: Sequence[str] = (), ignored: bool = True
    ) -> Diff:
        return await self._call(lambda box: box.diff(only=only, exclude=exclude, ignored=ignored))

    async def apply(
        self,
        diff: Diff | None = None,
        *,
        only: Sequence[str] = (),
        exclude: Sequence[str] = (),
        ignored: bool = True,
    ) -> Applied:
        return await self._call(
            lambda box: box.apply(diff, only=only, exclude=exclude, ignored=ignored)
        )

    async def sync(
        self, *, only: Sequence[str] = (), exclude: Sequence[str] = (), merge: bool = False
    ) -> Synced:
        return await self._call(lambda box: box.sync(only=only, exclude=exclude, merge=merge))

    async def _call[T](self, method: Callable[[Sandbox], T]) -> T:
        """For the methods that a named sandbox has without a start."""
        notify = self._notify_in_loop()
        return await in_thread(lambda: method(self._made(notify)))

    def _made(self, notify: Callable[[str], None]) -> Sandbox:
        with self._starting:
            self._sandbox = self._sandbox or self._make(notify=notify)
            return self._sandbox

    def _notify_in_loop(self) -> Callable[[str], None]:
        return partial(_call_in_loop, asyncio.get_running_loop(), self._notify)

    @property
    def _started(self) -> Sandbox:
        if self._sandbox is None:
            raise EgressError(
                "the sandbox has not started. Use `async with AsyncSandbox(...) as box:`."
            )
        return self._sandbox

    def _leave(self, error: BaseException | None) -> None:
        with self._starting:
            if self._sandbox:
                self._sandbox.__exit__(None, error, None)


def _call_in_loop(
    loop: asyncio.AbstractEventLoop, notify: Callable[[str], None], text: str
) -> None:
    """A sandbox may outlive the loop that started it."""
    with suppress(RuntimeError):
        if loop.is_running():
            loop.call_soon_threadsafe(notify, text)
            return
    notify(text)
