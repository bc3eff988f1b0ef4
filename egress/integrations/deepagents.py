"""A sandbox as the backend of LangChain's deepagents."""

import asyncio
import errno
import re
from contextlib import suppress
from typing import Any, Self

import egress
from egress.integrations.extras import needs_extra

with needs_extra("deepagents"):
    from deepagents.backends import protocol
    from deepagents.backends.protocol import (
        ExecuteResponse,
        FileDownloadResponse,
        FileUploadResponse,
        WriteResult,
    )
    from deepagents.backends.sandbox import BaseSandbox

DEFAULT_TIMEOUT = 600
"""Seconds. Long enough for an install, and a server left in the foreground is no dead end."""
ARTIFACT_FOLDERS = ("/large_tool_results/", "/conversation_history/", "/blobs/")
"""Where deepagents keeps what it takes out of the model's context. Only root can make them."""
UNPASSABLE = re.compile(r"[\0\ud800-\udfff]")
FILE_ERRORS: dict[int | None, str] = {
    errno.ENOENT: protocol.FILE_NOT_FOUND,
    errno.EACCES: protocol.PERMISSION_DENIED,
    errno.EPERM: protocol.PERMISSION_DENIED,
    errno.EROFS: protocol.PERMISSION_DENIED,
    errno.EISDIR: protocol.IS_DIRECTORY,
    errno.ENOTDIR: protocol.INVALID_PATH,
    errno.EEXIST: protocol.INVALID_PATH,
    errno.ENAMETOOLONG: protocol.INVALID_PATH,
}


class EgressSandbox(BaseSandbox):
    """Runs an agent's commands and file tools in an `egress.Sandbox`.

        with EgressSandbox("egress.yaml", workspace=".") as backend:
            create_deep_agent(model, backend=backend).invoke(...)

    It takes the arguments of `egress.Sandbox`, and then `with` starts and closes that sandbox. Or
    it takes a `Sandbox` in the policy's place, which stays its owner's to start and close.
    `timeout` is for the commands to which the model gives none, in seconds. 0 is no limit.
    """

    def __init__(
        self, policy: Any = None, *, timeout: float = DEFAULT_TIMEOUT, **settings: Any
    ) -> None:
        self._owns_sandbox = not isinstance(policy, egress.Sandbox)
        if settings and not self._owns_sandbox:
            raise egress.EgressError(
                f"a Sandbox has its settings already. Give {', '.join(settings)} when you make it."
            )
        if isinstance(policy, egress.AsyncSandbox):
            raise egress.EgressError("give a Sandbox, and no AsyncSandbox. It serves ainvoke too.")
        self.sandbox: egress.Sandbox = (
            egress.Sandbox(policy, **settings) if self._owns_sandbox else policy
        )
        self._timeout = timeout
        self._made_folders: set[str] = set()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._owns_sandbox:
            self.sandbox.__exit__(kind, error, traceback)

    def start(self) -> Self:
        if self._owns_sandbox:
            self.sandbox.start()
        return self

    def close(self) -> None:
        self.__exit__(None, None, None)

    @property
    def id(self) -> str:
        """The run's id, for `egress log` and the others."""
        return self.sandbox.run_id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        seconds = self._timeout if timeout is None else timeout
        if UNPASSABLE.search(command):  # The model's mistake, which should not end the agent.
            return ExecuteResponse("A command must be UTF-8 text with no NUL.", exit_code=2)
        result = self.sandbox.exec(command, timeout=seconds or None)
        parts = [result.text, result.stderr.decode(errors="replace")]
        if result.timed_out:
            parts.append(f"The command was killed after {seconds:g} s. Give it a longer timeout.")
        return ExecuteResponse(_join_lines(parts), result.status, result.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def write(self, file_path: str, content: str) -> WriteResult:
        self._make_artifact_folder(file_path)
        return super().write(file_path, content)

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        return await asyncio.to_thread(self.write, file_path, content)

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not _is_valid(path):
            return FileUploadResponse(path, protocol.INVALID_PATH)
        self._make_artifact_folder(path)
        try:
            self.sandbox.write_file(path, content)
        except egress.FileError as error:
            return FileUploadResponse(path, FILE_ERRORS.get(error.errno, str(error)))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not _is_valid(path):
            return FileDownloadResponse(path, error=protocol.INVALID_PATH)
        try:
            return FileDownloadResponse(path, self.sandbox.read_file(path))
        except egress.FileError as error:
            return FileDownloadResponse(path, error=FILE_ERRORS.get(error.errno, str(error)))

    def _make_artifact_folder(self, path: str) -> None:
        """If that fails, the write that follows fails too, and is reported."""
        for folder in ARTIFACT_FOLDERS:
            if path.startswith(folder) and folder not in self._made_folders:
                # By its whole path, as the workload may be able to write in a folder of PATH.
                with suppress(egress.EgressError):  # A ceiling may allow no command as root.
                    self.sandbox.exec(["/bin/mkdir", "-p", "-m", "1777", folder], user="0")
                self._made_folders.add(folder)


def _is_valid(path: str) -> bool:
    return path.startswith("/") and not UNPASSABLE.search(path)


def _join_lines(parts: list[str]) -> str:
    """Each part starts on a line of its own."""
    text = ""
    for part in filter(None, parts):
        text += part if not text or text.endswith("\n") else f"\n{part}"
    return text
