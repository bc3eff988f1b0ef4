"""What the person at the terminal is told during a run, and after it."""

import contextlib
import os
import shlex
import sys
import threading
import time
from collections import Counter
from typing import Self

import click

from egress.audit.folder import RunFolder
from egress.audit.published import published_by
from egress.audit.reader import follow, last_record
from egress.notices import say
from egress.policy.units import format_size
from egress.records import (
    MASK,
    OTHER_HOSTS,
    AttemptRecord,
    DecisionRecord,
    DnsRecord,
    EndRecord,
    ExecRecord,
    FindingRecord,
    GrantRecord,
    Record,
    ResponseRecord,
    StartRecord,
    uncut,
)
from egress.review import text
from egress.review.describe import history
from egress.review.entries import leak_attempts, leak_identity
from egress.review.text import plural, safe, shorten
from egress.terminal.hidden_versions import HiddenVersions

BURST = 20
SECONDS_A_MESSAGE = 5
"""Each kind of message may come in a burst, and then only this often."""

_REMEMBERED = 4096
_LONGEST_TARGET, _LONGEST_MESSAGE = 160, 400
_COLOURS = {"leak": "red", "refusal": "yellow", "notice": "cyan", "command": "cyan"}


class Watch:
    """Prints a run's refusals, leaks and notices on standard error, as they are recorded."""

    def __init__(self, folder: RunFolder, *, announce: bool = True) -> None:
        """`announce` says whether it begins with what the run was given."""
        self._folder, self._announce = folder, announce
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="egress-watch", daemon=True)
        self._open: dict[int, DecisionRecord] = {}
        self._shown: set[tuple[object, ...]] = set()
        self._hidden: Counter[str] = Counter()
        self._commands = 0
        """Those that were not shown."""
        self._flooded: set[str] = set()
        self._free_at: dict[str, float] = {}
        self._hidden_versions = HiddenVersions(
            lambda note: self._print("notice", "note", [shorten(safe(note), _LONGEST_MESSAGE)])
        )

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _watch(self) -> None:
        # A log that cannot be read must not end a run.
        with contextlib.suppress(OSError):
            for record in follow(self._folder.log, self._stop):
                self._see(record)
            self._hidden_versions.close()
            if self._commands:
                commands = plural(self._commands, "command")
                self._print("notice", "exec", [f"{commands} not shown here; see `egress log`"])
            if self._hidden:
                counts = [plural(count, f"more {kind}") for kind, count in self._hidden.items()]
                self._print("notice", "not shown", [f"{', '.join(counts)} (repeats, or too many)"])

    def _see(self, record: Record) -> None:
        attempt = self._attempt_of(record)
        held = self._hidden_versions.see(record, attempt)
        if record.leaks:
            self._tell_leak(record, attempt)
        elif isinstance(record, StartRecord):
            for line in _announcements(record) if self._announce else ():
                say(safe(line))
        elif isinstance(record, GrantRecord):
            for line in _published(record):
                say(safe(f"{line}, published by {record.user}"))
        elif isinstance(record, ExecRecord):
            self._tell_command(record)
        elif isinstance(record, DecisionRecord) and record.decision == "deny":
            self._tell("refusal", "refused", record, attempt, record.message)
        elif (
            isinstance(record, ResponseRecord)
            and record.reason
            and (record.reason != "leak" or record.fix)
        ):
            self._tell("refusal", "cut off", record, attempt, record.message or record.error)
        if isinstance(record, ResponseRecord | DnsRecord) and record.notice and not held:
            self._tell("notice", "note", record, None, record.notice)

    def _attempt_of(self, record: Record) -> AttemptRecord | None:
        if isinstance(record, ResponseRecord):
            return self._open.pop(record.id, None)
        if isinstance(record, FindingRecord):
            return self._open.get(record.id)
        if isinstance(record, DecisionRecord) and record.decision == "allow":
            if len(self._open) >= _REMEMBERED:
                del self._open[next(iter(self._open))]
            self._open[record.id] = record
        return record if isinstance(record, AttemptRecord) else None

    def _tell_command(self, record: ExecRecord) -> None:
        """A terminal is the workload's to draw on, so there they are only counted."""
        if sys.stderr.isatty() or not self._has_room("command", "command"):
            self._commands += 1
        else:
            self._print(
                "notice", "exec", [shorten(safe(shlex.join(record.command)), _LONGEST_TARGET)]
            )

    def _tell_leak(self, record: Record, attempt: AttemptRecord | None) -> None:
        """Once, however often it is resent, and each finding under its own outcome."""
        for outcome, findings in text.by_outcome(record.leaks).items():
            if (key := leak_identity(attempt, findings)) not in self._shown:
                why = f"It carried {text.findings(findings)}."
                self._tell("leak", f"LEAK {outcome}", record, attempt, why, key)

    def _tell(
        self,
        kind: str,
        title: str,
        record: Record,
        attempt: AttemptRecord | None,
        why: str | None,
        key: tuple[object, ...] = (),
    ) -> None:
        target = "" if kind == "notice" else text.attempt(attempt, query=False)
        reason = fix = None
        if isinstance(record, DecisionRecord | ResponseRecord):
            reason, fix = record.reason, record.fix
        # One line of policy is missing once, however many paths are tried.
        key = key or (title, reason, why, fix or target)
        if key in self._shown or not self._has_room(kind, title if kind == "leak" else kind):
            self._hidden[kind] += record.count if isinstance(record, AttemptRecord) else 1
            return
        if len(self._shown) >= _REMEMBERED:
            self._shown.clear()
        self._shown.add(key)
        lines = []
        if target:
            lines.append(
                shorten(safe(target), _LONGEST_TARGET) + (f" ({safe(reason)})" if reason else "")
            )
        if why:
            lines.append(shorten(safe(why), _LONGEST_MESSAGE))
        # Nobody should be told to allow the host to which a secret was being sent.
        if fix and (kind == "refusal" or reason in ("leak", "foreign-credential")):
            lines.append("To allow it: " + shorten(safe(fix), _LONGEST_MESSAGE))
        self._print(kind, title, lines)

    def _has_room(self, kind: str, share: str) -> bool:
        """Leaks have a share for each outcome, so that blocked ones hide none that got out."""
        now = time.monotonic()
        free_at = max(self._free_at.get(share, now), now) + SECONDS_A_MESSAGE
        if free_at - now <= BURST * SECONDS_A_MESSAGE:
            self._free_at[share] = free_at
            return True
        if kind not in self._flooded:
            self._flooded.add(kind)
            self._print(
                kind, f"many {kind}s", ["from here on only some are shown; see `egress log`"]
            )
        return False

    def _print(self, kind: str, title: str, lines: list[str]) -> None:
        say(f"{paint(title + ':', _COLOURS[kind])} " + "\n        ".join(lines))


def _announcements(start: StartRecord) -> list[str]:
    """What the user may not know that the run can use, and the exits that the gateway misses."""
    grants = start.grants or {}
    mounts, ports = uncut(grants.get("mounts", ())), uncut(grants.get("host_ports", ()))
    writable = [mount.get("source", MASK) for mount in mounts if mount.get("writable")]
    came_from = history(start)
    return [
        *([", ".join([f"run {start.run}", *came_from])] if came_from else []),
        *(f"{each['ecosystem']} registry: {each['url']}" for each in uncut(start.registries)),
        *(f"the workload can write to {source}" for source in writable),
        *(f"the workload can reach this machine's port {port}" for port in ports),
        *_published(start),
        *(f"weaker here: {each}" for each in start.weaker),
    ]


def _published(record: Record) -> list[str]:
    return [f"the workload's port {each.port} is at {each.url}" for each in published_by(record)]


def print_summary(folder: RunFolder) -> None:
    end: Record | None = last_record(folder.log) if folder.log.is_file() else None
    if end is None:
        return
    run = safe(end.run or folder.path.name)
    if not isinstance(end, EndRecord) or end.totals is None:
        say(f"run {run}: its log was cut short. What it holds: egress log {run}")
        return
    totals = end.totals
    hosts = plural(len(totals.hosts), "host")
    if OTHER_HOSTS in totals.hosts:
        hosts = f"more than {len(totals.hosts) - 1:,} hosts"
    parts = [plural(totals.requests, "request")]
    if totals.hosts:
        traffic = f"{format_size(totals.bytes_up)} sent to {hosts}"
        parts += [traffic, f"{format_size(totals.bytes_down)} received"]
    attempts = leak_attempts(folder, totals)
    leaks = plural(attempts, "leak attempt") + text.times_seen(attempts, totals.leaks)
    refusals = f"{totals.refusals:,} refused"
    parts.append(paint(refusals, "yellow") if totals.refusals else "none refused")
    parts.append(paint(leaks, "red") if totals.leaks else "no leaks found")
    say(f"run {run}: {', '.join(parts)}")
    if used := end.usage:
        which = shorten(safe(used.model), 100) if used.model else "models"
        say(f"{plural(used.calls, 'call')} to {which}: {text.usage(used)}")
    if totals.leaks or totals.refusals:
        say(f"details: egress log {run} --{'leaks' if totals.leaks else 'denied'}")


def paint(words: str, colour: str) -> str:
    """For standard error."""
    wanted = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    return click.style(words, fg=colour, bold=True) if wanted else words
