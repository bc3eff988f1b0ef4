"""The checks of `egress doctor` that are the same on every back end."""

import shutil
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from egress.audit.folder import runs_directory, writing_state
from egress.errors import EgressError
from egress.launch.prepare import host_bundle
from egress.policy.model import Policy
from egress.policy.units import format_size
from egress.sandbox.live_run import LiveRun
from egress.sandbox.resources import RunPlan

Health = Literal["ok", "warning", "failed"]
LITTLE_ROOM = 2 * 10**9


class Check(NamedTuple):
    name: str
    state: Health
    detail: str


def attempt(name: str, check: Callable[[], tuple[Health, str]]) -> Check:
    try:
        return Check(name, *check())
    except (EgressError, OSError) as error:
        return Check(name, "failed", str(error))


def of_this_machine() -> Iterator[Check]:
    yield attempt("certificates", _certificates)
    yield attempt("run folders", _free_space)


def trial(new_run: Callable[[RunPlan], LiveRun[Any]], policy: Policy) -> tuple[Health, str]:
    """A real run of `true`, which is then taken off the list so that it is not "the latest"."""
    run = new_run(RunPlan(policy=policy, command=["true"]))
    assert run.main
    try:
        run.start()
        for _ in run.main:
            pass
        status = run.main.wait()
    finally:
        ending = run.close()
        shutil.rmtree(run.resources.prepared.folder.path)
    if status or ending.outcome != "exited":
        return "failed", ending.message or f"`true` exited with {status}"
    return "ok", "one started, and its self-check proved the isolation"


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
