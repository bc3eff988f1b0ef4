"""Bounds what the tripwire reports in a second, without losing count."""

from egress.in_container.tripwire.packets import Attempt

IN_FULL = 100
"""Different attempts a period that are reported at once. One with a payload always is: only the
gateway can tell a leak from the flood around it, and it folds what holds none."""
COUNTED = 200
"""Different destinations a period that keep their own count after that."""
ELSEWHERE = "0.0.0.0"


class FloodCounter:
    def __init__(self) -> None:
        self._seen: set[Attempt] = set()
        self._counts: dict[Attempt, int] = {}

    def is_news(self, attempt: Attempt) -> bool:
        """True if it is to be reported now. If not, it has been counted."""
        protocol, address, port, payload = attempt
        if payload:
            return True
        if attempt not in self._seen and len(self._seen) < IN_FULL:
            self._seen.add(attempt)
            return True
        key: Attempt = (protocol, address, port, b"")
        if key not in self._counts and len(self._counts) >= COUNTED:
            key = (protocol, ELSEWHERE, None, b"")
        self._counts[key] = self._counts.get(key, 0) + 1
        return False

    def end_period(self) -> dict[Attempt, int]:
        counts, self._counts = self._counts, {}
        self._seen.clear()
        return counts
