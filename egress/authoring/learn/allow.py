"""The presets and `allow` rules for what a run did that no section and no include covers."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from msgspec import structs

from egress.authoring.learn.calls import advice_on_unread, body_terms
from egress.authoring.learn.observed import Endpoint, Observed
from egress.authoring.learn.sections import uncovered
from egress.calls.forge_api import ways_round
from egress.judge import Judge
from egress.policy.globs import globs_of
from egress.policy.inline_yaml import Value, flow
from egress.policy.model import Policy, Rule, strictest_action
from egress.policy.paths import readings
from egress.policy.refusals import shorthand_for
from egress.policy.request import Request
from egress.policy.rules import READ_METHODS, Rules, can_write
from egress.policy.units import exact_size, format_duration
from egress.policyfile.load import load_preset, policy_from, preset_names

MOST_PATHS = 4
MOST_PATHS_TO_AVOID_A_LEAK = 20

_PLAIN_SEGMENT = re.compile(r"(?!\.+\Z)[\w.~@+=-]{1,60}", re.ASCII)
# A number or a hash will be another one next time.
_ID = re.compile(r"\d+|[0-9a-f-]{16,}")
_METHODS = ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE")
_WHOLE = 99

Needs = dict[Endpoint, set[Request]]


class Allow:
    """Proposes `presets`, and the `allow` rules as commented `lines`."""

    def __init__(
        self, observed: Observed, policy: Policy, sections: Policy, included: Policy
    ) -> None:
        self._observed = observed
        self._policy = policy
        self._judge = Judge(policy)
        self._rules: list[Value] = []
        self.lines: list[str] = []
        needs = self._needs(sections, included)
        self.presets = self._take_presets(needs)
        # A rule is narrowed to miss these where it can.
        everything = structs.replace(sections, allow=observed.rules_for_all())
        self._unwanted = {*observed.tainted, *(way.request for way in ways_round(everything))}
        for endpoint, requests in needs.items():
            self._add(endpoint, requests)

    def rules(self) -> tuple[Rule, ...]:
        return policy_from({"allow": self._rules}, Path()).allow

    def _needs(self, sections: Policy, included: Policy) -> Needs:
        urls = {request.url for request in self._observed.requests()}
        texts, by_include = {rule.text for rule in included.allow}, Rules(included.allow, ())

        def is_included(endpoint: Endpoint, requests: set[Request]) -> bool:
            own = [rule for rule in self._matched(endpoint, requests) if rule.text not in texts]
            if any(rule.text not in texts for each in requests for rule in self._on_body(each)):
                return False
            decisions = [*map(by_include.decide, requests)] or [
                by_include.connection(*endpoint[:2])
            ]
            return decisions[0].allowed and not _terms_of(own)

        needs: Needs = {}
        for endpoint, visits in sorted(self._observed.endpoints.items()):
            left = uncovered(visits.requests, sections, urls)
            left = {each for each in left if not (texts and is_included(endpoint, {each}))}
            if left or not (visits.requests or is_included(endpoint, set())):
                needs[endpoint] = left
        return needs

    def _add(self, endpoint: Endpoint, requests: set[Request]) -> None:
        visits = self._observed.endpoints[endpoint]
        if endpoint.host in self._observed.tainted_hosts:
            self.lines.append("  # Careful: an attempt with a finding also went to this host.")
        if not visits.reached:
            self.lines.append("  # This host never answered, so the run may not need it.")
        unwanted = {request for request in self._unwanted if Endpoint.of(request) == endpoint}
        # A waiver or a body's format on a few paths must not spread to the rest of the host.
        groups: dict[str, set[Request]] = {}
        for request in requests:
            waivers = _waivers_of(self._matched(endpoint, {request}))
            own = [flow(waivers)] if waivers else []
            own += (rule.text for rule in self._on_body(request))
            groups.setdefault(" ".join(own), set()).add(request)
        for own_terms, group in sorted(groups.items()) or [("", set())]:
            on_body = self._on_body(next(iter(group))) if group else []
            calls = {call for request, call in visits.calls if request in group}
            terms = _terms_of(self._matched(endpoint, group)) | body_terms(on_body, calls)
            avoid = unwanted | (requests - group) if own_terms else unwanted
            if not on_body and (advice := advice_on_unread(sorted(r.path for r in group))):
                self.lines.append(f"  # {advice}")
            for rule in _rules_for(endpoint, group, terms, avoid=avoid, countless=visits.countless):
                self._rules.append(rule)
                self.lines.append(f"  - {flow(rule)}")

    def _on_body(self, request: Request) -> list[Rule]:
        return self._judge.on_the_body(request)

    def _matched(self, endpoint: Endpoint, requests: Iterable[Request]) -> set[Rule]:
        """The run's own rules for them. With no requests, for a connection that was relayed."""
        decisions = [self._judge.route(request).decision for request in requests]
        decisions = decisions or [self._judge.connection(endpoint.host, endpoint.port)]
        return {rule for decision in decisions for rule in decision.matched}

    def _take_presets(self, needs: Needs) -> list[str]:
        """Removes from `needs` what the presets that it returns cover."""
        chosen = []
        presets = {name: load_preset(name) for name in preset_names()} if needs else {}
        for name, preset in sorted(presets.items(), key=lambda item: len(item[1].allow)):
            rules = Rules(preset.allow, preset.deny)
            covered = {
                endpoint: requests
                for endpoint, requests in needs.items()
                if requests and all(rules.decide(request).allowed for request in requests)
            }
            if covered and self._fits(preset, rules, covered):
                chosen.append(name)
                for endpoint in covered:
                    del needs[endpoint]
        return chosen

    def _fits(self, preset: Policy, rules: Rules, needs: Needs) -> bool:
        """Whether it is about as tight as rules of our own, and changes nothing else."""
        observed = self._observed
        if preset.git or preset.registries or any(map(rules.denial, observed.requests())):
            return False
        if any(rules.decide(request).allowed for request in observed.tainted):
            return False
        bound = {binding.name: binding.swaps() for binding in self._policy.credentials}
        if any(b.name in bound and not b.swaps() <= bound[b.name] for b in preset.credentials):
            return False
        asked = (each for requests in needs.values() for each in requests)
        if any(_formats(self._on_body(each)) - _formats(rules.on_the_body(each)) for each in asked):
            return False
        wrote = any(r.method not in READ_METHODS for requests in needs.values() for r in requests)
        return (
            2 * len({endpoint.host for endpoint in needs})
            >= len({rule.host for rule in preset.allow})
            and (wrote or not any(map(can_write, preset.allow)))
            and not any(_terms_of(self._matched(*need)) for need in needs.items())
        )


def _formats(rules: Iterable[Rule]) -> set[object]:
    return {(rule.api, rule.mcp, rule.graphql) for rule in rules}


def _rules_for(
    endpoint: Endpoint,
    requests: Collection[Request],
    terms: dict[str, Value],
    *,
    avoid: Collection[Request],
    countless: bool,
) -> list[Value]:
    """A few readable rules that cover the requests and little else, if possible none of `avoid`."""
    where: dict[str, Value] = {"host": endpoint.host}
    if endpoint.protocol != "https":
        where["protocol"] = endpoint.protocol
    if (endpoint.protocol, endpoint.port) not in (("https", 443), ("http", 80)):
        where["port"] = endpoint.port
    reads = [request for request in requests if _only_reads(request)]
    writes = [request for request in requests if not _only_reads(request)]

    def narrowing(group: Collection[Request]) -> dict[str, Value]:
        methods = _methods(group)
        near = [request for request in avoid if not methods or request.method in methods]
        paths = [] if countless else _paths(group, near)
        return {key: value for key, value in (("methods", methods), ("paths", paths)) if value}

    parts = [narrowing(requests)]
    # Two rules would be two budgets, or two lists of tools to keep alike.
    if reads and writes and not {"max_upload", "max_rate", "mcp", "graphql"} & terms.keys():
        apart = [narrowing(reads), narrowing(writes)]
        parts = apart if apart[0].get("paths") != apart[1].get("paths") else parts
    return [where | part | terms if part or terms else shorthand_for(*endpoint) for part in parts]


def _terms_of(rules: Collection[Rule]) -> dict[str, Value]:
    """What the run's own rules said besides where it may go. It carries over."""
    terms: dict[str, Value] = {}
    if networks := sorted({network for rule in rules for network in rule.addresses}):
        terms["addresses"] = networks
    if uploads := [rule.max_upload for rule in rules if rule.max_upload is not None]:
        terms["max_upload"] = exact_size(max(uploads))
    if rates := [rule.max_rate for rule in rules if rule.max_rate]:
        rate = max(rates, key=lambda rate: rate.requests / rate.seconds)
        terms["max_rate"] = f"{rate.requests}/{format_duration(rate.seconds)}"
    leaks: dict[str, Value] = {}
    # `record` is for a first run. It is left out, so that what is learned from one protects.
    if (action := strictest_action(rules)) and action != "record":
        leaks["action"] = action
    leaks |= _waivers_of(rules)
    return terms | {"leaks": leaks} if leaks else terms


def _waivers_of(rules: Collection[Rule]) -> dict[str, Value]:
    """The keys of `leaks` with which they let more out."""
    waivers: dict[str, Value] = {}
    if any(rule.allow_foreign_credentials for rule in rules):
        waivers["foreign_credentials"] = "allow"
    if ignore := sorted({waiver for rule in rules for waiver in rule.ignore}):
        waivers["ignore"] = ignore
    if issuers := sorted({host for rule in rules for host in rule.tokens_from}):
        waivers["tokens_from"] = issuers
    return waivers


def _only_reads(request: Request) -> bool:
    return request.method in READ_METHODS and not (request.has_body or request.websocket)


def _methods(requests: Collection[Request]) -> list[str]:
    methods = {request.method for request in requests}
    if not methods <= set(_METHODS):
        return []
    # Methods that only read allow neither a body nor a WebSocket.
    if methods <= READ_METHODS and not all(map(_only_reads, requests)):
        methods.add("POST")
    return [method for method in _METHODS if method in methods]


def _paths(requests: Iterable[Request], avoid: Iterable[Request]) -> list[str]:
    """Empty for any path."""
    paths = {reading for request in requests for reading in readings(request.path)}
    two, one, three, whole = (_patterns(paths, depth) for depth in (2, 1, 3, _WHOLE))
    readable = next((each for each in (two, one) if len(each) <= MOST_PATHS), [])
    choices = [readable, *(c for c in (two, three, whole) if len(c) <= MOST_PATHS_TO_AVOID_A_LEAK)]
    unwanted = {request.path for request in avoid}
    return min(choices, key=lambda choice: sum(_covers(choice, path) for path in unwanted))


def _patterns(paths: Iterable[str], depth: int) -> list[str]:
    patterns = {_pattern(path, depth) for path in paths}
    if "/**" in patterns:
        return []
    folders = {pattern.removesuffix("**") for pattern in patterns if pattern.endswith("/**")}

    def is_inside_another(pattern: str) -> bool:
        path = pattern.removesuffix("**") if pattern.endswith("/**") else f"{pattern}/x"
        return any(path[: end + 1] in folders for end in range(len(path) - 1) if path[end] == "/")

    return sorted(pattern for pattern in patterns if not is_inside_another(pattern))


def _pattern(path: str, depth: int) -> str:
    segments = path.removesuffix("/").split("/")[1:]
    kept: list[str] = []
    for segment in segments[:depth]:
        if not _PLAIN_SEGMENT.fullmatch(segment) or (depth < _WHOLE and _ID.fullmatch(segment)):
            break
        kept.append(segment)
    # A file's neighbours are likely to be wanted too.
    if depth < _WHOLE and len(kept) == len(segments) > 1 and "." in kept[-1]:
        kept.pop()
    if len(kept) == len(segments) and path.startswith("/"):
        return path
    return "".join(f"/{segment}" for segment in kept) + "/**"


def _covers(patterns: list[str], path: str) -> bool:
    return not patterns or any(glob.matches(path) for each in patterns for glob in globs_of(each))
