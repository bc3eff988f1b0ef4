"""Named sandboxes that a test starts, and that are removed after it."""

import os
import signal
from contextlib import contextmanager

from egress.sandbox.named import NamedSandbox
from tests.support.cli import egress
from tests.support.waiting import wait_for


@contextmanager
def removing_sandboxes():
    """All those of the test's own state folder."""
    try:
        yield
    finally:
        for name in egress("ps", "--all", "--quiet").stdout.split():
            removed = egress("rm", "--force", name)
            assert removed.status == 0, removed.stderr


def detached(name, *arguments, **options):
    """`egress run --name NAME --detach`. Gives the result, with the run's folder."""
    run = egress("run", "--name", name, "--detach", *arguments, **options)
    assert run.status == 0, run.stderr
    run.folder = NamedSandbox(name).last_run.path
    return run


def listed(name):
    """Its row of `egress ps --all --json`."""
    return next(row for row in egress("ps", "--all", "--json").json() if row["name"] == name)


def kill_holder(name):
    os.kill(listed(name)["pid"], signal.SIGKILL)
    wait_for(lambda: not NamedSandbox(name).is_running(), "the holder's death")
