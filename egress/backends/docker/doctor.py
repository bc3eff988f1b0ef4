"""Whether this machine can run a sandbox."""

import shutil
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from egress.audit.folder import runs_directory, writing_state
from egress.backends.docker.engine import DockerEngine, explained
from egress.backends.docker.images.catalog import Images
from egress.backends.docker.single_container import SingleContainer
from egress.errors import EgressError
from egress.launch.prepare import host_bundle
from egress.policy.model import Policy
from egress.policy.units import format_size
from egress.sandbox.resources import RunPlan
from egress.sandbox.run import Run

Health = Literal["ok", "warning", "failed"]
LITTLE_ROOM = 2 * 10**9
LIMITS = {"MemoryLimit": "memory", "PidsLimit": "processes", "CpuCfsQuota": "processors"}


class Check(NamedTuple):
    name: str
    state: Health
    detail: str


def examine() -> Iterator[Check]:
    yield _try("certificates", _certificates)
    yield _try("run folders", _free_space)
    try:
        engine = DockerEngine()
        with explained("describe itself"):
            info = engine.api.info()
    except EgressError as error:
        yield Check("engine", "failed", str(error))
        return
    found = f"Docker {info['ServerVersion']} at {engine.socket}"
    if "rootless" in str(info.get("SecurityOptions")) or "Desktop" in info["OperatingSystem"]:
        yield Check(
            "engine", "warning", f"{found}: rootless Docker and Docker Desktop are untested"
        )
    else:
        yield Check("engine", "ok", found)
    if lacking := ", ".join(what for key, what in LIMITS.items() if not info.get(key)):
        yield Check("limits", "warning", f"the kernel cannot limit {lacking}. Turn on its cgroups.")
    else:
        yield Check("limits", "ok", ", ".join(LIMITS.values()))
    yield (images := _try("images", lambda: _images(engine)))
    if images.state == "ok":
        yield _try("sandbox", _trial)


def _try(name: str, check: Callable[[], tuple[Health, str]]) -> Check:
    try:
        return Check(name, *check())
    except (EgressError, OSError) as error:
        return Check(name, "failed", str(error))


def _certificates() -> tuple[Health, str]:
    if count := host_bundle().count("BEGIN CERTIFICATE"):
        return "ok", f"{count} trusted"
    return "failed", "the CA bundle is empty. Install ca-certificates, or mend SSL_CERT_FILE."


def _free_space() -> tuple[Health, str]:
    with writing_state():
        runs_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    free = shutil.disk_usage(runs_directory()).free
    found = f"{runs_directory()}, {format_size(free)} free"
    if free < LITTLE_ROOM:
        return "warning", f"{found}. A full disk stops a run: see `egress clean --older-than`."
    return "ok", found


def _images(engine: DockerEngine) -> tuple[Health, str]:
    images = Images(engine, pull=False)
    tags = (images.gateway_tag, images.workload_tag)
    if all(map(engine.image, tags)):
        return "ok", ", ".join(tags)
    return "warning", "not built yet, so no sandbox was tried. Run `egress setup`."


def _trial() -> tuple[Health, str]:
    """A real run, which is then taken off the list so that it is not "the latest"."""
    run = Run(SingleContainer(RunPlan(policy=Policy(task="doctor"), command=["true"])))
    try:
        run.start()
        status = run.resources.wait()
    finally:
        ending = run.close()
        shutil.rmtree(run.resources.prepared.folder.path)
    if status or ending.outcome != "exited":
        return "failed", ending.message or f"`true` exited with {status}"
    return "ok", "one started, and its self-check proved the isolation"
