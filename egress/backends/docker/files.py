"""Files into and out of a container, through the engine, so its image needs no tools."""

import base64
import io
import json
import posixpath
import tarfile
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import msgspec
from docker.errors import APIError, NotFound

from egress.audit.folder import user_directory
from egress.backends.docker.engine import DockerEngine, check_status, explained
from egress.errors import EgressError
from egress.sandbox.image_contents import FileEntry

MAX_LINKS = 8
LARGEST_READ = 100 * 10**6
"""Room for cargo itself, which alone knows its default registry."""


class Link(NamedTuple):
    target: str


def outside[T](targets: Iterable[str], entries: Mapping[str, T]) -> dict[str, T]:
    """Those that are in none of these mounts. The engine writes through one, to the host."""
    mounted = list(targets)
    return {
        path: entry
        for path, entry in entries.items()
        if not any(map(PurePosixPath(path).is_relative_to, mounted))
    }


def put(
    engine: DockerEngine, container: str, entries: Mapping[str, FileEntry | Link], below: str = "/"
) -> None:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path, entry in entries.items():
            member = tarfile.TarInfo(posixpath.relpath(path, "/"))
            if isinstance(entry, Link):
                member.type, member.linkname = tarfile.SYMTYPE, entry.target
                archive.addfile(member)
                continue
            member.type = tarfile.DIRTYPE if entry.content is None else tarfile.REGTYPE
            member.mode, member.uid, member.gid = entry.mode, entry.uid, entry.gid
            member.size, member.mtime = len(entry.content or b""), int(time.time())
            archive.addfile(member, io.BytesIO(entry.content or b""))
    api = engine.api
    url = f"{api.base_url}/v{api.api_version}/containers/{container}/archive"
    # Unless told, Podman gives every file to the container's user.
    query = {"path": below, "copyUIDGID": "false"}
    with explained(f"write {', '.join(entries)} in the sandbox"):
        check_status(api.put(url, packed.getvalue(), params=query, timeout=api.timeout))


def resolve(engine: DockerEngine, container: str, path: str) -> str | None:
    """The path itself, or if it is a link, where that leads. None if nothing is at `path`."""
    api = engine.api
    url = f"{api.base_url}/v{api.api_version}/containers/{container}/archive"
    with explained(f"look for {path} in the sandbox"):
        reply = api.head(url, params={"path": path})
    if not reply.ok:
        return None
    status = json.loads(base64.b64decode(reply.headers["X-Docker-Container-Path-Stat"]))
    return str(status["linkTarget"] or path)


def get(
    engine: DockerEngine, container: str, path: str, links: int = MAX_LINKS
) -> dict[str, bytes]:
    """The file, or the files below a folder, by path. Links are followed inside the container."""
    packed = bytearray()
    with explained(f"read {path} in the container"):
        try:
            pieces, status = engine.api.get_archive(container, path)
        except NotFound:
            return {}
        except APIError as error:
            if "not a directory" in str(error) or "too many l" in str(error):
                return {}
            raise
        for piece in pieces:
            packed += piece
            if len(packed) > LARGEST_READ + 2 * tarfile.RECORDSIZE:
                raise EgressError(
                    f"{path} is larger than {LARGEST_READ:,} bytes, the most that is read."
                )
    found: dict[str, bytes] = {}
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        for member in archive:
            name = posixpath.normpath(posixpath.join(path, member.name.partition("/")[2]))
            if member.issym() and links:
                beside = posixpath.join(posixpath.dirname(name), member.linkname)
                target = posixpath.normpath((status or {}).get("linkTarget") or beside)
                behind = get(engine, container, target, links - 1)
                found |= {name + p.removeprefix(target): data for p, data in behind.items()}
            elif (member.isfile() or member.islnk()) and (file := archive.extractfile(member)):
                found[name] = file.read()
    return found


def memos() -> list[tuple[str, Path]]:
    """The files of `ImageContent.remembered`, each with its image's id."""
    found = _cache().glob(f"*/{'[0-9a-f]' * 64}-*.json")
    return [(memo.name.partition("-")[0], memo) for memo in found]


def _cache() -> Path:
    return user_directory("XDG_CACHE_HOME", ".cache")


class ImageContent:
    """An image's files and variables, read from a container that is never started."""

    def __init__(
        self,
        engine: DockerEngine,
        image: Mapping[str, Any],
        labels: dict[str, str],
        *,
        used_once: bool = False,
    ) -> None:
        self.config: Mapping[str, Any] = image.get("Config") or {}
        env = self.config.get("Env") or ()
        self.env: Mapping[str, str] = dict(line.split("=", 1) for line in env if "=" in line)
        self._engine = engine
        self.id, self.architecture = str(image["Id"]), str(image.get("Architecture"))
        self._labels, self._used_once = labels, used_once
        self._container: str | None = None

    def read(self, path: str) -> dict[str, bytes]:
        return get(self._engine, self._opened(), path)

    def has(self, path: str) -> bool:
        return self.resolve(path) is not None

    def resolve(self, path: str) -> str | None:
        return resolve(self._engine, self._opened(), path)

    def remembered[T](self, kind: str, key: str, type: type[T], find: Callable[[], T]) -> T:
        """Kept by the image's id, as reading an image costs as much as starting it."""
        if self._used_once:
            return find()
        name = f"{self.id.partition(':')[2]}-{key.encode().hex()}.json"
        memo = _cache() / kind / name
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(memo.read_bytes(), type=type)
        found = find()
        with suppress(OSError):
            memo.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            memo.write_bytes(msgspec.json.encode(found))
        return found

    def close(self) -> None:
        if self._container:
            self._engine.remove(self._container)
            self._container = None

    def _opened(self) -> str:
        if self._container is None:
            self._container = self._engine.create(
                None, image=self.id, Cmd=["none"], Labels=self._labels, host={"NetworkMode": "none"}
            )
        return self._container
