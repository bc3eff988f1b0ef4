"""Stopping and removing a sandbox that this process does not hold."""

from collections.abc import Callable
from contextlib import suppress

from egress.backends.docker import cleanup
from egress.errors import EgressError
from egress.launch.whereabouts import user_name
from egress.sandbox.named import NamedSandbox
from egress.sandbox.run_client import STOP_SECONDS, NotRunning, RunClient


def stop(ref: str, seconds: float = STOP_SECONDS) -> None:
    """A named sandbox that has stopped already is no error."""
    named = NamedSandbox.find(ref)
    with suppress(*[NotRunning] if named else []):
        RunClient.find(ref).stop(user_name(), seconds)
    if named:
        with named.files_locked():
            cleanup.finish_dead_start(named)


def remove(ref: str, *, stop_first: bool, confirm: Callable[[str, str], None] | None) -> None:
    """`confirm` gets the name and the work that would be lost, and raises to keep it."""
    named = NamedSandbox.find(ref)
    if named is None:
        name = RunClient.find(ref).about.name
        named = NamedSandbox(name) if name else None
    if named is None or named.is_running():
        if not stop_first:
            raise EgressError(f"{ref} is running. End it with `egress stop {ref}`, or use --force.")
        stop(ref)
    if named is None:
        return
    named.claim()
    try:
        if confirm:
            from egress.backends.docker.workspace_access import unapplied_work  # Slow to import.

            if work := unapplied_work(named):
                confirm(named.name, work)
        with named.files_locked():
            cleanup.remove_files(named)
            named.delete()
    finally:
        named.release()
