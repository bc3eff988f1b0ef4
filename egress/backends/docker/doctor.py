"""Whether this machine and its engine can run a sandbox."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Literal, NamedTuple

from egress.audit.folder import runs_directory, writing_state
from egress.backends.docker.about import LIMITS
from egress.backends.docker.engine import CONFINED, DockerEngine, explained
from egress.backends.docker.images.catalog import Images, python
from egress.backends.docker.single_container import SingleContainer
from egress.backends.docker.weaker import CGROUPS_FIX, may_send_secrets
from egress.errors import EgressError
from egress.in_container import try_limits
from egress.launch.prepare import host_bundle
from egress.policy.model import Policy
from egress.policy.units import format_size
from egress.sandbox.resources import RunPlan
from egress.sandbox.run import Run

Health = Literal["ok", "warning", "failed"]
LITTLE_ROOM = 2 * 10**9
SELINUX = (
    "it confines containers with SELinux, which was not tried. That may deny a sandbox its mounts, "
    "and our containers each other's sockets: look for them in `sudo ausearch -m avc`."
)
SNAP = (
    "Docker from the snap is known to refuse no-new-privileges, which every container of ours has. "
    "If no sandbox starts, install Docker from your distribution's packages or from Docker's."
)
CLEAR = "it is reached without verified TLS, so a run that has secrets is refused."
DESKTOP = "no engine in a desktop VM was tried."


class Check(NamedTuple):
    name: str
    state: Health
    detail: str


def examine() -> Iterator[Check]:
    yield _try("certificates", _certificates)
    yield _try("run folders", _free_space)
    try:
        engine = DockerEngine()
        described = _engine(engine)
    except EgressError as error:
        yield Check("engine", "failed", str(error))
        return
    with closing(engine):
        yield Check("engine", *described)
        yield (images := _try("images", lambda: _images(engine)))
        if images.state != "ok":
            yield Check("limits", "warning", "not tried, as that needs the images.")
            return
        yield _try("limits", lambda: _limits(engine))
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


def _engine(engine: DockerEngine) -> tuple[Health, str]:
    about = engine.about
    doubts = {
        SELINUX: about.has_selinux,
        SNAP: about.is_snap,
        CLEAR: not may_send_secrets(engine),
        DESKTOP: about.is_desktop,
    }
    if said := [doubt for doubt, holds in doubts.items() if holds]:
        return "warning", f"{about}: {' Also, '.join(said)}"
    return "ok", str(about)


def _limits(engine: DockerEngine) -> tuple[Health, str]:
    """By a container that goes past them, as an engine may take a limit and ignore it."""
    host = CONFINED | {
        "NetworkMode": "none",
        "Memory": try_limits.MEMORY,
        "MemorySwap": try_limits.MEMORY,
        "PidsLimit": try_limits.PROCESSES,
        "NanoCpus": int(try_limits.CPUS * 10**9),
    }
    image = Images(engine, pull=False).gateway_tag
    container = engine.create(None, image=image, Cmd=python("try_limits"), host=host)
    try:
        with explained("try the limits"), closing(engine.attach(container)) as streams:
            engine.api.start(container)
            lines = list(streams.lines(errors := bytearray()))
    finally:
        engine.remove(container)
    if not lines:
        return "failed", f"the trial did not end. {errors.decode(errors='replace')[-300:]}".strip()
    held = lines[0].decode().split()
    if lacking := [limit for limit in LIMITS if limit not in held]:
        return "warning", f"the engine does not limit {', '.join(lacking)}. {CGROUPS_FIX}"
    return "ok", f"{', '.join(LIMITS)}: each held a container that went past it"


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
