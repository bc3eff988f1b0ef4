"""The view's lines. Text from a run goes through `plain`, and is never read as markup."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace
from textual.content import Content

from egress.gateway.messages import Approval, Budget
from egress.policy.model import Rate
from egress.policy.units import format_cost, format_count, format_duration, format_rate, format_size
from egress.records import StartRecord
from egress.review import describe
from egress.review.entries import Entry
from egress.review.listing import as_text
from egress.review.text import cost, plural, safe, times_seen, usage
from egress.terminal.watch.activity import Activity, Row
from egress.terminal.watch.watched import WatchedRun

MUTED, GOOD, WARNING, ALARM, KEY = "#8b949e", "#56d364", "#e3b341", "bold #ff7b72", "bold #79c0ff"
_LABELS = {
    "allowed": GOOD,
    "refused": WARNING,
    "cut": WARNING,
    "failed": "#d2a8ff",
    "LEAK": ALARM,
    "DAMAGED": ALARM,
    "grant": KEY,
}
_QUIET = ("dns", "unused")
_DATE, _STAMP = len("2026-03-01T"), len("2026-03-01T14:30:00Z")
_NEARLY_SPENT = 0.8
_OUTCOME = re.compile(r"no end recorded|no status|exited \d+|\S+?(?=[:;]? |:?\Z)")


def plain(text: str, style: str = "") -> Content:
    return Content.styled(safe(text), style) if style else Content(safe(text))


def apart(left: Content, right: Content, width: int) -> Content:
    """One line, with `right` whole at its end."""
    room = max(0, width - right.cell_length - bool(right))
    return left.truncate(room, ellipsis=True, pad=True) + " " * bool(right) + right


def wrapped(content: Content, width: int, most: int) -> list[Content]:
    # Cut first, since a command or a list of findings can be far longer than any screen.
    lines = content[: (most + 1) * width].wrap(width) if content and most > 0 else []
    if len(lines) > most:
        last = lines[most - 1].rstrip().truncate(width - 1)
        lines[most - 1 :] = [last + Content.styled("…", MUTED)]
    return lines


def keys(*pairs: tuple[str, str], gap: int = 3) -> Content:
    each = (Content.assemble((key, KEY), " ", meaning) for key, meaning in pairs)
    return Content(" " * gap).join(each)


def short_duration(seconds: float) -> str:
    """In its two largest units."""
    step = 3600 if seconds >= 86400 else 60 if seconds >= 3600 else 1
    return format_duration(max(0, math.ceil(seconds)) // step * step)


def entry_parts(entry: Entry) -> tuple[Content, Content, Content]:
    """The line that `egress log` prints: its time and verdict, its subject, and the rest."""
    line = as_text(entry, with_run=False, colour=False)
    label, _, words = line[_STAMP:].lstrip().partition(" ")
    words, subject = words.lstrip(), safe(describe.subject(entry))
    subject = subject if words.startswith(subject) else words
    head = Content.assemble(
        (line[_DATE:_STAMP], MUTED), " ", (f"{label:8}", _LABELS.get(label, MUTED)), " "
    )
    return (
        head,
        plain(subject, MUTED if label in _QUIET else ""),
        plain(words.removeprefix(subject).lstrip(), ALARM if label == "LEAK" else MUTED),
    )


def row_line(row: Row, width: int) -> Content:
    match item := row.item:
        case Entry():
            head, subject, rest = entry_parts(replace(item, count=1))
            count = Content.styled(f"{row.count:,} times" if row.count > 1 else "", WARNING)
            room = width - head.cell_length - count.cell_length - bool(count) - 2
            subject, rest = _as_a_call(item, subject, rest, room)
            # A long URL gives way to the start of its outcome: a status, or a reason's code.
            word = rest[: len(start[0]) if (start := _OUTCOME.match(rest.plain)) else 0]
            subject = subject.truncate(max(room - len(word), room // 2, 1), ellipsis=True)
            room -= subject.cell_length
            line = head + subject + "  " + (word if room < len(word) + 8 else _within(rest, room))
            return apart(line, count, width)
        case Budget():
            return budget_line(item, width, gone=row.gone)
        case Approval():
            span = "no longer in force" if row.gone else f"{item.source}, {span_of(item)}"
            return apart(plain(item.rule, MUTED if row.gone else ""), plain(span, MUTED), width)


def _as_a_call(entry: Entry, subject: Content, rest: Content, room: int) -> tuple[Content, Content]:
    """Where a model's call has no room for all its words, the model and its use come first."""
    if not ((used := entry.usage) and used.model):
        return subject, rest
    outcome, found, _ = rest.plain.partition(usage(used))
    is_plain = re.fullmatch(r"(?:\d+  )?", outcome)
    if not (found and is_plain) or subject.cell_length + len(outcome + found) <= room:
        return subject, rest
    words = f"{outcome}{format_count(used.tokens)} tokens, {cost(used)}"
    named = plain(f"{used.model} at {entry.host}")
    return named.truncate(max(room - len(words), 1), ellipsis=True), plain(words, MUTED)


def _within(outcome: Content, width: int) -> Content:
    """As many of its fields as fit whole, such as the status without the sizes."""
    end = outcome.plain.rfind("  ", 0, width + 2)
    return outcome[:end] if outcome.cell_length > width and end > 0 else outcome


def span_of(approval: Approval) -> str:
    if approval.seconds_left is not None:
        return f"for {short_duration(approval.seconds_left)} more"
    return "for one request" if approval.once else "for the rest of the run"


def budget_use(budget: Budget) -> tuple[str, str]:
    """Its key in the policy, and how much of it is used."""
    if budget.cap == "max_cost":
        return budget.cap, f"{format_cost(budget.used)} of {format_cost(budget.limit)}"
    used, limit = int(budget.used), int(budget.limit)
    if budget.cap:
        return budget.cap, f"{format_count(used)} of {format_count(limit)}"
    if budget.seconds is None:
        return "max_upload", f"{format_size(used)} of {format_size(limit)}"
    return "max_rate", f"{used:,} of {format_rate(Rate(limit, budget.seconds))}"


def budget_line(budget: Budget, width: int, *, gone: bool = False) -> Content:
    key, use = budget_use(budget)
    colour = ALARM if budget.share >= 1 else WARNING if budget.share >= _NEARLY_SPENT else GOOD
    cells = max(4, min(30, width // 5))
    # Only a spent budget has a full bar, and only an unused one an empty bar.
    full = cells if budget.share >= 1 else min(cells - 1, math.ceil(budget.share * cells))
    right = Content.assemble(
        (f"{key:>10} ", MUTED),
        ("━" * full, colour),
        ("─" * (cells - full), "#484f58"),
        f" {'no longer in force' if gone else use:>20}",
    )
    return apart(plain(budget.host), right, width)


def title(run: WatchedRun, follows: bool, width: int) -> Content:
    start = run.activity.start
    left = Content("  ").join(
        [
            Content.styled("egress", KEY),
            *([plain(start.name, "bold")] if start.name else []),
            plain(start.run or run.folder.path.name, MUTED if start.name else "bold"),
            plain(describe.workload(start)[:width] if start.run else "", MUTED),
        ]
    )
    return apart(left, _state(run, follows), width)


def _state(run: WatchedRun, follows: bool) -> Content:
    end = run.activity.end
    if run.altered:
        return Content.styled("the log was altered", ALARM)
    if not run.caught_up:
        return Content.styled(f"reading record {run.activity.records:,}", WARNING)
    if run.over:
        how = f"ended: {describe.ending(end)}" if end else "ended: cut short"
        return plain(how + (", waiting for a new start" if follows else ""), f"bold {WARNING}")
    if not run.gateway_answers:
        return Content.styled("the gateway does not answer", WARNING)
    return Content.assemble(("● live", GOOD), _time_left(run.activity.start))


def _time_left(start: StartRecord) -> str:
    with suppress(ValueError, TypeError, OverflowError):
        if limit := (start.limits or {}).get("timeout"):
            passed = (datetime.now(UTC) - datetime.fromisoformat(start.time)).total_seconds()
            return f"  {short_duration(limit - passed)} left of {format_duration(limit)}"
    return ""


def counts(activity: Activity, width: int) -> Content:
    totals, leaks = activity.totals, activity.leak_attempts
    leaked = plural(leaks, "leak attempt") + times_seen(leaks, activity.leaks_seen)
    left = Content("  ").join(
        [
            Content(plural(totals.requests, "request")),
            plain(f"{totals.refusals:,} refused", WARNING)
            if totals.refusals
            else plain("none refused", MUTED),
            plain(leaked, ALARM) if leaks else plain("no leaks found", MUTED),
        ]
    )
    traffic = f"{format_size(totals.bytes_up)} up, {format_size(totals.bytes_down)} down"
    choices = [traffic, ""]
    if (used := activity.usage).calls:
        models = f"{format_count(used.tokens)} tokens, {cost(used)}"
        choices[:0] = [f"{models}  {traffic}", models]
    right = next(each for each in choices if not each or left.cell_length + len(each) < width)
    return apart(left, plain(right, MUTED), width)
