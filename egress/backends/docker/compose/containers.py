"""The services' containers. They are Compose's, so they stay, stopped, until `down`."""

import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from docker.errors import APIError

from egress.backends.docker.engine import DockerEngine, explained
from egress.errors import EgressError
from egress.sandbox.run_lock import RUN_LABEL, RunLock

COMPOSE_LABEL = "egress.compose"
TRIPWIRE_LABEL = "egress.tripwire"
PROJECT_LABEL = "com.docker.compose.project"
RESTART_SECONDS = 5
"""How long every service may be stopped before the run is over: `restart` takes a moment."""
PAUSE = 0.05
LIVE_STATES = ("running", "paused", "restarting")


class Containers:
    def __init__(self, engine: DockerEngine, run_lock: RunLock) -> None:
        self._engine = engine
        self._killed = threading.Event()
        self.label = f"{COMPOSE_LABEL}={run_lock.path}"

    def kill(self) -> None:
        self._killed.set()
        # One may have just ended; and if the engine is gone, waiting for them says so.
        with suppress(EgressError, OSError):
            for each in self._all():
                if each["State"] in LIVE_STATES:
                    with suppress(APIError):
                        self._engine.api.kill(each["Id"])

    def await_end(self) -> None:
        """Until they have been removed, or have all stopped for good."""
        deadline = time.monotonic() + RESTART_SECONDS
        while (found := self._all()) and time.monotonic() < deadline:
            if self._killed.wait(PAUSE):
                return
            for each in found:
                if each["State"] in LIVE_STATES:
                    with explained("wait for a service"), suppress(APIError):
                        self._engine.api.wait(each["Id"], timeout=None)
                    deadline = time.monotonic() + RESTART_SECONDS

    def _all(self) -> list[dict[str, Any]]:
        return _services(self._engine, self.label)


def runs_of(engine: DockerEngine, project: str) -> dict[str, Path]:
    """The runs that the project's containers belong to, with their run locks."""
    labels = [each["Labels"] for each in _services(engine, f"{PROJECT_LABEL}={project}")]
    return {each[RUN_LABEL]: Path(each[COMPOSE_LABEL]) for each in labels}


def _services(engine: DockerEngine, label: str) -> list[dict[str, Any]]:
    """`docker commit` hands labels on to the user's own containers, but not the way in."""
    with explained("list the services"):
        found = engine.api.containers(all=True, filters={"label": label})
    return [
        each
        for each in found
        if each["HostConfig"]["NetworkMode"] == f"container:{each['Labels'].get(TRIPWIRE_LABEL)}"
    ]


def service_labels(run_lock: RunLock, tripwire: str) -> dict[str, str]:
    return {COMPOSE_LABEL: str(run_lock.path), RUN_LABEL: run_lock.run, TRIPWIRE_LABEL: tripwire}


def is_held(run_lock: Path) -> bool:
    try:
        dead = RunLock.if_dead(run_lock)
    except (FileNotFoundError, NotADirectoryError):
        return False
    if dead:
        dead.abandon()
    return dead is None
