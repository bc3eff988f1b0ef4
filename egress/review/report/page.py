"""One self-contained HTML page on one run or many."""

import base64
import hashlib
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any, TextIO

import jinja2
from markupsafe import Markup
from msgspec import Struct

from egress.audit.verify import policy_matches
from egress.calls.usage.caps import caps_of
from egress.errors import EgressError
from egress.policy.model import Policy
from egress.policy.units import format_duration, format_size
from egress.records import CUT_MARK, MASK, GivenLimits
from egress.review import describe, text, timeline
from egress.review.answers import answers
from egress.review.digest import Digest, DigestedRun
from egress.review.report.groups import groupings, spans
from egress.review.run_policy import run_policy
from egress.version import __version__

CHARTED_HOSTS = 25
ROWS_LISTED = 100
MOST_RULES = 40
MOST_ACCESSES = 30
RUNS_NAMED = 6
"""In a row. A link shows the rest."""

_UNKNOWN = ("Not known: Egress did not start the workload.",)
_LIMITS: dict[str, tuple[str, Any]] = {
    "cpus": ("{} CPUs", "{:g}".format),
    "memory": ("{} of memory", format_size),
    "pids": ("{} processes", str),
    "disk": ("{} of disk", format_size),
    "timeout": ("{} of time", format_duration),
}


class Access(Struct, frozen=True):
    """What a run could read, write, reach and keep, whether or not it did."""

    read: tuple[str, ...]
    write: tuple[str, ...]
    reach: tuple[str, ...]
    keep: tuple[str, ...]
    limits: str
    addons: tuple[str, ...]


def write_report(digest: Digest, file: TextIO) -> None:
    style, script = _asset("page.css"), _asset("page.js")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("egress.review.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "size": format_size,
        "cost": text.cost,
        "plural": text.plural,
        "shorten": text.shorten,
        "number": "{:,}".format,
        "workload": describe.workload,
        "history": describe.history,
        "platform": describe.platform,
        "starter": describe.starter,
        "spans": spans,
        "granted": describe.granted,
        "hashed_file": describe.hashed_file,
        "span": describe.span,
        "ending": describe.ending,
        "moment": lambda time: time[:19].replace("T", " "),
    }
    accesses: dict[Access, list[int]] = {}
    reaches: dict[str, list[str]] = {}
    for place, run in enumerate(digest.runs):
        accesses.setdefault(_access(run, reaches), []).append(place)
    page = environment.get_template("page.html").generate(
        digest=digest,
        answers=answers(digest),
        duration=_duration(digest.runs[0]),
        chart=digest.timeline.chart(),
        lanes=timeline.LANES,
        bars=timeline.BARS,
        charted_hosts=CHARTED_HOSTS,
        rows_listed=ROWS_LISTED,
        accesses=sorted(accesses.items(), key=lambda each: -len(each[1])),
        most_accesses=MOST_ACCESSES,
        runs_named=RUNS_NAMED,
        groupings=groupings(digest.runs),
        style=Markup(style),
        script=Markup(script),
        # Should a log's text ever escape as markup, it can neither run nor fetch anything.
        content_policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "base-uri 'none'; form-action 'none'",
        version=__version__,
        now=datetime.now(UTC).isoformat(),
    )
    file.writelines(page)


def _as_text(value: object) -> object:
    """Every value on the page passes here, and then through Jinja's escaping."""
    if value is None:
        return ""
    return text.safe(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _duration(run: DigestedRun) -> str:
    try:
        ended = datetime.fromisoformat(run.end.time if run.end else "")
        seconds = (ended - datetime.fromisoformat(run.start.time)).total_seconds()
    except (ValueError, TypeError):
        return ""
    if seconds < 120:
        return f"{seconds:.1f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def _asset(name: str) -> str:
    return files("egress.review.report").joinpath(name).read_text("utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _access(run: DigestedRun, reaches: dict[str, list[str]]) -> Access:
    """`reaches` keeps what each policy allows, by its hash: a team's runs share a few."""
    start = run.start
    try:
        if start.policy_sha256 not in reaches or not policy_matches(run.folder, start):
            reaches[start.policy_sha256] = _reach(run_policy(run.folder))
        reach = [*reaches[start.policy_sha256]]
    except EgressError:
        reach = ["Not known: the run's policy.yaml is missing, changed or unreadable."]
    reach += [
        f"Whatever connects to its {describe.port(port)}, unread. A page served there runs in the "
        "browser, outside the gateway"
        for port in run.verdict.published
    ]
    grants, addons = start.grants, tuple(map(describe.hashed_file, start.addons))
    if grants is None or start.mode != "sandbox":
        return Access(_UNKNOWN, _UNKNOWN, tuple(reach), _UNKNOWN, "", addons)
    image = ", ".join(filter(None, [start.image_name, (start.image or "")[:19]]))
    read = [f"Its image, {image}", "Its standard input"]
    write, keep = ["Its own container, which is then deleted"], ["Its standard output and error"]
    read += [f"What run {setup} added to the image" for setup in start.setup_runs]
    if start.is_setup:
        write = ["Its own container"]
        keep.append("Its files, as an image for later runs")
    if start.name:
        read += [f"What earlier runs left in the sandbox {start.name}"] if start.previous else []
        write = ["Its own container"]
        keep.append(f"Its files, for later runs of the sandbox {start.name}")
    if workspace := grants.get("workspace"):
        read.append(f"A copy of {workspace}")
        write.append("Its copy of the workspace")
        keep.append("Its changes to the workspace, once someone applies them")
    for mount in grants.get("mounts", ()):
        if isinstance(mount, str):
            for lines in (read, write, keep):
                lines.append("Perhaps more: see the mounts in policy.yaml")
            continue
        source = mount.get("source", MASK)
        read.append(f"{source}, as {mount.get('target', MASK)}")
        if mount.get("writable"):
            write.append(f"{source}, directly")
            keep.append(f"What it wrote to {source}")
    if variables := grants.get("env"):
        read.append(f"Variables: {', '.join(variables)}")
    if credentials := grants.get("credentials"):
        read.append(f"Dummies in place of {', '.join(credentials)}")
    for port in grants.get("host_ports", ()):
        more = "More ports of the host: see policy.yaml"
        reach.append(more if port == CUT_MARK else f"Port {port} of the host, relayed unread")
    limits = _limits(start.limits or {})
    return Access(tuple(read), tuple(write), tuple(reach), tuple(keep), limits, addons)


def _reach(policy: Policy) -> list[str]:
    lines = [rule.text for rule in policy.allow[:MOST_RULES]]
    if len(policy.allow) > MOST_RULES:
        lines.append(f"and {len(policy.allow) - MOST_RULES:,} more rules in policy.yaml")
    lines += [f"{each.ecosystem} downloads from {each.url}" for each in policy.registries]
    for repository in policy.git:
        pushes = f", push to {', '.join(repository.push)}" if repository.push else " only"
        deletes = f", delete {', '.join(repository.delete)}" if repository.delete else ""
        pulls = ", open and update its own pull requests" * repository.pull_requests
        lines.append(f"git {repository.url}: fetch{pushes}{deletes}{pulls}")
    if not lines:
        return ["Nothing, unless it was approved during the run"]
    lines += [
        f"Models, until the run has used {cap.in_words(cap.limit)}" for cap in caps_of(policy)
    ]
    lines += [f"but never {rule.text}" for rule in policy.deny[:MOST_RULES]]
    if len(policy.deny) > MOST_RULES:
        lines.append(f"nor {len(policy.deny) - MOST_RULES:,} more in policy.yaml")
    return lines


def _limits(limits: GivenLimits) -> str:
    return ", ".join(
        words.format(show(limit))
        for name, (words, show) in _LIMITS.items()
        if isinstance(limit := limits.get(name), int | float) and 0 <= limit < 10**18
    )
