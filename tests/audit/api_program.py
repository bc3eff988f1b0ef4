"""A user's program, written from the first release's API page. `make lint` checks its types."""

from collections.abc import Iterable

import egress


def refusals(events: Iterable[egress.Record]) -> list[tuple[str | None, str | None]]:
    return [(event.host, event.reason) for event in events if event.decision == "deny"]


def summary(events: list[egress.Record]) -> dict[str, object]:
    start, end = events[0], events[-1]
    return {
        "all records": all(isinstance(event, egress.Record) for event in events),
        "workspace": start.grants["workspace"],
        "cpus": start.limits["cpus"],
        "algorithm": start.key["algorithm"],
        "attempts": sum(event.count for event in events if event.event == "request"),
        "received": sum(event.bytes_down for event in events),
        "found": [finding.name for event in events for finding in event.findings],
        "used": [name for event in events for name in event.credentials],
        "commands": [event.command[0] for event in events if event.command],
        "errors": [event.error for event in events if event.error is not None],
        "leaks": end.totals.leaks if end.totals else None,
    }


def main() -> None:
    with egress.Sandbox() as box:
        box.exec("curl https://example.com")
        print(refusals(box.events()), summary(list(box.events())))
