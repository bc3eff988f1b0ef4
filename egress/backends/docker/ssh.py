"""Reaching an engine by the user's own ssh, as the docker command does.

Each connection is a session that runs `docker system dial-stdio` on the other machine. The
sessions of a process share a login, and another is made when the server allows no more on one.
Every ssh is in a session of its own, out of the reach of Ctrl-C, as cleaning up needs it.
"""

import atexit
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from egress.audit.folder import runs_directory, writing_state
from egress.backends.docker.endpoint import Endpoint

ANSWER_SECONDS = 60
LONGEST_FOLDER = 80
"""In bytes. ssh adds 19 to it while it makes the socket, and macOS allows 103 in all."""
OPTIONS = (
    *("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=15", "ServerAliveCountMax=3"),
    *("ClearAllForwardings=yes", "ForwardAgent=no", "ForwardX11=no", "RequestTTY=no"),
    *("RemoteCommand=none", "PermitLocalCommand=no", "ControlPersist=no"),
)
UNTIL_INPUT_ENDS = """
folder=$1; shift; exec 3<&0
"$@" </dev/null 3<&- & login=$!
(read -r _ <&3; kill $login) 2>/dev/null &
wait $login; rm -f "$folder/s"; rmdir "$folder"; kill 0
"""
"""Runs the login. Its input is a pipe of ours, which closes however this process ends."""
PING = b"HEAD /_ping HTTP/1.1\r\nHost: docker\r\n\r\n"
REFUSED_SESSION = "Session open refused"
FIXES = {
    "host key": "Run `{ssh}` once, and check the host's key.",
    "permission denied (": (
        "Egress cannot answer a prompt. Load your key with `ssh-add`, or log in first with a "
        "ControlMaster in your ssh config, until `{ssh} true` asks nothing."
    ),
    "not found": "Install the docker command there, on the PATH of `{ssh} docker version`.",
    "": "Check that `{ssh} docker version` works.",
}
"""By what ssh or the other machine's shell said."""


class SshFailed(ConnectionError):
    """Its message is for the user."""


class _Full(Exception):
    """The server allows this login no more sessions."""


class _Login:
    """One connection to the server: the user's own ControlMaster, unless `start` is called."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._control: list[str] = []
        self._working_folder: Path | None = None
        self._master: subprocess.Popen[bytes] | None = None
        self._sessions: list[subprocess.Popen[bytes]] = []
        self._most: int | None = None
        self._counting = threading.Lock()

    def start(self) -> None:
        # Among the run folders, which no workload is ever shown: the socket is a way to the server.
        with writing_state():
            (logins := runs_directory().parent / "ssh").mkdir(0o700, parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix="", dir=logins))
        if len(bytes(folder)) > LONGEST_FOLDER:
            self._working_folder = folder
        path = "s" if self._working_folder else str(folder / "s")
        self._control = ["-S", path.replace("%", "%%")]
        command = ["/bin/sh", "-c", UNTIL_INPUT_ENDS, "sh", str(folder), *self._ssh("-M", "-N")]
        with tempfile.TemporaryFile() as errors:
            self._master = self._spawn(command, subprocess.PIPE, subprocess.DEVNULL, errors)
            deadline = time.monotonic() + ANSWER_SECONDS
            try:
                while not (folder / "s").exists():
                    if self._master.poll() is not None or time.monotonic() > deadline:
                        raise self._failure(_said(errors))
                    time.sleep(0.01)
            except BaseException:
                self.close()
                raise

    def is_up(self) -> bool:
        if self._master:
            return self._master.poll() is None
        nothing = subprocess.DEVNULL
        return not self._spawn(self._ssh("-O", "check"), nothing, nothing, nothing).wait()

    def has_room(self) -> bool:
        return self._most is None or self.open_sessions() < self._most

    def session(self) -> socket.socket:
        path = self._endpoint.path
        remote = ["docker", *(["--host", f"unix://{path}"] if path else []), "system", "dial-stdio"]
        # Without the ProxyCommand, ssh would log in by itself when it is refused a session.
        command = self._ssh("-o", "ControlMaster=no", "-o", "ProxyCommand=false")
        near, far = socket.socketpair()
        try:
            with tempfile.TemporaryFile() as errors:
                with far:
                    process = self._spawn(
                        [*command, shlex.join(remote)], far.fileno(), far.fileno(), errors
                    )
                with self._counting:
                    self._sessions.append(process)
                answer = _ping(near)
                if answer.startswith(b"HTTP/1."):
                    return near
                near.close()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(2)
                process.kill()
                process.wait()
                said = _said(errors)
        except BaseException:
            near.close()
            raise
        if REFUSED_SESSION in said:
            self._most = self.open_sessions()
            raise _Full
        if answer:
            said = f"the login there printed {answer[:80]!r} in place of the engine's answer"
        raise self._failure(said)

    def let_go(self) -> None:
        if self._master and self._master.stdin:
            self._master.stdin.close()

    def close(self) -> None:
        self.let_go()
        for process in self._sessions:
            process.terminate()
        for process in filter(None, [*self._sessions, self._master]):
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)

    def open_sessions(self) -> int:
        with self._counting:
            self._sessions = [each for each in self._sessions if each.poll() is None]
            return len(self._sessions)

    def _ssh(self, *options: str) -> list[str]:
        always = (word for option in OPTIONS for word in ("-o", option))
        return ["ssh", *always, *self._control, *options, *self._server, "--", self._endpoint.host]

    @property
    def _server(self) -> list[str]:
        user, port = self._endpoint.user, self._endpoint.port
        return [*(["-l", user] if user else []), *(["-p", str(port)] if port else [])]

    def _spawn(
        self, command: list[str], stdin: int, stdout: int, stderr: int | IO[bytes]
    ) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=self._working_folder,
            start_new_session=True,
        )

    def _failure(self, said: str) -> SshFailed:
        fix = next(fix for sign, fix in FIXES.items() if sign in said.lower())
        ssh = shlex.join(["ssh", *self._server, self._endpoint.host])
        return SshFailed(f"{said.rstrip('.') or 'ssh got no answer'}. {fix.format(ssh=ssh)}")


_logins: dict[Endpoint, list[_Login]] = {}
_logging_in = threading.Lock()


def connect(endpoint: Endpoint) -> socket.socket:
    refused: list[_Login] = []
    while True:
        login, is_new = _login_with_room(endpoint, refused)
        try:
            return login.session()
        except _Full:
            if is_new and not login.open_sessions():
                raise SshFailed("the server allows no session. See its MaxSessions.") from None
            refused.append(login)


def _login_with_room(endpoint: Endpoint, but: list[_Login]) -> tuple[_Login, bool]:
    """And whether it was made just now."""
    if not shutil.which("ssh"):
        raise SshFailed("there is no ssh command here. Install OpenSSH's client.")
    with _logging_in:
        logins = _logins.setdefault(endpoint, [_Login(endpoint)])
        for login in logins.copy():
            if not login.is_up():
                logins.remove(login)
                login.close()
            elif login not in but and login.has_room():
                return login, False
        (login := _Login(endpoint)).start()
        logins.append(login)
        return login, True


def _ping(connection: socket.socket) -> bytes:
    """The head of the engine's answer, or whatever came in its place."""
    answer = b""
    connection.settimeout(ANSWER_SECONDS)
    with suppress(OSError):
        connection.sendall(PING)
        while b"HTTP/1.".startswith(answer[:7]) and not answer.endswith(b"\r\n\r\n"):
            if not (piece := connection.recv(4096)):
                break
            answer += piece
    return answer


def _said(errors: IO[bytes]) -> str:
    errors.seek(0)
    lines = errors.read(65536).decode(errors="replace").splitlines()
    return "".join(filter(str.isprintable, " ".join(map(str.strip, lines[-3:]))))[-400:]


@atexit.register
def _log_out() -> None:
    for logins in _logins.values():
        for login in logins:
            login.close()


def _forget_the_parents() -> None:
    """A forked child makes its own logins, and must not keep its parent's alive."""
    global _logging_in
    _logging_in = threading.Lock()
    for logins in _logins.values():
        for login in logins:
            login.let_go()
    _logins.clear()


os.register_at_fork(after_in_child=_forget_the_parents)
