"""An entry as a verdict, a subject and a detail. None of it is safe to print yet."""

import shlex

from egress.audit.record import ATTEMPTS, UNREADABLE, Record
from egress.review import text
from egress.review.entries import Entry

_TO_THE_MILLISECOND = len("2026-03-01T14:30:00.000")


def verdict(entry: Entry) -> str:
    """leak, refused, cut, failed, unused or allowed; for anything else, its event."""
    record, response = entry.record, entry.response
    if entry.findings:
        return "leak"
    if record.decision == "deny":
        return "refused"
    if record.decision != "allow":
        return record.event
    if record.unused:
        return "unused"
    if response is None:
        return "allowed"
    return "cut" if response.reason else "failed" if response.error else "allowed"


def subject(entry: Entry, *, query: bool = True) -> str:
    record = entry.record
    if record.event in ATTEMPTS:
        return text.attempt(record, query=query)
    match record.event:
        case "start":
            return workload(record)
        case "exec":
            return shlex.join(record.command or ())
        case "exit":
            return f"command {record.id}"
        case "file":
            return f"{record.direction} {record.path}"
        case "package":
            return f"{record.ecosystem} {record.name} {record.version}"
        case "push":
            return f"{record.repo} {record.ref}"
        case "grant":
            return f"{record.action} {record.rule}"
        case "end":
            return ending(record)
    if record.event == UNREADABLE:
        return "a damaged line; run `egress verify`"
    return text.attempt(entry.about, query=query) if entry.about else f"attempt {record.id}"


def workload(start: Record) -> str:
    if start.command:
        return shlex.join(start.command)
    return "commands from the Python API" if start.mode == "sandbox" else "the gateway alone"


def detail(entry: Entry) -> str:
    """What came of it. Each finding comes after its own outcome."""
    notice = (entry.response or entry.record).notice
    if not (entry.findings or entry.ignored or notice):
        return _outcome(entry)
    parts = [] if entry.findings else [_outcome(entry)]
    reason = f" ({entry.reason})" if entry.reason not in (None, "leak") else ""
    for outcome, alike in text.by_outcome(entry.all_findings).items():
        why = reason if outcome != "ignored" else ""
        parts += (f"{outcome}{why}: {text.finding(found)}" for found in alike)
    if notice:
        parts.append(f"note: {notice}")
    return "; ".join(dict.fromkeys(filter(None, parts)))


def _outcome(entry: Entry) -> str:
    record, response = entry.record, entry.response
    if record.decision == "deny":
        return _explained(record.reason, record.message)
    if record.decision == "allow":
        return _result(response) if response else "no end recorded"
    match record.event:
        case "response":
            return _result(record)
        case "exec":
            return (_exit(response) if response else "no end recorded") + _as_user(record)
        case "exit":
            return _exit(record)
        case "file":
            moved = [] if record.size is None else [text.size(record.size)]
            moved += [f"sha256:{record.sha256}"] if record.sha256 else []
            return (f"failed: {record.error}" if record.error else ", ".join(moved)) + _as_user(
                record
            )
        case "dns":
            return "listed" if record.listed else "not listed"
        case "start":
            return f"{record.mode} run {record.run}" + (
                f", task {record.task}" if record.task else ""
            )
        case "package":
            return record.file or ""
        case "push":
            return "accepted" if record.accepted else "not accepted"
        case "grant":
            return f"by {record.user}, {span(record)}".removesuffix(", ")
        case "end":
            return record.message or ""
    return ""


def span(grant: Record) -> str:
    """How long an approval holds."""
    if grant.action != "approve":
        return ""
    if grant.until is None:
        return "for the rest of the run"
    once = grant.until[:_TO_THE_MILLISECOND] <= grant.time[:_TO_THE_MILLISECOND]
    return "for one request" if once else f"until {grant.until[:19]}Z"


def ending(end: Record) -> str:
    return f"{end.outcome}" if end.status is None else f"{end.outcome} {end.status}"


def _exit(record: Record) -> str:
    status = "no status" if record.status is None else f"exited {record.status}"
    return f"{status}: {record.error}" if record.error else status


def _as_user(record: Record) -> str:
    return f", as {record.user}" if record.user else ""


def _result(response: Record) -> str:
    if response.reason:
        return _explained(response.reason, response.message or response.error)
    status = "closed" if response.status is None else str(response.status)
    if response.error:
        return response.error if response.status is None else f"{status}: {response.error}"
    return status


def _explained(reason: str | None, message: str | None) -> str:
    return f"{reason}: {message}" if message else f"{reason}"
