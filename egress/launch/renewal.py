"""Keeps one binding's secrets fresh in a live gateway."""

import threading
from collections.abc import Callable

from msgspec import Struct

from egress.errors import EgressError
from egress.gateway.messages import Refresh
from egress.launch.kinds.provider import Moment, Provider
from egress.notices import say

FIRST_RETRY_SECONDS = 0.25
RETRY_SECONDS = 10
"""The pause after a failure doubles, up to this."""
WAKE_SECONDS = 1
"""How often the clocks are read, so that the end of a laptop's sleep is noticed."""


def keep_fresh(provider: Provider, send: Callable[[Struct], None], stop: threading.Event) -> None:
    """Returns when `stop` is set, or nothing more is due."""
    due, pause = provider.due, 0.0
    while due and wait_for(due, stop):
        try:
            send(Refresh(provider.renew(stop)))
            due, pause = provider.due, 0
        except EgressError as error:
            if not pause and not stop.is_set():
                say(f"{error} (its last value stays in use)")
            pause = next_pause(pause)
            due = Moment.after(pause)


def next_pause(last: float, longest: float = RETRY_SECONDS) -> float:
    return min(2 * last or FIRST_RETRY_SECONDS, longest)


def wait_for(due: Moment, stop: threading.Event, sooner: threading.Event | None = None) -> bool:
    """False if `stop` was set first."""
    while (left := due.seconds_left()) > 0 and not stop.is_set():
        if (sooner or stop).wait(min(left, WAKE_SECONDS)):
            break
    return not stop.is_set()
