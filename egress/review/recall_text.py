"""What `egress recall` prints. No line is safe to print yet."""

from collections.abc import Iterator

from egress.policy.units import format_size
from egress.review.recall import Recall, RecalledRun
from egress.review.text import plural

_MOST_SHOWN = 20
"""Of a run's packages, hosts or pushes. `--json` has them all."""


def recall_lines(found: Recall) -> Iterator[str]:
    for run in found.affected:
        yield f"AFFECTED  {_heading(run)}"
        for label, lines in _parts(run).items():
            more = [f"and {len(lines) - _MOST_SHOWN:,} more"] if lines[_MOST_SHOWN:] else []
            for number, line in enumerate([*lines[:_MOST_SHOWN], *more]):
                yield f"  {'' if number else label:<13}{line}"
        yield ""
    for run in found.unknown:
        yield f"unknown   {_heading(run)}"
        yield from (f"  {doubt}" for doubt in run.doubts)
        yield ""
    unknown = f" Of {len(found.unknown):,} more, that cannot be known." if found.unknown else ""
    yield f"{len(found.affected):,} of {plural(found.runs, 'run')} had a listed version.{unknown}"
    for ecosystem, count in found.not_checked.items():
        packages = f"the {ecosystem} packages of {plural(count, 'run')}"
        yield f"Not checked: {packages}, as no record is about that ecosystem."
    if found.not_contained:
        runs = plural(found.not_contained, "run")
        yield f"Of {runs} under a proxy or Compose, only what passed the gateway is known."


def _heading(run: RecalledRun) -> str:
    facts = [f"run {run.run}", run.person + (f" on {run.machine}" if run.machine else "")]
    facts += [f"task {run.task}"] if run.task else []
    return ", ".join([*facts, *filter(None, [_moment(run.started)])])


def _parts(run: RecalledRun) -> dict[str, list[str]]:
    after = run.afterwards
    installed = [
        f"{each.ecosystem} {each.name} {each.version}"
        + (f" at {_moment(each.time)}" if each.run == run.run else f", left by run {each.run}")
        + f": {', '.join(listed.id for listed in each.advisories)}"
        + (f" ({summary})" if (summary := each.advisories[0].summary) else "")
        for each in run.packages
    ]
    used = [f"{name} at {', '.join(hosts)}" for name, hosts in after.credentials.items()]
    unused = [name for name in run.credentials_given if name not in after.credentials]
    hosts = sorted(after.hosts.items(), key=lambda each: -each[1].bytes_up)
    tried = [plural(after.refusals, "refused attempt")] if after.refusals else []
    tried += [f"{plural(after.leaks, 'leak')}, {after.leaks_sent:,} sent"] if after.leaks else []
    return {
        "installed": installed,
        "then used": used or ["no credential"],
        "did not use": [", ".join(unused)] if unused else [],
        "then sent to": [
            f"{host}: {format_size(sent.bytes_up)} in {plural(sent.requests, 'request')}"
            for host, sent in hosts
        ]
        or ["no host"],
        "then pushed": after.pushes,
        "then tried": tried,
        "job": [run.ci] if run.ci else [],
        "folder": [run.folder],
        "but": run.doubts,
    }


def _moment(time: str) -> str:
    return time and f"{time[:19].replace('T', ' ')} UTC"
