"""`egress replay`: which of a past run's decisions another policy would change.

The gateway's own Judge decides each attempt again.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct, field, structs

from egress.advisories import with_advisories
from egress.audit.folder import RunFolder
from egress.authoring import aws_calls
from egress.authoring.recorded import Pushed, by_git_entry, is_lfs_transfer, request_in
from egress.authoring.replay_calls import BY_NAME, BodyRules, refusal_of_urls
from egress.authoring.replay_caps import Recount, cap_terms
from egress.authoring.replay_pull_requests import BRANCH, PullRequestRights, was_the_entrys
from egress.calls.checks import Context
from egress.calls.pull_requests.route import CallRoute
from egress.calls.usage.check import usage_checks
from egress.ceilings.settings import narrowed
from egress.git.repository import TAGS, Listing
from egress.git.routes import Listed
from egress.judge import Judge
from egress.leaks.budgets import Budgets
from egress.leaks.ceilings import terms_for
from egress.policy.addresses import is_public, vet
from egress.policy.ceiling import CEILING_RULE
from egress.policy.decision import Decision, Reason, Refused
from egress.policy.hosts import parse_host
from egress.policy.inline_yaml import flow
from egress.policy.model import ADDONS_RULE, Policy, Registry, Repository
from egress.policy.request import Request
from egress.policy.route import Route
from egress.records import (
    CUT_MARK,
    CallRecord,
    ConnectionRecord,
    DecisionRecord,
    Finding,
    PackageRecord,
    PushRecord,
    RequestRecord,
)
from egress.registries import ecosystem_of
from egress.registries.discovery import find_registries
from egress.registries.package_rules import PackageRules
from egress.review import text
from egress.review.entries import Decided, entries, in_order
from egress.review.run_policy import run_policy
from egress.review.text import plural, safe, shorten

MOST_CHANGES = 5000

Brought = list[PushRecord | PackageRecord | CallRecord]
"""The refs that an attempt pushed, the packages that it fetched, or its WebSocket's calls."""

_WHATEVER_THE_POLICY = (
    Reason.MALFORMED_REQUEST,
    Reason.HOST_MISMATCH,
    Reason.DIRECT_CONNECTION,
    Reason.INTERNAL_ERROR,
)
_REST_OF_THE_BODY = "the rest of the body, which is not on record"
# Refusals that came after the rules had allowed the request, and what each of them hangs on.
_HANGS_ON: dict[str | None, str] = {
    Reason.UNINSPECTABLE: "the body, which is not on record",
    Reason.BUDGET_EXCEEDED: "how much it would have sent",
    Reason.PRIVATE_ADDRESS: "the address that the name had",
    Reason.HASH_MISMATCH: "the file's content",
}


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
    new = _with_registries(with_advisories(policy), old)
    rejudge = Rejudge(old, narrowed(new, old.ceilings))
    result = Replay()
    changes: dict[object, ChangedDecision] = {}
    brought: dict[int, Brought] = {}
    for entry in in_order(_attempts(folder, brought)):
        record = entry.record
        was, now = past(entry), rejudge.ruling(entry, brought.pop(record.id, []))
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


def _attempts(folder: RunFolder, brought: dict[int, Brought]) -> Iterator[Decided]:
    """The workload's. Each one's `push` and `package` records are in `brought` before it comes."""
    # A refused request's own record comes before those of its refs, so the latest waits.
    latest: Decided | None = None
    for entry in entries(folder):
        record = entry.record
        if isinstance(record, PushRecord | PackageRecord | CallRecord):
            brought.setdefault(record.id, []).append(record)
        elif isinstance(entry, Decided) and not (entry.by_gateway or entry.unused):
            yield from [latest] if latest else []
            latest = entry
    yield from [latest] if latest else []


def _with_registries(policy: Policy, old: Policy) -> Policy:
    """A registry with no URL is the one that the run used, if it had one of that kind."""
    registries: list[Registry] = []
    for entry in policy.registries:
        found = [
            structs.replace(entry, url=each.url, private=each.private, scopes=each.scopes)
            for each in old.by_ecosystem().get(entry.ecosystem, ())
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


class Ruling(NamedTuple):
    decision: Literal["allow", "deny", "unknown"]
    why: str = ""


def past(entry: Decided) -> Ruling:
    return Ruling("deny", entry.reason or "") if entry.refused else Ruling("allow")


def unknown(what: str) -> Ruling:
    return Ruling("unknown", f"hangs on {what}")


UP_TO_THE_INDEX = unknown("what the registry's index lists")
_OF_ADVISORIES = ("advisories", "advisory_indexes", "advisories_severity", "advisories_except")
_BY_NAME_ALONE = dict.fromkeys(("packages", "deny", *_OF_ADVISORIES))
"""The fields of a registry's entry that need nothing but a `package` record to be applied."""


class Rejudge:
    """Decides a run's attempts again. Give them in order: budgets and refs have a history."""

    def __init__(self, old: Policy, new: Policy) -> None:
        self._old, self._new = old, new
        self._old_judge, self._judge = Judge(old), Judge(new)
        self._same_git = _unsourced(old.git) == _unsourced(new.git)
        self._same_refs = _unwaived(old.git) == _unwaived(new.git)
        self._pull_requests = PullRequestRights(old, new)
        self._same_registries: set[str] = set()
        self._other_packages: dict[str, list[PackageRules]] = {}
        """By `rule`, for the registries that differ only in which names and versions pass."""
        had = old.by_ecosystem()
        for kind, now in new.by_ecosystem().items():
            rule, before = f"registries.{kind}", had.get(kind, ())
            if _unsourced(before) == _unsourced(now):
                self._same_registries.add(rule)
            elif _unsourced(before, **_BY_NAME_ALONE) == _unsourced(now, **_BY_NAME_ALONE):
                naming = ecosystem_of(kind).naming
                self._other_packages[rule] = [PackageRules(each, naming) for each in now]
        self._old_swaps = {binding.name: binding.swaps() for binding in old.credentials}
        self._new_swaps = {binding.name: binding.swaps() for binding in new.credentials}
        self._pushes = _Pushes()
        self._scans_for_more = not (
            set(new.leaks.protect) <= set(old.leaks.protect)
            and new.leaks.patterns.items() <= old.leaks.patterns.items()
        )
        self._recount = Recount(old, new)
        self._now = 0.0
        self._budgets = Budgets(clock=lambda: self._now)

    def ruling(self, entry: Decided, brought: Brought) -> Ruling:
        by_script = entry.record.rule == ADDONS_RULE
        ruling = past(entry) if by_script else self._ruling(entry, brought)
        # The log has each request as the run's scripts left it. Other scripts could stop any.
        passes = ruling.decision == "allow" and isinstance(entry.record, RequestRecord)
        if self._old.addons != self._new.addons and (by_script or passes):
            ruling = unknown("the addons, which are not those of the run")
        self._pushes.note([each for each in brought if isinstance(each, PushRecord)])
        return ruling

    def _ruling(self, entry: Decided, brought: Brought) -> Ruling:
        record = entry.record
        if record.reason in _WHATEVER_THE_POLICY or record.rule == CEILING_RULE:
            return past(entry)
        request = request_in(record)
        routes = self._routes(record, request)
        if routes is None:
            masked = entry.findings and entry.refused
            return past(entry) if masked else unknown("details that the log does not have")
        old, new = routes
        if request and not isinstance(old, CallRoute) and _was_offered(record, request, old):
            return self._lfs_transfer(entry, request, new)
        if request and is_lfs_transfer(request) and new.decision.reason == Reason.PATH_NOT_ALLOWED:
            new = self._route_of_its_batch(request) or new
        if isinstance(new, CallRoute):
            ruling = self._by_pull_requests(entry, old, new, brought)
        else:
            ruling = self._by_rules_and_body(entry, request, old, new, brought)
        if ruling.decision == "allow":
            ruling = self._after_rules(entry, old, new)
        if ruling.decision != "deny" and (entry.findings or entry.ignored):
            ruling = self._by_findings(entry, old, new, ruling)
        return ruling if ruling.decision == "deny" else self._by_caps(entry, new, brought) or ruling

    def _by_caps(self, entry: Decided, new: Route, brought: Brought) -> Ruling | None:
        calls = [*entry.calls, *(call for record in brought for call in record.calls)]
        if reason := self._recount.refusal(entry, new, calls):
            return Ruling("deny", reason)
        usage = entry.response.usage if entry.response else None
        if usage and usage.calls > 1 and self._recount.is_reached:
            return unknown("which of its WebSocket's calls reaches the cap")
        return None

    def _by_rules_and_body(
        self, entry: Decided, request: Request | None, old: Route, new: Route, brought: Brought
    ) -> Ruling:
        ruling = self._by_rules(entry, old, new, brought)
        if ruling.decision != "allow" or not (request and new.decision.matched):
            return ruling
        if new.checks and was_the_entrys(entry):
            return unknown(_REST_OF_THE_BODY)
        return self._by_body(entry, request, old, brought)

    def _by_pull_requests(
        self, entry: Decided, old: Route, new: CallRoute, brought: Brought
    ) -> Ruling:
        """It passes if its entry allows it, or else an `allow` rule."""
        if allowed := self._pull_requests.allow(entry, old, new):
            return Ruling("allow")
        ruling = past(entry) if entry.refused else Ruling("deny", Reason.OPERATION_NOT_ALLOWED)
        had = old.by_rule if isinstance(old, CallRoute) else None
        same_rules = had and new.by_rule and _matched(had) == _matched(new.by_rule)
        if new.by_rule and not (same_rules and was_the_entrys(entry)):
            ruling = self._by_rules_and_body(entry, new.call.request, old, new.by_rule, brought)
        return unknown(BRANCH) if allowed is None and ruling.decision == "deny" else ruling

    def _lfs_transfer(self, entry: Decided, request: Request, new: Route) -> Ruling:
        """Its URL came in the answer to a batch call, which is not on record."""
        if new.decision.reason == Reason.DENIED_BY_RULE:
            return Ruling("deny", Reason.DENIED_BY_RULE)
        if self._same_git and self._old.leaks == self._new.leaks:
            return past(entry)
        for each in self._new.git if not (entry.findings or entry.ignored) else ():
            listed = (
                (entry.record.rule or "").replace("}", ",").startswith(f"{{repo: {flow(each.url)},")
            )
            if listed and (request.method == "GET" or (each.push and not self._scans_for_more)):
                return past(entry)
        return unknown("what the LFS server offered")

    def _route_of_its_batch(self, transfer: Request) -> Route | None:
        """An entry of `git` would have let it through if it may fetch, or push, that repository."""
        service = "upload" if transfer.method == "GET" else "receive"
        repository = re.split(r"/(?:info/lfs|gitlab-lfs)/", transfer.path)[0]
        refs = structs.replace(
            transfer,
            method="GET",
            path=f"{repository}/info/refs",
            query=f"service=git-{service}-pack",
            has_body=False,
        )
        route = self._judge.route(refs)
        return route if isinstance(route, Listed) else None

    def _routes(
        self, record: DecisionRecord, request: Request | None
    ) -> tuple[Route, Route] | None:
        before, now = self._old_judge, self._judge
        if request:
            old, new = before.route(request), now.route(request)
            by_registry = (record.rule or "").startswith("registries.")
            passed = record.decision == "allow" and not by_registry
            if passed and old.lookup and new.lookup and not new.decision.allowed:
                # Named like a package, but the run's lookup showed that it is no registry's file.
                return Route(before.by_allow_rules(request)), Route(now.by_allow_rules(request))
            return old, new
        if isinstance(record, ConnectionRecord) and record.host and record.port:
            if record.protocol not in ("tcp", "tls"):
                never = Route(Decision(reason=Reason.PROTOCOL_NOT_ALLOWED))
                return never, never
            with suppress(ValueError):
                host, port = parse_host(record.host), record.port
                return Route(before.connection(host, port)), Route(now.connection(host, port))
        return None

    def _by_rules(self, entry: Decided, old: Route, route: Route, brought: Brought) -> Ruling:
        record, decision = entry.record, route.decision
        if decision.reason == Reason.DENIED_BY_RULE:
            return Ruling("deny", decision.reason)
        # A registry's answer hangs on what its index said then, which only the log still tells.
        if record.rule in self._same_registries:
            return Ruling("allow") if record.leaks else past(entry)
        if (lists := self._other_packages.get(record.rule or "")) and not entry.refused:
            return _by_packages(lists, route, brought)
        if decision.reason:
            if decision.reason == Reason.HOST_NOT_ALLOWED and self._had_registry(record):
                return UP_TO_THE_INDEX
            return Ruling("deny", decision.reason)
        if route.lookup and not decision.matched:
            return UP_TO_THE_INDEX
        pushes = [each for each in brought if isinstance(each, PushRecord)]
        if route.reads_body and pushes and isinstance(route, Listed):
            listing = old.listing if isinstance(old, Listed) else None
            return self._pushes.ruling(pushes, listing, route.listing, past(entry))
        if route.reads_body and isinstance(route, Listed):
            if not self._same_refs:
                return unknown("the refs in the request's body")
            if entry.reason == Reason.REF_NOT_ALLOWED:
                return past(entry)
        cut = isinstance(record, RequestRecord) and (record.path or "").endswith(CUT_MARK)
        if cut and any(r.paths for r in decision.matched):
            return unknown("the end of its path, which was too long to record")
        return Ruling("allow")

    def _by_body(self, entry: Decided, request: Request, old: Route, brought: Brought) -> Ruling:
        """Under the `allow` rules' conditions on the body."""
        before = BodyRules(self._old_judge.on_the_body(request), self._old.models)
        now = BodyRules(self._judge.on_the_body(request), self._new.models)
        if not old.checks:  # Refused by its URL, so its body was never read.
            before = BodyRules((), self._old.models)
        calls = [*entry.calls, *(call for record in brought for call in record.calls)]
        context = Context(self._new.models, self._judge.route)
        if now.reads_models and (reason := refusal_of_urls(calls, context)):
            return Ruling("deny", reason)
        if aws_calls.refused_it(entry.record.rule) and not now.refusal(calls):
            return Ruling("allow")  # It passed these rules, and `_after_rules` has the rest.
        if before.terms == now.terms:
            return past(entry) if entry.reason in BY_NAME else Ruling("allow")
        if reason := now.refusal(calls):
            return Ruling("deny", reason)
        if now.asks(calls):
            return past(entry) if before.asks(calls) else unknown("a person's answer")
        if entry.reason == Reason.UNINSPECTABLE and before.formats != now.formats:
            return unknown(_HANGS_ON[entry.reason])
        # A model's request is read no further than its first fault.
        if entry.reason in BY_NAME and now.reads_models:
            return unknown(_REST_OF_THE_BODY)
        says_nothing = not (request.has_body or request.websocket or request.query or calls)
        doubt = now.formats and not says_nothing and now.doubt(before, calls)
        return unknown(doubt) if doubt else Ruling("allow")

    def _had_registry(self, record: DecisionRecord) -> bool:
        """Whether an index that the new policy also has sent the workload to this host."""
        urls = {r.url for r in self._old.registries if record.rule == f"registries.{r.ecosystem}"}
        return any(registry.url in urls for registry in self._new.registries)

    def _after_rules(self, entry: Decided, old: Route, new: Route) -> Ruling:
        record = entry.record
        if doubt := aws_calls.doubt(record.rule, entry.credentials, self._old, self._new):
            return unknown(doubt)
        if entry.reason in _HANGS_ON:
            same = self._terms(self._old, old) == self._terms(self._new, new)
            return past(entry) if same else unknown(_HANGS_ON[entry.reason])
        if aws_calls.refused_it(record.rule):
            return past(entry)
        by_headers = not entry.findings and entry.reason not in (Reason.REF_NOT_ALLOWED, *BY_NAME)
        if by_headers and entry.refused and entry.calls and entry.calls[0].url:
            same = _texts(self._old) == _texts(self._new)
            return past(entry) if same else unknown(_REST_OF_THE_BODY)
        if record.decision == "deny" and by_headers and old.decision.allowed:
            # Refused for something in its headers, such as a method override.
            same = _matched(old) == _matched(new)
            return past(entry) if same else unknown("its headers, which are not on record")
        if self._is_out_of_bounds(record, new):
            return Ruling("deny", Reason.PRIVATE_ADDRESS)
        if not entry.findings and self._is_over_budget(entry, old.decision, new.decision):
            return Ruling("deny", Reason.BUDGET_EXCEEDED)
        sends = isinstance(record, RequestRecord) and (
            record.has_body or record.protocol in ("ws", "wss")
        )
        if self._scans_for_more and sends and not entry.findings:
            return unknown("the body, in which this policy looks for more")
        if _allows_foreign(self._old, old.decision) and not _allows_foreign(
            self._new, new.decision
        ):
            return unknown("whether it carried a credential that is not in the policy")
        if _issuers(old) - _issuers(new):
            return unknown("whether it carried a token that another host issued")
        for name in set(entry.credentials) - {old.credential}:
            before, now = self._old_swaps.get(name), self._new_swaps.get(name)
            if before and now is not None and not before <= now:
                return unknown(f"where in it the dummy of {name} was")
        return Ruling("allow")

    def _terms(self, policy: Policy, route: Route) -> object:
        rules = route.decision.matched
        budgets = {(r.max_upload, r.max_rate) for r in rules} - {(None, None)}
        networks = {*route.addresses, *(network for rule in rules for network in rule.addresses)}
        reach = (networks, route.private, route.beside)
        upstream = structs.replace(policy.upstream, ca=())
        caps = cap_terms(policy.models) if usage_checks(route.checks) else None
        return budgets, caps, reach, upstream, terms_for(policy, route.decision).action

    def _is_out_of_bounds(self, record: DecisionRecord, route: Route) -> bool:
        if not record.address or record.host in (record.address, *self._new.upstream.hosts):
            return False
        if record.host in self._old.upstream.hosts or route.beside or not route.decision.matched:
            return False
        networks = [network for rule in route.decision.matched for network in rule.addresses]
        networks += self._new.upstream.addresses
        try:
            if is_public(record.address):
                return False
            return vet(record.address, private=False, networks=networks, own=()) is not None
        except ValueError:
            return False

    def _is_over_budget(self, entry: Decided, old: Decision, new: Decision) -> bool:
        had = {(rule.max_upload, rule.max_rate) for rule in old.budgeted}
        # A budget that it kept within at the time cannot refuse it now.
        rules = [rule for rule in new.budgeted if (rule.max_upload, rule.max_rate) not in had]
        with suppress(ValueError):
            self._now = max(self._now, datetime.fromisoformat(entry.record.time).timestamp())
        try:
            self._budgets.admit(rules, entry.response.bytes_up if entry.response else 0)
        except Refused:
            return True
        return False

    def _by_findings(self, entry: Decided, old: Route, new: Route, so_far: Ruling) -> Ruling:
        decision, waivers = new.decision, _waivers(self._new, new)
        terms = terms_for(self._new, decision)
        action = terms.action
        findings = [
            found
            for found in entry.all_findings
            if found.kind != "pattern"
            or waivers.isdisjoint((found.name, found.fingerprint))
            or not all(each.lets_waive(found) for each in terms.ceilings)
        ]
        if not findings:
            return so_far
        # The log tells neither who issued a token nor, if it is old, a token's fingerprint.
        may_pass = bool(_issuers(new) - _issuers(old))
        by_fingerprint = any(waiver.startswith("sha256:") for waiver in waivers)
        standing = [
            found
            for found in findings
            if self._stands(found, decision)
            and not (may_pass and found.kind in ("pattern", "foreign"))
            and not (by_fingerprint and found.kind == "pattern" and not found.fingerprint)
        ]
        foreign = [found for found in standing if found.kind == "foreign"]
        if len(standing) > len(foreign) and action in ("stop", "block"):
            return Ruling("deny", Reason.LEAK)
        if foreign:
            return Ruling("deny", Reason.FOREIGN_CREDENTIAL)
        if not entry.refused and all(
            f.outcome == "redacted" or f.kind == "dummy" for f in standing
        ):
            return so_far
        if action == "record" and len(standing) == len(findings):
            return so_far
        return unknown("the content in which something was found")

    def _stands(self, found: Finding, decision: Decision) -> bool:
        """Whether the new policy is sure to find it too."""
        old, new = self._old, self._new
        if found.kind == "foreign":
            return not _allows_foreign(new, decision)
        if found.kind == "protected":
            return set(old.leaks.protect) <= set(new.leaks.protect)
        if found.kind == "pattern":
            return old.leaks.patterns.get(found.name) == new.leaks.patterns.get(found.name)
        before, now = self._old_swaps.get(found.name), self._new_swaps.get(found.name)
        return before is not None and now is not None and now <= before


class _Pushes:
    """Decides past pushes again, in order, since a ref that the run created may be rewritten."""

    def __init__(self) -> None:
        self._created: set[tuple[str, str]] = set()

    def note(self, records: Sequence[PushRecord]) -> None:
        for each in (Pushed.of(record) for record in records if record.accepted):
            if each.change == "created":
                self._created.add((each.repo, each.ref))
            elif each.change == "deleted":
                self._created.discard((each.repo, each.ref))

    def ruling(
        self, records: Sequence[PushRecord], old: Listing | None, new: Listing, was: Ruling
    ) -> Ruling:
        refused, pushed = Ruling("deny", Reason.REF_NOT_ALLOWED), list(map(Pushed.of, records))
        if not all(_is_named(new, each) for each in pushed):
            return refused
        unforced = [each.ref for each in pushed if self._must_move_forward(new, each)]
        if not unforced:
            return Ruling("allow")
        if any(ref.startswith(TAGS) for ref in unforced):
            return refused
        if old and all(_is_named(old, each) for each in pushed):
            checked = [each.ref for each in pushed if self._must_move_forward(old, each)]
            if was.decision == "allow" and set(unforced) <= set(checked):
                return was
            if was == refused and set(checked) <= set(unforced):
                return was
        return unknown("whether the push was a fast-forward")

    def _must_move_forward(self, listing: Listing, pushed: Pushed) -> bool:
        own = (pushed.repo, pushed.ref) in self._created
        return pushed.change == "moved" and not own and not listing.may("force", pushed.ref)


def _is_named(listing: Listing, pushed: Pushed) -> bool:
    return listing.may("delete" if pushed.change == "deleted" else "push", pushed.ref)


def _was_offered(record: DecisionRecord, request: Request, old: Route) -> bool:
    """Whether an entry of `git` took it only because an LFS server had offered its URL."""
    by_itself = old.decision.rule == record.rule and old.decision.reason == record.reason
    if not by_git_entry(record) or isinstance(old, Listed) or by_itself:
        return False
    return record.decision == "allow" or is_lfs_transfer(request) or bool(record.findings)


def _by_packages(lists: list[PackageRules], route: Route, brought: Brought) -> Ruling:
    """For what a registry allowed, where the other policy's differs only by `_BY_NAME_ALONE`."""
    if route.decision.reason == Reason.PACKAGE_NOT_ALLOWED and not route.lookup:
        return Ruling("deny", Reason.PACKAGE_NOT_ALLOWED)
    for each in (record for record in brought if isinstance(record, PackageRecord)):
        objections = [rules.against_release(each.name, each.version) for rules in lists]
        if objections[0] and all(objections):
            return Ruling("deny", objections[0].reason)
    return Ruling("allow")


def _waivers(policy: Policy, route: Route) -> set[str]:
    of_rules = (waiver for rule in route.decision.matched for waiver in rule.ignore)
    of_entry = route.listing.ignore if isinstance(route, Listed) else ()
    return {*policy.leaks.ignore, *of_rules, *of_entry}


def _texts(policy: Policy) -> list[set[str]]:
    return [{rule.text for rule in rules} for rules in (policy.allow, policy.deny)]


def _matched(route: Route) -> list[str]:
    return [rule.text for rule in route.decision.matched]


def _issuers(route: Route) -> set[str]:
    return {host for rule in route.decision.matched for host in rule.tokens_from}


def _allows_foreign(policy: Policy, decision: Decision) -> bool:
    return decision.allowed and terms_for(policy, decision).allow_foreign


def _unsourced(entries: Iterable[Registry | Repository], **others: None) -> set[object]:
    """Without what has no bearing on a decision, and without the fields in `others`."""
    return {structs.replace(entry, source="", credential=None, **others) for entry in entries}


def _unwaived(entries: Iterable[Repository]) -> set[object]:
    """Only what decides which refs may change."""
    writable = (each for each in entries if each.push or each.force or each.delete)
    return {(each.url, each.push, each.force, each.delete) for each in writable}
