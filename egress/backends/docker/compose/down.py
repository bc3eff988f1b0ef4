"""`docker compose down`, and then waiting for the log's seal."""

import subprocess
import time
from contextlib import closing

from egress.backends.docker import cleanup
from egress.backends.docker.compose.containers import PAUSE, is_held, runs_of
from egress.backends.docker.compose.program import Compose
from egress.backends.docker.engine import DockerEngine
from egress.errors import EgressError

PATIENCE = 120


def take_down(compose: Compose, *, volumes: bool) -> list[str]:
    """Gives the ids of the runs that the project's containers belonged to."""
    with closing(DockerEngine()) as engine:
        runs = runs_of(engine, compose.read().name)
        command = compose.command("down", "--remove-orphans", *(["--volumes"] if volumes else []))
        if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
            raise EgressError("Compose could not take the project down. See what it says above.")
        deadline = time.monotonic() + PATIENCE
        while held := [run for run, run_lock in runs.items() if is_held(run_lock)]:
            if time.monotonic() > deadline:
                raise EgressError(f"the services are gone, but run {held[0]} has not ended.")
            time.sleep(PAUSE)
        cleanup.sweep(engine)
    return list(runs)
