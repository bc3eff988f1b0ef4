"""Talking to a container engine, Docker or Podman, wherever it is."""

import json
import os
import socket
import ssl
import struct
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException, NotFound, create_api_error_from_http_exception
from requests import HTTPError, Response

from egress.backends.docker.about import About, describe, kind_of
from egress.backends.docker.connections import Adapter, Dialer, Duplex
from egress.backends.docker.endpoint import DOCKER_SOCKET, Endpoint, find_endpoint
from egress.backends.docker.endpoint import find_socket as find_socket
from egress.backends.docker.ssh import SshFailed
from egress.errors import EgressError
from egress.sandbox.commands import STDERR, STDOUT

OLDEST_API = (1, 41)
"""Engine 20.10, the first that can keep the host off a bridge."""
PREFERRED_API = (1, 44)
"""Later ones reshape answers that we read."""
NAME_LABEL = "egress.name"
NO_DETACH_KEYS = ",".join(["ctrl-@", "ctrl-_", "ctrl-^", "ctrl-@"] * 4)
"""With the engine's default, typing Ctrl-P Ctrl-Q would leave a process running unwatched."""
FIRST_ANSWER_SECONDS = 60
SILENT_SECONDS = 0.5
REMOTE_SILENT_SECONDS = 3
LIBPOD = "v4.0.0/libpod"
"""Podman's own API, for what its copy of Docker's cannot say."""
LIMIT_KEYS = {"memory": ("Memory", "MemorySwap"), "pids": ("PidsLimit",), "cpus": ("NanoCpus",)}
_FRAME = struct.Struct(">B3xI")

CONFINED = {"CapDrop": ["ALL"], "SecurityOpt": ["no-new-privileges"], "Init": False}
"""What every container of ours starts from."""


def api_version(oldest: str, newest: str) -> str:
    """Of those that the engine speaks, the nearest to the one that we were written for."""
    low, high = (tuple(map(int, text.split("."))) for text in (oldest, newest))
    if high < OLDEST_API:
        raise EgressError("this Docker engine is too old. Install 20.10 or newer.")
    return ".".join(map(str, max(low, min(high, PREFERRED_API))))


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turns the engine's failures into an EgressError that says what was being done."""
    try:
        yield
    except APIError as error:
        raise EgressError(f"Docker could not {doing}: {error.explanation or error}") from error
    except (DockerException, OSError) as error:
        raise EgressError(
            f"lost the connection to the Docker engine at {find_endpoint()} while trying to "
            f"{doing}. Check that it is running, then run `egress clean`."
        ) from error


def check_status(answer: Response) -> None:
    """Raises the SDK's APIError."""
    try:
        answer.raise_for_status()
    except HTTPError as error:
        with suppress(KeyError, TypeError):
            create_api_error_from_http_exception(error)
        # Podman words a failed push or pull as a line of its progress, which has no `message`.
        said = answer.json()
        why = said.get("error") if isinstance(said, dict) else None
        raise APIError(str(error), answer, why or answer.text.strip()) from error


def _unreachable(endpoint: Endpoint, error: BaseException) -> str:
    """Why the first request failed, and what to do."""
    causes = [error]
    while cause := causes[-1].__context__:
        causes.append(cause)
    if endpoint.scheme == "unix":
        if any(isinstance(cause, PermissionError) for cause in causes):
            return (
                f"you may not use the Docker engine at {endpoint}. Join its group with "
                "`sudo usermod -aG docker $USER`, then log in again."
            )
        return (
            f"no Docker engine answers at {endpoint}. Install or start Docker, or point "
            "DOCKER_HOST at its socket. For Podman, run `systemctl --user start podman.socket`."
        )
    start = f"cannot reach the engine at {endpoint}"
    for cause in causes:
        if isinstance(cause, SshFailed):
            return f"{start}: {cause}"
        if isinstance(cause, ssl.SSLError) and endpoint.tls:
            return (
                f"{start}: TLS failed ({getattr(cause, 'verify_message', None) or cause.reason}). "
                f"Check that it speaks TLS, and ca.pem, cert.pem and key.pem in "
                f"{endpoint.tls.folder}."
            )
    said = getattr(causes[-1], "strerror", None) or "no engine's answer came"
    fix = "Check the address, and that the engine is running."
    if endpoint.scheme == "tcp":
        fix += " If it needs TLS, check DOCKER_TLS_VERIFY=1 and DOCKER_CERT_PATH."
    return f"{start}: {said}. {fix}"


class Streams:
    """A process's standard streams, as the engine carries them over one socket."""

    def __init__(self, connection: Duplex, *, terminal: bool = False) -> None:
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


class _Refused(EgressError):
    """The engine would not hand over a process's streams."""


class _Client(docker.APIClient):
    """Podman finds that a container cannot start as it attaches. This says so at `start`."""

    def __init__(self, version: str, timeout: int, unstartable: dict[str, str]) -> None:
        super().__init__(f"unix://{DOCKER_SOCKET}", version, timeout=timeout)
        self._unstartable = unstartable

    def start(self, container: Any, *arguments: Any, **options: Any) -> None:
        if why := self._unstartable.pop(container, None):
            raise APIError(why, explanation=why)
        super().start(container, *arguments, **options)

    def _raise_for_status(self, response: Response) -> None:
        check_status(response)


class DockerEngine:
    """One connection pool to the engine. Safe across threads."""

    def __init__(self) -> None:
        self.endpoint = find_endpoint()
        self.socket = Path(self.endpoint.path or DOCKER_SOCKET)
        """On the engine's machine. It is never mounted into a workload."""
        self._dialer = Dialer(self.endpoint)
        self._adapter = Adapter(self._dialer)
        self._about: About | None = None
        self._asking = threading.Lock()
        self._unstartable: dict[str, str] = {}
        """For a container, why."""
        try:
            self._version = self._client("1.41", FIRST_ANSWER_SECONDS).version(api_version=False)
            newest = self._version["ApiVersion"]
        except (DockerException, OSError, KeyError, TypeError) as error:
            self._adapter.close()
            raise EgressError(_unreachable(self.endpoint, error)) from error
        self.api = self._client(api_version(self._version.get("MinAPIVersion") or newest, newest))
        self.is_podman = kind_of(self._version) == "Podman"

    @property
    def about(self) -> About:
        """Asked for once, when it is first needed."""
        with self._asking, explained("describe itself"):
            if not self._about:
                info = self.api.info()
                self._about = describe(self.endpoint, self._version, info, self._controllers)
            return self._about

    @property
    def seems_local(self) -> bool:
        """Whether it runs on this kernel, as far as its socket and its version tell."""
        same_kernel = self._version.get("KernelVersion") == os.uname().release
        return self.endpoint.scheme == "unix" and same_kernel

    def close(self) -> None:
        self.api.close()

    def cut(self) -> None:
        """For one that has fallen silent: whatever waits for it fails at once."""
        self._dialer.cut()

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
        if "NanoCpus" in host:
            # Some engines refuse a limit that they cannot keep. `weaker_on` tells the user.
            for limit in self.about.ignored_limits:
                host = {key: value for key, value in host.items() if key not in LIMIT_KEYS[limit]}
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
            if self.is_podman:
                # It keeps a container whose namespaces others share, unless they go with it.
                options = {"force": 1, "depend": 1, "v": 1, "ignore": 1, "timeout": 0}
                self.libpod("DELETE", f"containers/{container}", params=options)
                return
            try:
                self.api.remove_container(container, v=True, force=True)
            except APIError as error:
                if "already in progress" not in str(error):
                    raise
                self.api.wait(container, timeout=120, condition="removed")

    def libpod(self, method: str, path: str, **options: Any) -> Response:
        return self.ask(method, path, api=LIBPOD, timeout=self.api.timeout, **options)

    def ask(self, method: str, path: str, *, api: str = "", **options: Any) -> Response:
        """For what the SDK cannot say. Unlike its calls, this waits for as long as it takes."""
        url = f"{self.api.base_url}/{api or f'v{self.api.api_version}'}/{path}"
        answer: Response = self.api.request(method, url, **options)
        check_status(answer)
        return answer

    def is_surely_running(self, path: str) -> bool:
        """For `containers/ID` or `exec/ID`. The engine may keep silent while it handles an exit."""
        url = f"{self.api.base_url}/v{self.api.api_version}/{path}/json"
        seconds = SILENT_SECONDS if self.endpoint.scheme == "unix" else REMOTE_SILENT_SECONDS
        with suppress(OSError, ValueError):
            found = self.api.get(url, timeout=seconds).json()
            return bool(found.get("State", found).get("Running"))
        return False

    def attach(self, container: str, *, terminal: bool = False) -> Streams:
        """To a container's main process. Do it before the start, so nothing is missed."""
        query = f"stream=1&stdin=1&stdout=1&stderr=1&detachKeys={NO_DETACH_KEYS}"
        try:
            connection = self._hijack(f"/containers/{container}/attach?{query}")
        except _Refused as refusal:
            if not (why := str(refusal).partition(" for attach: ")[2]):
                raise
            self._unstartable[container] = why
            connection, other_end = socket.socketpair()
            other_end.close()
        return Streams(connection, terminal=terminal)

    def start_exec(self, job: str, *, terminal: bool = False) -> Streams:
        connection = self._hijack(f"/exec/{job}/start", {"Detach": False, "Tty": terminal})
        return Streams(connection, terminal=terminal)

    def _hijack(self, path: str, body: dict[str, Any] | None = None) -> Duplex:
        """A two-way stream to a process. The SDK's can lose the first bytes in its own buffer."""
        content = json.dumps(body).encode() if body else b""
        head = (
            f"POST /v{self.api.api_version}{path} HTTP/1.1\r\nHost: docker\r\n"
            "Connection: Upgrade\r\nUpgrade: tcp\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(content)}\r\n\r\n"
        )
        with explained("attach to a container"):
            stream = self._dialer.for_streams()
        try:
            with explained("attach to a container"):
                stream.settimeout(self.api.timeout)
                stream.sendall(head.encode() + content)
                answer = b""
                while not answer.endswith(b"\r\n\r\n"):
                    if not (byte := stream.recv(1)):
                        raise ConnectionResetError
                    answer += byte
                if answer.split()[1] not in (b"101", b"200"):
                    detail = stream.recv(65536).decode(errors="replace").strip()
                    with suppress(ValueError, KeyError, TypeError):
                        detail = json.loads(detail)["message"]
                    raise _Refused(f"Docker could not attach to a container: {detail}")
                stream.settimeout(None)
        except BaseException:
            stream.close()
            raise
        return stream

    def _controllers(self) -> list[str]:
        return list(self.libpod("GET", "info").json()["host"].get("cgroupControllers") or ())

    def _client(self, version: str, timeout: int = 300) -> docker.APIClient:
        client = _Client(version, timeout, self._unstartable)
        client.mount("http+docker://", self._adapter)
        # Proxy variables and .netrc have no bearing on the way to an engine.
        client.trust_env = False
        return client


def tags_of(image: Mapping[str, Any]) -> list[str]:
    """As Docker lists them. Podman puts a registry before a name that was given none."""
    tags = image.get("RepoTags") or ()
    return [tag.removeprefix("localhost/").removeprefix("docker.io/library/") for tag in tags]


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
