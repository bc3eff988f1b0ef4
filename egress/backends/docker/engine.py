"""Finding the Docker engine as the docker command does, and talking to it."""

import hashlib
import json
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException, NotFound

from egress.errors import EgressError
from egress.sandbox.commands import STDERR, STDOUT

DEFAULT_HOST = "unix:///var/run/docker.sock"
OLDEST_API = (1, 41)
"""Engine 20.10, the first that can keep the host off a bridge."""
PREFERRED_API = (1, 44)
"""Later ones reshape answers that we read."""
NAME_LABEL = "egress.name"
NO_DETACH_KEYS = ",".join(["ctrl-@", "ctrl-_", "ctrl-^", "ctrl-@"] * 4)
"""With the engine's default, typing Ctrl-P Ctrl-Q would leave a process running unwatched."""
SILENT_SECONDS = 0.5
_FRAME = struct.Struct(">B3xI")

CONFINED = {"CapDrop": ["ALL"], "SecurityOpt": ["no-new-privileges"], "Init": False}
"""What every container of ours starts from."""


def api_version(oldest: str, newest: str) -> str:
    """Of those that the engine speaks, the nearest to the one that we were written for."""
    low, high = (tuple(map(int, text.split("."))) for text in (oldest, newest))
    if high < OLDEST_API:
        raise EgressError("this Docker engine is too old. Install 20.10 or newer.")
    return ".".join(map(str, max(low, min(high, PREFERRED_API))))


def find_socket() -> Path:
    """The engine's socket: DOCKER_HOST, else DOCKER_CONTEXT, else the current context."""
    host = os.environ.get("DOCKER_HOST") or _context_host()
    if not host.startswith("unix://"):
        scheme = host.partition("://")[0] if "://" in host else "tcp"
        raise EgressError(
            f"the Docker engine is remote (reached over {scheme}), and Egress needs one on this "
            "machine. Unset DOCKER_HOST, run `docker context use default`, or run Egress there."
        )
    return Path(host.removeprefix("unix://"))


def _context_host() -> str:
    # Not by the SDK's ContextAPI. With no config.json, that reads contexts from the current
    # folder, which a workload may have written.
    folder = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    name = os.environ.get("DOCKER_CONTEXT") or _read(folder / "config.json").get("currentContext")
    if not name or name == "default":
        return DEFAULT_HOST
    digest = hashlib.sha256(str(name).encode()).hexdigest()
    try:
        context = _read(folder / "contexts" / "meta" / digest / "meta.json")
        return str(context["Endpoints"]["docker"]["Host"])
    except (KeyError, TypeError):
        raise EgressError(
            f"there is no Docker context {name!r}. Choose one from `docker context ls`."
        ) from None


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes().strip() or "{}"))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return {}
    except (ValueError, TypeError) as error:
        raise EgressError(f"{path} is not a JSON object ({error}). Mend or remove it.") from None


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turns the engine's failures into an EgressError that says what was being done."""
    try:
        yield
    except APIError as error:
        raise EgressError(f"Docker could not {doing}: {error.explanation or error}") from error
    except (DockerException, OSError) as error:
        raise EgressError(
            f"lost the connection to the Docker engine while trying to {doing}. "
            "Check that it is running, then run `egress clean`."
        ) from error


class Streams:
    """A process's standard streams, as the engine carries them over one socket."""

    def __init__(self, connection: socket.socket, *, terminal: bool = False) -> None:
        self._connection = connection
        self._terminal = terminal
        self._in_a_line = False
        """Whether a first Ctrl-D would only hand over what has been typed."""

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """Pieces of output with their stream, until the process ends or the connection drops."""
        with suppress(OSError, ValueError), self._connection.makefile("rb") as reader:
            if self._terminal:
                while piece := reader.read1(65536):
                    yield STDOUT, piece
                return
            while len(head := reader.read(_FRAME.size)) == _FRAME.size:
                stream, size = _FRAME.unpack(head)
                yield (STDOUT if stream == STDOUT else STDERR), reader.read(size)

    def lines(self, errors: bytearray) -> Iterator[bytes]:
        """Whole lines of standard output. The end of standard error is kept in `errors`."""
        pending = b""
        for stream, piece in self:
            if stream == STDERR:
                errors += piece
                del errors[:-4000]
                continue
            *whole, pending = (pending + piece).split(b"\n")
            yield from (line + b"\n" for line in whole)

    def write(self, data: bytes) -> None:
        self._connection.sendall(data)
        self._in_a_line = not data.endswith((b"\n", b"\r")) if data else self._in_a_line

    def end_input(self) -> None:
        """A terminal gets Ctrl-D, as the engine would close its output along with its input."""
        with suppress(OSError):
            if self._terminal:
                self._connection.sendall(b"\x04" * (1 + self._in_a_line))
            else:
                self._connection.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()


class DockerEngine:
    """One connection pool to the local engine. Safe across threads."""

    def __init__(self) -> None:
        self.socket = find_socket()
        self._check_socket()
        with explained("ask for its version"):
            with self._client("1.41") as asking:
                about = asking.version(api_version=False)
            newest = about["ApiVersion"]
            self.api = self._client(api_version(about.get("MinAPIVersion") or newest, newest))

    def close(self) -> None:
        self.api.close()

    def image(self, name: str) -> dict[str, Any] | None:
        with explained(f"look for the image {name}"), suppress(NotFound):
            return dict(self.api.inspect_image(name))
        return None

    def volume(self, name: str) -> dict[str, Any] | None:
        with explained(f"look at the volume {name}"), suppress(NotFound):
            return dict(self.api.inspect_volume(name))
        return None

    def create(
        self, name: str | None, *, image: str, host: dict[str, Any] | None = None, **config: Any
    ) -> str:
        """Makes a container from the API's own fields, and gives its id.

        The SDK's shortcut would add the proxy settings of ~/.docker, passwords and all.
        """
        host = {"LogConfig": {"Type": "none"}, **(host or {})}
        config |= {"Image": image, "HostConfig": host, "Healthcheck": {"Test": ["NONE"]}}
        name = name or f"egress-{os.urandom(6).hex()}"
        if config.get("Labels"):
            config["Labels"] = {**config["Labels"], NAME_LABEL: name}
        with explained(f"create a container from {image}"):
            return str(self.api.create_container_from_config(config, name)["Id"])

    def created(self, label: str) -> list[dict[str, Any]]:
        """The containers to which `create` gave this label, running or not.

        `docker commit` hands labels on to the user's own containers, but it cannot hand on a name.
        """
        found = self.api.containers(all=True, filters={"label": label})
        return [c for c in found if f"/{c['Labels'].get(NAME_LABEL)}" in (c["Names"] or ())]

    def remove(self, container: str) -> None:
        with explained("remove a container"), suppress(NotFound):
            try:
                self.api.remove_container(container, v=True, force=True)
            except APIError as error:
                if "already in progress" not in str(error):
                    raise
                self.api.wait(container, timeout=120, condition="removed")

    def is_surely_running(self, path: str) -> bool:
        """For `containers/ID` or `exec/ID`. The engine may keep silent while it handles an exit."""
        url = f"{self.api.base_url}/v{self.api.api_version}/{path}/json"
        with suppress(OSError, ValueError):
            found = self.api.get(url, timeout=SILENT_SECONDS).json()
            return bool(found.get("State", found).get("Running"))
        return False

    def attach(self, container: str, *, terminal: bool = False) -> Streams:
        """To a container's main process. Do it before the start, so nothing is missed."""
        query = f"stream=1&stdin=1&stdout=1&stderr=1&detachKeys={NO_DETACH_KEYS}"
        return Streams(self._hijack(f"/containers/{container}/attach?{query}"), terminal=terminal)

    def start_exec(self, job: str, *, terminal: bool = False) -> Streams:
        connection = self._hijack(f"/exec/{job}/start", {"Detach": False, "Tty": terminal})
        return Streams(connection, terminal=terminal)

    def _hijack(self, path: str, body: dict[str, Any] | None = None) -> socket.socket:
        """A two-way stream to a process. The SDK's can lose the first bytes in its own buffer."""
        content = json.dumps(body).encode() if body else b""
        head = (
            f"POST /v{self.api.api_version}{path} HTTP/1.1\r\nHost: docker\r\n"
            "Connection: Upgrade\r\nUpgrade: tcp\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(content)}\r\n\r\n"
        )
        stream = socket.socket(socket.AF_UNIX)
        try:
            with explained("attach to a container"):
                stream.connect(str(self.socket))
                stream.sendall(head.encode() + content)
                answer = b""
                while not answer.endswith(b"\r\n\r\n"):
                    if not (byte := stream.recv(1)):
                        raise ConnectionResetError
                    answer += byte
                if answer.split()[1] not in (b"101", b"200"):
                    detail = stream.recv(1000).decode(errors="replace").strip()
                    raise EgressError(f"Docker could not attach to a container: {detail}")
        except BaseException:
            stream.close()
            raise
        return stream

    def _client(self, version: str) -> docker.APIClient:
        client = docker.APIClient(f"unix://{self.socket}", version, timeout=300, max_pool_size=32)
        # Proxy variables and .netrc have no bearing on a local socket.
        client.trust_env = False
        return client

    def _check_socket(self) -> None:
        with socket.socket(socket.AF_UNIX) as probe:
            try:
                probe.connect(str(self.socket))
            except PermissionError:
                raise EgressError(
                    f"you may not use the Docker engine at {self.socket}. Join its group with "
                    "`sudo usermod -aG docker $USER`, then log in again."
                ) from None
            except OSError:
                raise EgressError(
                    f"no Docker engine answers at {self.socket}. Install or start Docker, "
                    "or point DOCKER_HOST at its socket."
                ) from None


def bind(source: Path | str, target: str, *, writable: bool = False) -> dict[str, Any]:
    """An entry of a container's Mounts. Mounts below the source would stay writable, so a
    read-only one leaves them out."""
    return {
        "Type": "bind",
        "Source": str(source),
        "Target": target,
        "ReadOnly": not writable,
        "BindOptions": {"NonRecursive": not writable},
    }
