"""An entry as a verdict, a subject and a detail. None of it is safe to print yet."""

import shlex
from typing import TYPE_CHECKING

from egress.audit.published import published_by
from egress.policy.model import PublishedPort
from egress.policy.units import format_size
from egress.records import (
    AddonScript,
    CallRecord,
    CredentialRecord,
    Cut,
    DecisionRecord,
    DnsRecord,
    EndRecord,
    ExecRecord,
    ExitRecord,
    FileRecord,
    FindingRecord,
    GrantRecord,
    PackageRecord,
    PolicyFile,
    PushRecord,
    ResponseRecord,
    StartRecord,
    UnknownRecord,
    UsageRecord,
)
from egress.review import text
from egress.review.entries import Decided, Entry

if TYPE_CHECKING:  # A run starts sooner without its libraries.
    from egress.audit.verify import Verdict

_TO_THE_MILLISECOND = len("2026-03-01T14:30:00.000")
_NOT_CONTAINED = {
    "proxy": "the gateway ran as a plain proxy, which a client is free to go round",
    "compose": "Compose started the services, so the log covers those that Egress handed to it",
}


def verdict(entry: Entry) -> str:
    """leak, refused, cut, failed, unused or allowed; for anything else, its event."""
    if entry.findings:
        return "leak"
    if not isinstance(entry, Decided) or entry.record.decision not in ("allow", "deny"):
        return entry.record.event
    if not entry.record.let_out:
        return "refused" if entry.record.decision == "deny" else "unused"
    if entry.response is None:
        return "allowed"
    return "cut" if entry.response.reason else "failed" if entry.response.error else "allowed"


_USUAL_RUNTIMES = (None, "runc", "crun")


def subject(entry: Entry, *, query: bool | str = True) -> str:
    """A text for `query` stands in its place."""
    match record := entry.record:
        case StartRecord():
            return workload(record)
        case ExecRecord():
            return shlex.join(record.command)
        case ExitRecord():
            return f"command {record.id}"
        case FileRecord():
            return f"{record.direction} {record.path}"
        case PackageRecord():
            return f"{record.ecosystem} {record.name} {record.version}"
        case PushRecord():
            return f"{record.repo} {record.ref}"
        case GrantRecord():
            return f"{record.action} {granted(record)}"
        case CredentialRecord():
            return f"{record.name} {record.action}"
        case EndRecord():
            return ending(record)
        case UnknownRecord():
            return "a damaged line; run `egress verify`"
        case FindingRecord() | ResponseRecord() | UsageRecord() if entry.attempt is None:
            return f"attempt {record.id}"
        case CallRecord() if entry.attempt is None:
            return f"attempt {record.id} ({text.calls(record.calls)})"
    what = text.attempt(entry.attempt, query=query is True)
    what += query if isinstance(query, str) else ""
    if isinstance(record, UsageRecord) and record.usage and record.usage.model:
        return f"{what} (model {record.usage.model})"
    return f"{what} ({text.calls(calls)})" if (calls := entry.calls) else what


def workload(start: StartRecord) -> str:
    if start.command:
        return shlex.join(start.command)
    if start.mode != "sandbox":
        return "the gateway alone"
    if start.is_setup:
        return "the steps of a setup"
    if start.command is not None:
        return "the image's own command"
    return "commands from exec or the Python API" if start.name else "commands from the Python API"


def history(start: StartRecord) -> list[str]:
    """Where the files that it started with came from, beyond its image and its workspace."""
    return [
        *([f"in the sandbox {start.name}"] if start.name else []),
        *([f"after run {start.previous}"] if start.previous else []),
        *(f"set up by run {run}" for run in start.setup_runs),
    ]


def starter(start: StartRecord) -> list[str]:
    """Who started it, by the machine's own word."""
    parts = (("by", start.user), ("on", start.machine), ("for", start.ci))
    return [f"{word} {value}" for word, value in parts if value]


def platform(start: StartRecord) -> list[str]:
    """Where it ran, as far as the log says."""
    where = start.engine or start.backend
    return [
        *([f"on {where}"] if where else []),
        *([f"under the runtime {start.runtime}"] if start.runtime else []),
    ]


def port(published: PublishedPort) -> str:
    return f"port {published.port} at localhost:{published.host_port}"


def granted(grant: GrantRecord) -> str:
    return next(map(port, published_by(grant)), grant.rule)


def hashed_file(script: AddonScript | PolicyFile | Cut) -> str:
    return script if isinstance(script, str) else f"{script.path} (sha256:{script.sha256})"


def detail(entry: Entry) -> str:
    """What came of it. Each finding comes after its own outcome."""
    notice = entry.last.notice if isinstance(entry.last, ResponseRecord | DnsRecord) else None
    kept = entry.last.kept if isinstance(entry.last, ResponseRecord) else ()
    if not (entry.findings or entry.ignored or notice or kept):
        return _outcome(entry)
    parts = [] if entry.findings else [_outcome(entry)]
    reason = f" ({entry.reason})" if entry.reason not in (None, "leak") else ""
    for outcome, alike in text.by_outcome(entry.all_findings).items():
        why = reason if outcome != "ignored" else ""
        parts += (f"{outcome}{why}: {text.finding(found)}" for found in alike)
    if kept:
        parts.append(f"kept {', '.join(kept)}")
    if notice:
        parts.append(f"note: {notice}")
    return "; ".join(dict.fromkeys(filter(None, parts)))


def _outcome(entry: Entry) -> str:
    match record := entry.record:
        case DecisionRecord(decision="deny"):
            return _explained(record.reason, record.message)
        case DecisionRecord(decision="allow"):
            return _result(entry.response)
        case ResponseRecord() | ExitRecord():
            return _result(record)
        case ExecRecord():
            return _result(entry.response) + _as_user(record.user)
        case FileRecord():
            moved = [] if record.size is None else [format_size(record.size)]
            moved += [f"sha256:{record.sha256}"] if record.sha256 else []
            result = f"failed: {record.error}" if record.error else ", ".join(moved)
            return result + _as_user(record.user)
        case DnsRecord():
            return "listed" if record.listed else "not listed"
        case StartRecord():
            task = [f"task {record.task}"] if record.task else []
            addons = [f"addon {hashed_file(script)}" for script in record.addons]
            addons += (f"ceiling {hashed_file(each)}" for each in record.ceilings)
            ports = [f"publish {port(each)}" for each in published_by(record)]
            run = " ".join([f"{record.mode} run {record.run}", *starter(record)])
            is_usual = record.backend != "kubernetes" and record.runtime in _USUAL_RUNTIMES
            where = [] if is_usual else platform(record)
            weaker = [f"weaker here: {each}" for each in record.weaker]
            return ", ".join([run, *where, *history(record), *task, *addons, *ports, *weaker])
        case PackageRecord():
            return record.file
        case PushRecord():
            return "accepted" if record.accepted else "not accepted"
        case GrantRecord():
            return grantor(record)
        case CredentialRecord():
            until = f", until {record.expires}" if record.expires else ""
            return record.error or f"from {record.url}{until}"
        case EndRecord():
            return record.message or ""
    return ""


def grantor(grant: GrantRecord) -> str:
    return f"by {grant.user}, {span(grant)}".removesuffix(", ")


def span(grant: GrantRecord) -> str:
    """How long an approval or a published port holds."""
    if grant.action not in ("approve", "publish"):
        return ""
    if grant.until is None:
        return "for the rest of the run"
    once = grant.until[:_TO_THE_MILLISECOND] <= grant.time[:_TO_THE_MILLISECOND]
    return "for one request" if once else f"until {grant.until[:19]}Z"


def ending(end: EndRecord) -> str:
    return end.outcome if end.status is None else f"{end.outcome} {end.status}"


def containment(verdict: "Verdict") -> str:
    """Whether a log accounts for all of a workload's traffic, in a sentence."""
    if verdict.proves_containment:
        checked = "the workload ran in a sandbox whose isolation was checked before it started"
        if not verdict.published:
            return checked
        ports = ", ".join(f"localhost:{each.host_port}" for each in verdict.published)
        return f"{checked}, but what it served at {text.shorten(ports, 200)} is not on record"
    if verdict.mode in _NOT_CONTAINED:
        return _NOT_CONTAINED[verdict.mode]
    if not verdict.ok:
        return "the log does not verify as whole"
    return "the sandbox's self-check is not on record as passed"


def _as_user(user: str | None) -> str:
    return f", as {user}" if user else ""


def _result(response: ResponseRecord | ExitRecord | None) -> str:
    if response is None:
        return "no end recorded"
    if isinstance(response, ExitRecord):
        status = "no status" if response.status is None else f"exited {response.status}"
        return _explained(status, response.error)
    if response.reason:
        return _explained(response.reason, response.message or response.error)
    status = "closed" if response.status is None else str(response.status)
    if response.error:
        return response.error if response.status is None else f"{status}: {response.error}"
    return status


def _explained(reason: str | None, message: str | None) -> str:
    return f"{reason}: {message}" if message else f"{reason}"
