"""A user's program, written from the API page. `make lint` checks its types."""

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


def review(box: egress.Sandbox) -> tuple[str, ...]:
    diff: egress.Diff = box.diff(exclude=["*.lock"])
    risky: list[egress.Change] = [change for change in diff.changes if change.warning]
    try:
        applied: egress.Applied = box.apply(diff, exclude=[change.path for change in risky])
    except egress.Conflict as conflict:
        synced: egress.Synced = box.sync(only=list(conflict.paths), merge=True)
        return (*synced.merged, *synced.beside.values())
    return applied.left_out


def running() -> list[egress.SandboxInfo]:
    return [each for each in egress.Sandbox.list() if each.state == "running"]


async def serve(name: str) -> str | int | None:
    async def show(piece: bytes) -> None:
        print(piece)

    try:
        box = await egress.AsyncSandbox.connect(name)
    except egress.NotRunning:
        box = egress.AsyncSandbox(name=name, publish=[3000, "8080:80"])
    async with box:
        await box.approve("example.com", seconds=60)
        result: egress.Result = await box.exec(["id"], user="root", on_stdout=show)
        print(result.text, refusals([event async for event in box.events()]))
        try:
            await box.write_file("copy", await box.read_file("file", user="root"))
        except egress.FileError as error:
            return error.errno
        return await box.publish(8000)
