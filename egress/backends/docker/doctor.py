"""Whether this machine and its engine can run a sandbox."""

from collections.abc import Iterator
from contextlib import closing

from egress.backends import new_run
from egress.backends.docker.about import LIMITS
from egress.backends.docker.engine import CONFINED, DockerEngine, explained
from egress.backends.docker.images.catalog import Images, python
from egress.backends.docker.runtimes import choose_runtime, keeps_processes_apart
from egress.backends.docker.weaker import CGROUPS_FIX, may_send_secrets
from egress.errors import EgressError
from egress.in_container import try_limits
from egress.policy.model import Policy
from egress.sandbox.checks import Check, Health, attempt, of_this_machine, trial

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


def examine(policy: Policy) -> Iterator[Check]:
    yield from of_this_machine()
    try:
        engine = DockerEngine()
        described = _engine(engine)
    except EgressError as error:
        yield Check("engine", "failed", str(error))
        return
    with closing(engine):
        yield Check("engine", *described)
        yield (images := attempt("images", lambda: _images(engine)))
        if images.state != "ok":
            yield Check("limits", "warning", "not tried, as that needs the images.")
            return
        yield attempt("limits", lambda: _limits(engine, policy.sandbox.runtime))
    yield attempt("sandbox", lambda: trial(new_run, policy))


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


def _limits(engine: DockerEngine, runtime: str | None) -> tuple[Health, str]:
    """By a container that goes past them, as an engine may take a limit and ignore it."""
    host = CONFINED | {
        "NetworkMode": "none",
        "Memory": try_limits.MEMORY,
        "MemorySwap": try_limits.MEMORY,
        "PidsLimit": try_limits.PROCESSES,
        "NanoCpus": int(try_limits.CPUS * 10**9),
    }
    chosen = choose_runtime(engine.about, runtime)
    if keeps_processes_apart(chosen):
        return "warning", f"not tried, as under {chosen} going past one ends the whole container."
    host |= {"Runtime": runtime} if runtime else {}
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
        found = f"the engine does not limit {', '.join(lacking)}"
        if set(lacking) - set(engine.about.ignored_limits):
            return "failed", f"{found}, though it says that it does. Check its cgroup settings."
        return "warning", f"{found}. {CGROUPS_FIX}"
    return "ok", f"{', '.join(LIMITS)}: each held a container that went past it"


def _images(engine: DockerEngine) -> tuple[Health, str]:
    images = Images(engine, pull=False)
    tags = (images.gateway_tag, images.workload_tag)
    if all(map(engine.image, tags)):
        return "ok", ", ".join(tags)
    return "warning", "not built yet, so no sandbox was tried. Run `egress setup`."
