"""Ending a workload that passes its time limit or its disk limit.

Few storage drivers can enforce a quota themselves, so what the workload has written is measured.
"""

import signal
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from docker.errors import APIError, NotFound
from msgspec import Struct

from egress.backends.docker import loopback
from egress.backends.docker.engine import CONFINED, DockerEngine, bind, explained
from egress.backends.docker.helper import Reach, stop
from egress.backends.docker.images.catalog import python
from egress.errors import EgressError
from egress.in_container.usage import tree_size
from egress.records import RunOutcome
from egress.sandbox.commands import GRACE_SECONDS
from egress.sandbox.limit_watch import BaseLimitWatch
from egress.sandbox.run_lock import ROLE_LABEL

PAUSE = 0.1


class Watched(Struct, frozen=True, kw_only=True):
    """A workload and its limits, as plain data that another process can be given."""

    label: str
    """That of the workload's containers."""
    tripwire: str
    helper: Reach | None
    own_image: str
    usage_labels: dict[str, str]
    folders: dict[str, int]
    """The writable folders, each with its size before the run."""
    volumes: dict[str, int]
    disk: int
    timeout: float
    earlier: int = 0
    """What counts against `disk` from the start, as a named sandbox's image holds it."""
    spare: int = 0
    """What is allowed beyond `disk`, so that a full sandbox can be started to clean it up."""
    growth_note: str | None = None
    """A file for the growth of the folders and volumes at the latest look."""
    deadline: float = 0
    """On the monotonic clock, which a machine's processes share."""


class Containers:
    """A workload's: those that have its label, and are inside its tripwire's network."""

    def __init__(self, engine: DockerEngine, watched: Watched) -> None:
        self._engine, self._watched = engine, watched

    def all(self) -> list[dict[str, Any]]:
        with explained("list the workload's containers"):
            found = self._engine.api.containers(all=True, filters={"label": self._watched.label})
        inside = f"container:{self._watched.tripwire}"
        found = [each for each in found if each["Labels"].get(ROLE_LABEL) != loopback.ROLE]
        return [each for each in found if self._network_of(each) == inside]

    def _network_of(self, listed: dict[str, Any]) -> str | None:
        if self._engine.is_podman:  # Its list does not say.
            with explained("look at a container of the workload's"):
                try:
                    listed = self._engine.api.inspect_container(listed["Id"])
                except NotFound:
                    return None
        return str(listed["HostConfig"]["NetworkMode"])

    def running(self) -> list[str]:
        live = ("running", "paused", "restarting")
        return [each["Id"] for each in self.all() if each["State"] in live]

    def signal(self, number: int = signal.SIGKILL) -> None:
        # One may have just ended; and if the engine is gone, waiting for them says so.
        with suppress(EgressError, OSError):
            for container in self.running():
                with suppress(APIError):
                    self._engine.api.kill(container, int(number))


class VolumeSizes:
    """From a container of our own, as only root may read a volume.

    The engine's own answer sizes everything on the machine, and for one caller at a time.
    """

    def __init__(self, engine: DockerEngine, labels: dict[str, str], image: str) -> None:
        self._engine, self._labels, self._image = engine, labels, image
        self._creating = threading.Lock()
        self._closed = False

    def of(self, names: Iterable[str]) -> dict[str, int]:
        """Those that do not exist are left out."""
        places = {n: found["Mountpoint"] for n in names if (found := self._engine.volume(n))}
        with explained("measure the workload's volumes"):
            return dict(zip(places, self._measure(places), strict=True)) if places else {}

    def close(self) -> None:
        """No container is made after this, so the cleaning up finds them all."""
        with self._creating:
            self._closed = True

    def _measure(self, places: dict[str, str]) -> list[int]:
        # By path: mounting one by name would create it, or keep Compose from removing it.
        mounts = [bind(place, f"/volumes/{name}") for name, place in places.items()]
        host = {"Mounts": mounts, "NetworkMode": "none", "CapAdd": ["DAC_READ_SEARCH"]}
        with self._creating:
            if self._closed:
                raise EgressError("the run is over.")
            container = self._engine.create(
                None,
                image=self._image,
                Cmd=python("usage", *(mount["Target"] for mount in mounts)),
                User="0:0",
                Labels=self._labels,
                host=CONFINED | host,
            )
        errors = bytearray()
        try:
            with closing(self._engine.attach(container)) as streams:
                self._engine.api.start(container)
                sizes = [int(line) for line in streams.lines(errors)]
        finally:
            self._engine.remove(container)
        if len(sizes) != len(places):
            raise EgressError(f"no size came for a volume. {errors.decode(errors='replace')}")
        return sizes


class LimitWatch(BaseLimitWatch):
    def __init__(
        self,
        engine: DockerEngine,
        watched: Watched,
        over: threading.Event,
        decide: Callable[[RunOutcome, str], bool],
        kill: Callable[[], None] | None = None,
        notify: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._engine, self._watched = engine, watched
        self._containers = Containers(engine, watched)
        super().__init__(watched, over, decide, kill or self._containers.signal, notify)
        self.sizes = VolumeSizes(engine, watched.usage_labels, watched.own_image)

    def _is_running(self) -> bool:
        return bool(self._containers.running())

    def _terminate(self) -> None:
        if self._watched.helper:
            # The container's own process only waits, and its end would kill the commands.
            stop(self._engine, self._watched.helper, "--all", GRACE_SECONDS)
            return
        self._containers.signal(signal.SIGTERM)
        killed_at = time.monotonic() + GRACE_SECONDS
        with suppress(EgressError):
            while self._containers.running() and time.monotonic() < killed_at:
                time.sleep(PAUSE)

    def _disk_used_before(self) -> int:
        return self._watched.earlier + noted_growth(self._watched)

    def _disk_used(self) -> int:
        """The containers' layers, and the growth of their volumes and writable folders."""
        watched = self._watched
        grown = sum(max(tree_size(folder) - size, 0) for folder, size in watched.folders.items())
        found = []
        has_room = grown <= watched.disk + watched.spare
        if has_room and (ids := [each["Id"] for each in self._containers.all()]):
            with explained("measure the workload's files"):
                found = self._engine.api.containers(all=True, size=True, filters={"id": [*ids]})
        mounts = (mount for each in found for mount in each["Mounts"])
        names = {mount["Name"] for mount in mounts if mount["Type"] == "volume" and mount["RW"]}
        sizes = self.sizes.of(names).items()
        grown += sum(max(size - watched.volumes.get(name, 0), 0) for name, size in sizes)
        if watched.growth_note:
            with suppress(OSError):
                Path(watched.growth_note).write_text(str(grown))
        return watched.earlier + grown + sum(max(each.get("SizeRw", 0), 0) for each in found)


def noted_growth(watched: Watched) -> int:
    with suppress(OSError, ValueError):
        return int(Path(watched.growth_note).read_text()) if watched.growth_note else 0
    return 0
