"""A sandbox for each sample of an Inspect evaluation: `sandbox="egress"`.

Inspect loads this file through the entry point, whether or not an evaluation uses Egress. So the
names of `egress`, which load on first use, are not touched while it is imported.
"""

from __future__ import annotations

import asyncio
import contextvars
import errno
import logging
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, Literal, overload

import egress
from egress.integrations.extras import needs_extra

with needs_extra("inspect"):
    import anyio
    from inspect_ai.log import transcript
    from inspect_ai.util import (
        ExecResult,
        OutputLimitExceededError,
        SandboxConnection,
        SandboxEnvironment,
        SandboxEnvironmentConfigType,
        SandboxEnvironmentLimits,
        SandboxTimeoutError,
        SandboxUnavailableError,
        SandboxUserUnsupportedError,
        is_compose_yaml,
        is_dockerfile,
        sandboxenv,
        store,
    )
    from pydantic import BaseModel, JsonValue, ValidationError

NAME = "egress"
NOT_RUNNABLE = 126
SANDBOXES_PER_CPU = 2
"""As for Inspect's own Docker sandboxes. A sample mostly waits for its model."""
MOST_SANDBOXES = 32
"""Each has a gateway and threads in Inspect's process, and they all start at once."""
FILE_ERRORS = {errno.ENOTDIR: FileNotFoundError, errno.EROFS: PermissionError}
"""Beyond what `OSError` makes of a number by itself."""

logger = logging.getLogger(__name__)


def _processors() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class EgressConfig(BaseModel, frozen=True, extra="forbid"):
    """Arguments of `egress.Sandbox`, for when a policy file alone will not do."""

    policy: str | None = None
    ceilings: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    credentials: tuple[str, ...] = ()
    image: str | None = None
    user: str | None = None
    uplink: str | None = None
    backend: str | None = None
    namespace: str | None = None
    runtime: str | None = None


class UnknownConfig(BaseModel, frozen=True, extra="allow"):
    """From a log, and none of ours. It starts no sandbox, but the log must still open."""


@sandboxenv(name=NAME)
class EgressEnvironment(SandboxEnvironment):
    """One sample's sandbox. It has no `config_files`, since a policy is read only when named."""

    _open: ClassVar[dict[EgressEnvironment, SandboxEnvironmentConfigType | None]] = {}
    """Those that have started and are not yet closed, each with its configuration."""

    def __init__(self, sandbox: egress.AsyncSandbox) -> None:
        super().__init__()
        self.sandbox = sandbox

    @classmethod
    def default_concurrency(cls) -> int:
        return min(SANDBOXES_PER_CPU * _processors(), MOST_SANDBOXES)

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        try:
            return EgressConfig(**config)
        except ValidationError:
            return UnknownConfig(**config)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        """Reads the policy, so that a wrong one fails the task once, and not each sample."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            why = "the egress sandbox needs asyncio. Unset INSPECT_ASYNC_BACKEND."
            raise egress.EgressError(why) from None
        try:
            await asyncio.to_thread(egress.Sandbox, **_settings(config))
        except egress.EgressError as error:
            raise error.with_traceback(None) from None  # Inspect would print every frame.

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        # In the sample's context, where Inspect finds the transcript for what is logged.
        notify = partial(contextvars.copy_context().run, logger.warning, "egress: %s")
        sandbox = await egress.AsyncSandbox(**_settings(config), notify=notify).start()
        environment = cls(sandbox)
        cls._open[environment] = config
        run: JsonValue = {"run_id": sandbox.run_id, "run_dir": str(sandbox.run_dir)}
        store().set(NAME, run)
        transcript().info(run, source=NAME)
        return {"default": environment}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._close()

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        """Also under `--no-sandbox-cleanup`: they would die with Inspect, their logs unsealed."""
        left = [environment for environment, its in cls._open.items() if its == config]
        if left and not cleanup:
            logger.warning("egress: a sandbox cannot outlast the evaluation. Its log is kept.")
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as group:
                for environment in left:
                    group.start_soon(environment._close)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """No command is tried twice, and none is a subprocess for Inspect to throttle."""
        _refuse_nul(*cmd, cwd or "", *(env or {}).values())
        with _inspects_errors():
            result = await self.sandbox.exec(
                cmd, input=input, cwd=cwd, env=env, user=user, timeout=timeout or None
            )
        stdout, stderr = _tail(result.stdout), _tail(result.stderr)
        if result.timed_out:
            late = f"the command ran past its time-out of {timeout}s"
            raise SandboxTimeoutError(late, stdout + stderr or None, reason="command")
        # Not when a shell says so of a command in its script.
        if result.status == NOT_RUNNABLE and _was_denied(stderr):
            raise PermissionError(stderr.strip())
        return ExecResult(result.ok, result.status, stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        _refuse_nul(file)
        with _inspects_errors(file):
            await self.sandbox.write_file(file, contents, user=user)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        _refuse_nul(file)
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with _inspects_errors(file):
            content = await self.sandbox.read_file(file, limit=limit, user=user)
        return content.decode() if text else content

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        if self.sandbox.ending:
            raise ConnectionError("the sandbox has ended")
        words = ["egress", "exec", *(["--user", user] if user else []), self.sandbox.run_id]
        return SandboxConnection(type=NAME, command=shlex.join([*words, "--", "sh"]))

    async def _close(self) -> None:
        if self in self._open and (ending := self.sandbox.ending):
            logger.warning("egress: run %s has ended: %s", self.sandbox.run_id, ending.message)
        self._open.pop(self, None)
        with anyio.CancelScope(shield=True):
            await self.sandbox.close()


def _settings(config: SandboxEnvironmentConfigType | None) -> dict[str, Any]:
    if is_dockerfile(config) or is_compose_yaml(config):
        raise egress.EgressError(
            f"{config} is Docker's file, and the egress sandbox takes a policy. "
            "Build the image, and name it under `sandbox.image` in a policy."
        )
    if not isinstance(config, BaseModel):
        config = EgressConfig(policy=config)
    if not isinstance(config, EgressConfig):
        raise egress.EgressError(
            "the egress sandbox takes a policy file or an EgressConfig, "
            f"not a {type(config).__name__}."
        )
    return config.model_dump()


@contextmanager
def _inspects_errors(file: str | None = None) -> Iterator[None]:
    """Inspect tells the model of these errors, and fails the sample on any other."""
    try:
        yield
    except egress.SandboxEnded as error:
        raise SandboxUnavailableError(str(error)) from None
    except egress.UnknownUser as error:
        raise SandboxUserUnsupportedError(str(error)) from None
    except egress.FileError as error:
        if error.errno == errno.EFBIG:
            limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
            raise OutputLimitExceededError(limit, None) from None
        if error.errno is None:
            raise
        kind = FILE_ERRORS.get(error.errno, OSError)
        raise kind(error.errno, os.strerror(error.errno), file) from None


def _refuse_nul(*texts: str) -> None:
    """In the words by which Inspect knows it for the model's mistake."""
    if any("\0" in str(text) for text in texts):
        raise ValueError("embedded null byte")


def _tail(output: bytes) -> str:
    return output[-SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE :].decode(errors="replace")


def _was_denied(stderr: str) -> bool:
    return stderr.startswith("cannot run ") and "permission denied" in stderr
