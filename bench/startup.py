"""How long a sandbox takes to start, and to run one more command, against Docker alone."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from unittest import mock

from bench.rows import Row
from egress import Sandbox
from egress.backends.docker.images.catalog import default_image


def measure(quick: bool) -> list[Row]:
    image = default_image()
    # The runs are not the user's, so they stay off the user's list.
    with tempfile.TemporaryDirectory() as state, mock.patch.dict(os.environ, XDG_STATE_HOME=state):
        starts = interleave(
            1 if quick else 5,
            {
                "egress run": lambda: run(sys.executable, "-m", "egress", "run", "--", "true"),
                "docker run": lambda: run("docker", "run", "--rm", image, "true"),
            },
        )
        with Sandbox() as box:
            container = f"egress-{box.run_id}-workload"
            commands = interleave(
                3 if quick else 15,
                {
                    "Sandbox.exec": lambda: box.exec(["true"]),
                    "docker exec": lambda: run("docker", "exec", container, "true"),
                },
            )
    return [
        compared("`egress run -- true`", starts, at_most=5),
        compared("a second command in a sandbox", commands, at_most=1.5),
    ]


def compared(work: str, samples: dict[str, list[float]], at_most: float) -> Row:
    subject, baseline = samples
    return Row(
        work=work, unit="ms", samples=samples, subject=subject, baseline=baseline, at_most=at_most
    )


def interleave(repeats: int, jobs: dict[str, Callable[[], object]]) -> dict[str, list[float]]:
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(repeats + 1):
        for name, job in jobs.items():
            began = time.perf_counter()
            job()
            samples[name].append((time.perf_counter() - began) * 1000)
    # The first round builds images and warms caches.
    return {name: times[1:] for name, times in samples.items()}


def run(*command: str) -> str:
    done = subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    return done.stdout.decode().strip()
