"""Watching how much a workload has written. Few storage drivers can enforce a quota themselves."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress

from docker.errors import NotFound

from egress.backends.docker.engine import DockerEngine, bind, explained
from egress.backends.docker.gateway_containers import CONFINED
from egress.backends.docker.images.catalog import python
from egress.backends.docker.streams import Streams
from egress.errors import EgressError
from egress.in_container.usage import tree_size

FASTEST_WRITE = 10**9
"""Bytes a second. The next look is due when the room left could have been filled at this rate."""
SHORTEST_PAUSE, LONGEST_PAUSE = 0.5, 60
FAILED_LOOKS = 10
"""One can fail because a container has just gone. After this many in a row, nobody is watching."""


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
        places = {}
        with explained("measure the workload's volumes"):
            for name in names:
                with suppress(NotFound):
                    places[name] = self._engine.api.inspect_volume(name)["Mountpoint"]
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
            with closing(Streams.of(self._engine, container)) as streams:
                self._engine.api.start(container)
                sizes = [int(line) for line in streams.lines(errors)]
        finally:
            self._engine.remove(container)
        if len(sizes) != len(places):
            raise EgressError(f"no size came for a volume. {errors.decode(errors='replace')}")
        return sizes


class DiskWatch:
    """Counts the containers' layers, and the growth of their volumes and writable folders."""

    def __init__(
        self,
        engine: DockerEngine,
        sizes: VolumeSizes,
        *,
        containers: Callable[[], list[str]],
        folders: Mapping[str, int],
        volumes: Mapping[str, int],
        limit: int,
    ) -> None:
        """`containers` gives their ids as they are now. The sizes are those before the run."""
        self._engine, self._sizes, self._containers, self._limit = engine, sizes, containers, limit
        self._folders, self._volumes = folders, volumes

    def watch(
        self, over: threading.Event, on_excess: Callable[[int], None], *, at_once: bool = False
    ) -> None:
        """`at_once` is for a workload that has been running already, and may have no room left."""
        used, cost, failures = self._limit if at_once else 0, 0.0, 0
        while True:
            pause = min((self._limit - used) / FASTEST_WRITE, LONGEST_PAUSE)
            if over.wait(max(0 if failures else pause, SHORTEST_PAUSE, cost)):
                return
            began = time.monotonic()
            try:
                used, failures = self._used(), 0
            except EgressError:
                if (failures := failures + 1) == FAILED_LOOKS:
                    raise
            cost = time.monotonic() - began
            if used > self._limit:
                on_excess(used)
                return

    def _used(self) -> int:
        grown = sum(max(tree_size(folder) - size, 0) for folder, size in self._folders.items())
        if grown > self._limit or not (ids := self._containers()):
            return grown
        with explained("measure the workload's files"):
            found = self._engine.api.containers(all=True, size=True, filters={"id": [*ids]})
        grown += sum(max(each.get("SizeRw", 0), 0) for each in found)
        names = {m["Name"] for each in found for m in each["Mounts"] if m["Type"] == "volume"}
        sizes = self._sizes.of(names).items()
        return grown + sum(max(size - self._volumes.get(name, 0), 0) for name, size in sizes)
