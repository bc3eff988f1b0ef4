"""Where the engine is, found as the docker command finds it."""

import hashlib
import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from egress.errors import EgressError

DOCKER_SOCKET = Path("/var/run/docker.sock")
PLAIN_PORT, TLS_PORT = 2375, 2376
FORMS = "Write unix:///PATH, ssh://[USER@]HOST[:PORT][/SOCKET] or tcp://HOST[:PORT]."


@dataclass(frozen=True)
class Tls:
    folder: Path
    """Of ca.pem, cert.pem and key.pem, each of which may be missing."""
    verifies: bool = True


@dataclass(frozen=True)
class Endpoint:
    scheme: Literal["unix", "ssh", "tcp"]
    path: str = ""
    """Of the socket. With ssh it is on the other machine, and may be left to docker there."""
    host: str = ""
    port: int | None = None
    user: str = ""
    tls: Tls | None = None

    def __str__(self) -> str:
        if self.scheme == "unix":
            return self.path
        host = f"[{self.host}]" if ":" in self.host else self.host
        user, port = self.user and f"{self.user}@", f":{self.port}" if self.port else ""
        return f"{self.scheme}://{user}{host}{port}{self.path}"

    @property
    def is_private(self) -> bool:
        """Whether what is sent to it can be read by nobody on the way."""
        verified = self.tls is not None and self.tls.verifies
        return self.scheme != "tcp" or verified or is_loopback(self.host)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def find_endpoint() -> Endpoint:
    """DOCKER_HOST, else DOCKER_CONTEXT, else the current context, else a usual socket."""
    folder = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    if host := os.environ.get("DOCKER_HOST", "").strip():
        verifies = bool(os.environ.get("DOCKER_TLS_VERIFY"))
        tls = Tls(Path(os.environ.get("DOCKER_CERT_PATH") or folder), verifies)
        return parse(host, "DOCKER_HOST", tls if verifies or os.environ.get("DOCKER_TLS") else None)
    name = os.environ.get("DOCKER_CONTEXT") or _read(folder / "config.json").get("currentContext")
    if name and name != "default":
        return _context(folder / "contexts", str(name))
    return Endpoint("unix", str(next(filter(os.path.exists, usual_sockets()), DOCKER_SOCKET)))


def find_socket() -> Path:
    """The engine's socket, on the engine's machine. Over the network, its likeliest place."""
    return Path(find_endpoint().path or DOCKER_SOCKET)


def usual_sockets() -> list[Path]:
    """Docker's, then Podman's. None is in a folder in which another user could have put it."""
    home, runtime = Path.home(), os.environ.get("XDG_RUNTIME_DIR")
    own = Path(runtime if runtime and runtime.startswith("/") else f"/run/user/{os.getuid()}")
    return [
        DOCKER_SOCKET,
        own / "docker.sock",
        home / ".docker/run/docker.sock",
        home / ".docker/desktop/docker.sock",
        home / ".colima/default/docker.sock",
        home / ".config/colima/default/docker.sock",
        own / "podman/podman.sock",
        Path("/run/podman/podman.sock"),
        home / ".local/share/containers/podman/machine/podman.sock",
    ]


def parse(text: str, source: str, tls: Tls | None = None) -> Endpoint:
    """No error repeats `text`, which may hold a password."""
    if text.startswith("unix://"):
        return Endpoint("unix", text.removeprefix("unix://") or str(DOCKER_SOCKET))
    try:
        url = urlsplit(text if "://" in text else f"tcp://{text}")
        port, user = url.port, unquote(url.username or "")
    except ValueError:
        raise EgressError(f"{source} is not the address of an engine. {FORMS}") from None
    if url.password is not None:
        raise EgressError(f"{source} holds a password, which no engine takes. {FORMS}")
    # ssh matches the names in its config by their case, which `hostname` loses.
    host = re.sub(r":\d*$", "", url.netloc.rpartition("@")[2]).strip("[]")
    path = "" if url.path == "/" else unquote(url.path)
    # A name that began with a hyphen would be an option to ssh.
    is_sound = re.fullmatch(r"([\w:][\w.:%-]*)?", host) and (user + path).isprintable()
    if is_sound and not (url.query or url.fragment or user.startswith("-") or port == 0):
        if url.scheme == "ssh" and host:
            return Endpoint("ssh", path, host, port, user)
        if url.scheme == "tcp" and not user and not path:
            port = port or (TLS_PORT if tls else PLAIN_PORT)
            return Endpoint("tcp", host=host or "localhost", port=port, tls=tls)
    raise EgressError(f"{source} is not the address of an engine. {FORMS}")


def _context(contexts: Path, name: str) -> Endpoint:
    # Not by the SDK's ContextAPI. With no config.json, that reads contexts from the current
    # folder, which a workload may have written.
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()
    try:
        found = _read(contexts / "meta" / digest / "meta.json")["Endpoints"]["docker"]
        host, unverified = str(found["Host"]), bool(found.get("SkipTLSVerify"))
    except (KeyError, TypeError):
        raise EgressError(
            f"there is no Docker context {name!r}. Choose one from `docker context ls`."
        ) from None
    folder = contexts / "tls" / digest / "docker"
    tls = Tls(folder, not unverified) if unverified or folder.is_dir() else None
    return parse(host, f"the host of the Docker context {name!r}", tls)


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes().strip() or "{}"))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return {}
    except (ValueError, TypeError) as error:
        raise EgressError(f"{path} is not a JSON object ({error}). Mend or remove it.") from None
