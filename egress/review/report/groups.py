"""A report's runs by person, by task and by day, and how a row names its runs."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from msgspec import Struct, field

from egress.records import Usage
from egress.review.digest import DigestedRun

_BY: dict[str, Callable[[DigestedRun], str]] = {
    "Person": lambda run: run.person,
    "Task": lambda run: run.start.task or "(none)",
    "Day": lambda run: run.start.time[:10] or "(not known)",
}


class RunGroup(Struct):
    name: str
    runs: list[int] = field(default_factory=list)
    """Their places in the report's list of runs."""
    unverified: int = 0
    refusals: int = 0
    leaks: int = 0
    bytes_up: int = 0
    usage: Usage = Usage(calls=0)


def groupings(runs: Sequence[DigestedRun]) -> dict[str, list[RunGroup]]:
    return {title: _grouped(runs, name_of) for title, name_of in _BY.items()}


def spans(places: Iterable[int]) -> str:
    """Such as `0-40,43`, which keeps a package that every run has from filling the page."""
    stretches = groupby(enumerate(places), key=lambda each: each[1] - each[0])
    listed = ([place for _, place in stretch] for _, stretch in stretches)
    return ",".join(f"{each[0]}-{each[-1]}" if each[1:] else str(each[0]) for each in listed)


def _grouped(runs: Sequence[DigestedRun], name_of: Callable[[DigestedRun], str]) -> list[RunGroup]:
    groups: dict[str, RunGroup] = {}
    for place, run in enumerate(runs):
        group = groups.setdefault(name := name_of(run), RunGroup(name))
        group.runs.append(place)
        group.unverified += not run.verdict.ok
        group.refusals += run.refusals
        group.leaks += run.leaks
        group.bytes_up += run.bytes_up
        group.usage += run.usage
    return [groups[name] for name in sorted(groups, key=str.casefold)]
