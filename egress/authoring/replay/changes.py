"""`egress replay`: which of a past run's decisions another policy would change."""

from collections.abc import Iterator

from msgspec import Struct, field, structs

from egress.audit.folder import RunFolder
from egress.authoring.replay.rejudge import UP_TO_THE_INDEX, Rejudge, past
from egress.policy.model import Policy, Registry
from egress.records import PackageRecord, PushRecord, RequestRecord
from egress.registries import ecosystem_of
from egress.registries.discovery import find_registries
from egress.review import text
from egress.review.entries import Decided, entries, in_order
from egress.review.run_policy import run_policy
from egress.review.text import plural, safe, shorten

MOST_CHANGES = 5000

_ById = dict[int, list[PushRecord | PackageRecord]]


class ChangedDecision(Struct):
    attempt: str
    was: str
    was_reason: str | None
    now: str
    """allow, deny or unknown."""
    reason: str | None
    line: int
    count: int = 0


class Replay(Struct):
    attempts: int = 0
    unchanged: int = 0
    now_allowed: int = 0
    now_refused: int = 0
    unknown: int = 0
    changes: list[ChangedDecision] = field(default_factory=list)

    def lines(self) -> list[str]:
        lines = []
        for change in self.changes:
            times = f"  ({change.count:,} times)" if change.count > 1 else ""
            why = change.reason or f"was {change.was_reason}"
            what = shorten(safe(change.attempt), 160)
            lines.append(f"{change.was:>5} -> {change.now:7}  {what}  {safe(why)}{times}")
        changed = self.attempts - self.unchanged
        if unlisted := changed - sum(change.count for change in self.changes):
            lines.append(f"and {unlisted:,} more")
        if not changed:
            return [f"{plural(self.attempts, 'attempt')}: no decision would change."]
        return [
            *lines,
            f"{plural(self.attempts, 'attempt')}: {self.now_refused:,} would now be refused, "
            f"{self.now_allowed:,} now allowed, {self.unknown:,} unknown, "
            f"{self.unchanged:,} unchanged.",
        ]


def replay(folder: RunFolder, policy: Policy) -> Replay:
    old = run_policy(folder)
    rejudge = Rejudge(old, _with_registries(policy, old))
    result = Replay()
    changes: dict[object, ChangedDecision] = {}
    brought: _ById = {}
    for entry in in_order(_attempts(folder, brought)):
        record = entry.record
        was, now = past(entry), rejudge.ruling(entry, brought.pop(record.id, ()))
        result.attempts += record.count
        if now.decision == was.decision:
            result.unchanged += record.count
            continue
        result.now_allowed += record.count * (now.decision == "allow")
        result.now_refused += record.count * (now.decision == "deny")
        result.unknown += record.count * (now.decision == "unknown")
        # An install's hundreds of files would bury the changes that can be acted on.
        if now == UP_TO_THE_INDEX and isinstance(record, RequestRecord):
            record = structs.replace(record, path="/...")
        attempt = text.attempt(record, query=False)
        if (key := (attempt, was, now)) not in changes and len(changes) < MOST_CHANGES:
            changes[key] = ChangedDecision(
                attempt,
                was.decision,
                was.why or None,
                now.decision,
                now.why or None,
                record.seq + 1,
            )
        if key in changes:
            changes[key].count += record.count
    result.changes = list(changes.values())
    return result


def _attempts(folder: RunFolder, brought: _ById) -> Iterator[Decided]:
    """The workload's. Each one's `push` and `package` records are in `brought` before it comes."""
    # A refused request's own record comes before those of its refs, so the latest waits.
    latest: Decided | None = None
    for entry in entries(folder):
        record = entry.record
        if isinstance(record, PushRecord | PackageRecord):
            brought.setdefault(record.id, []).append(record)
        elif isinstance(entry, Decided) and not (entry.by_gateway or entry.unused):
            yield from [latest] if latest else []
            latest = entry
    yield from [latest] if latest else []


def _with_registries(policy: Policy, old: Policy) -> Policy:
    """A registry with no URL is the one that the run used, if it had one of that kind."""
    registries: list[Registry] = []
    for entry in policy.registries:
        used = [each for each in old.registries if each.ecosystem == entry.ecosystem]
        found = [
            structs.replace(entry, url=each.url, private=each.private, scopes=each.scopes)
            for each in used
        ]
        registries += found if found and not entry.url else [entry]
    policy = find_registries(structs.replace(policy, registries=tuple(registries)), None)[0]
    return structs.replace(policy, registries=tuple(_as_found(r, old) for r in policy.registries))


def _as_found(registry: Registry, old: Policy) -> Registry:
    """With what the run's machine knew of it, which this one may not."""
    for each in old.registries:
        if (each.ecosystem, each.url) == (registry.ecosystem, registry.url):
            return ecosystem_of(registry.ecosystem).with_found_keys(registry, each)
    return registry
