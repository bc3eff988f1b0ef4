"""A login inside a WebSocket message, where a credential's `in` names a field of it."""

from collections.abc import Callable

from egress.gateway.attempt import Attempt
from egress.gateway.run_state import RunState
from egress.leaks.inspector import Terms
from egress.leaks.verdict import findings_of, leak
from egress.policy.decision import Refused
from egress.policy.request import Request


class MessageLogins:
    """For one WebSocket. It is false if none of the host's credentials goes in a message."""

    def __init__(self, run: RunState, attempt: Attempt, request: Request, terms: Terms) -> None:
        self._run = run
        self._attempt = attempt
        self._request = request
        self._terms = terms
        self._fields = run.inspector.foreign.message_fields(request)

    def __bool__(self) -> bool:
        return bool(self._fields)

    def refuse_foreign(self, message: bytes) -> None:
        """On the event loop, since it writes to the log."""
        if hits := self._run.inspector.foreign.in_message(self._request, self._terms, message):
            self._attempt.found(findings_of(hits, self._terms, blocked=True))
            raise Refused(leak(hits, self._terms))

    def swapped(self, message: bytes, scan: Callable[[bytes], bytes]) -> bytes:
        """A whole message as it may leave. `scan` keeps its length, and never sees a real value."""
        return self._run.vault.swap_message(self._request, message, scan)
