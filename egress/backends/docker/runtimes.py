"""Which runtime a workload gets, and what that changes.

An ordinary one lets the workload join the tripwire's process namespace. Any other is taken to keep
its processes apart, as gVisor does: see lifeline.py.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from egress.backends.docker.about import ORDINARY_RUNTIMES, About
from egress.backends.docker.engine import CONFINED, explained
from egress.backends.docker.files import resolve
from egress.backends.docker.gateway_containers import OwnContainers
from egress.backends.docker.images.catalog import PYTHON
from egress.errors import EgressError

_IN_ROOT, _VOLUME = "/written", "/volume"
_WRITE = "import sys; [open(path, 'x').close() for path in sys.argv[1:]]"
_ROOT_NAMESPACE = "root network namespace"
"""In gVisor's refusal. Its older versions take every namespace of a new kernel for that one."""


def choose_runtime(about: About, wanted: str | None) -> str | None:
    """None if the engine names none."""
    if not wanted or wanted == about.default_runtime:
        return about.default_runtime or None
    if about.kind == "Podman":
        raise EgressError(
            f"Podman's service runs every container under {about.default_runtime}, and would "
            f"ignore the runtime {wanted!a}. Leave out --runtime, or use Docker."
        )
    if wanted not in about.runtimes:
        raise EgressError(
            f"the engine at {about.address} has no runtime {wanted!a}. It has "
            f"{', '.join(about.runtimes)}. Give --runtime one of those, or install it there."
        )
    return wanted


def keeps_processes_apart(runtime: str | None) -> bool:
    return bool(runtime) and runtime not in ORDINARY_RUNTIMES


def weaker_under(runtime: str, *, as_root: bool) -> str:
    """For the `start` record."""
    return (
        f"Under {runtime} the self-check ran outside the runtime. A program inside it, and not the "
        "kernel, ends the workload if the gateway dies."
    ) + (" Root could stop that program, and go on with no network." if as_root else "")


def check_writes_last(own: OwnContainers, runtime: str, *, in_root: bool, in_mounts: bool) -> None:
    """gVisor can keep what is written in an overlay of its own, which goes with the container."""
    if not (in_root or in_mounts):
        return
    engine, in_volume = own.engine, f"{_VOLUME}/written"
    host = {"Mounts": [{"Type": "volume", "Target": _VOLUME}], "NetworkMode": "none"}
    container = engine.create(
        None,
        image=own.image,
        Cmd=[PYTHON, "-c", _WRITE, _IN_ROOT, in_volume],
        User="0:0",
        Labels=own.run_lock.labels("trial"),
        host=CONFINED | host | {"Runtime": runtime},
    )
    try:
        with starting_under(runtime):
            engine.api.start(container)
            if status := engine.api.wait(container)["StatusCode"]:
                raise EgressError(f"a trial of the runtime {runtime} ended with status {status}.")
        if in_mounts and not resolve(engine, container, in_volume):
            lost = "to the workspace or a mount"
        elif in_root and not resolve(engine, container, _IN_ROOT):
            lost = "to its container, and a named sandbox or `sandbox.setup` must keep that"
        else:
            return
    finally:
        engine.remove(container)
    raise EgressError(
        f"the runtime {runtime} throws away what a workload writes {lost}. For gVisor, add "
        "--overlay2=none to its runtimeArgs in the engine's daemon.json."
    )


@contextmanager
def starting_under(runtime: str) -> Iterator[None]:
    try:
        with explained(f"start a container under the runtime {runtime}"):
            yield
    except EgressError as error:
        if _ROOT_NAMESPACE not in str(error):
            raise
        raise EgressError(
            f"the runtime {runtime} refuses to start its own network stack on this kernel (it "
            f'says "{_ROOT_NAMESPACE}"). Install a newer gVisor, or add --network=host to its '
            "runtimeArgs in the engine's daemon.json."
        ) from None
