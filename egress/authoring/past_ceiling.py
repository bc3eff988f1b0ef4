"""For `egress check`: each line of a policy that goes past a ceiling, and the ceiling's line."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from msgspec.structs import asdict

from egress.calls.models.rules import entries_for as hosted_entries
from egress.ceilings.bound import Bound
from egress.ceilings.grants import leaves_any_of, refusal_under
from egress.ceilings.samples import requests_under
from egress.git.repository import RIGHTS, ListedRepository, full_ref
from egress.judge import Judge
from egress.leaks.ceilings import terms_for
from egress.leaks.inspector import Terms
from egress.policy.addresses import is_public
from egress.policy.ceiling import refusing_line, without_ceilings_words
from egress.policy.decision import Decision, Refused, Within
from egress.policy.hosts import ANY, is_address
from egress.policy.model import Ceiling, Host, Policy, Registry, Repository, Rule
from egress.policy.names import is_listed
from egress.policy.normalise import request_for
from egress.policy.request import Request
from egress.policy.route import Route
from egress.policy.rules import host_port_rule
from egress.policy.units import end_of
from egress.policyfile.excess import (
    Comparison,
    Excess,
    in_the_sandbox,
    is_in_networks,
    lists_repository,
    on_the_host,
)
from egress.registries import ecosystem_of
from egress.registries.ceilings import entries_for
from egress.registries.package_rules import PackageRules

_SHOWN = 3
_NO_FOREIGN = "foreign credentials are blocked"


def past_ceilings(policy: Policy, ceilings: tuple[Ceiling, ...]) -> list[Excess]:
    """`policy` is as it was written, and not yet narrowed."""
    found: list[Excess] = []
    for ceiling in ceilings:
        found += (*on_the_host(policy, ceiling), *in_the_sandbox(policy, ceiling))
        found += _Lines(policy, ceiling).held_back()
    return list(dict.fromkeys(found))


class _Lines:
    """The lines with which a run does start, and is then held to the ceiling."""

    def __init__(self, policy: Policy, ceiling: Ceiling) -> None:
        self._policy, self._ceiling = policy, ceiling
        self._bound = Bound(ceiling, policy)
        self._judge = Judge(policy)

    def held_back(self) -> Iterator[Excess]:
        policy = self._policy
        for rule in policy.allow:
            yield from self._rule(rule)
        for port in () if self._ceiling.sets("sandbox.host_ports") else policy.sandbox.host_ports:
            if refusal_under(self._bound, host_port_rule(port)):
                line = policy.line_of("sandbox.host_ports", port)
                yield self._past(line, "allow", f"the host's port {port} is not allowed")
        for entry in policy.registries:
            yield from self._registry(entry)
        for repository in policy.git:
            yield from self._repository(repository)
        yield from self._upstream()
        yield from self._leaks()
        yield from self._models()
        yield from self._sandbox()

    def _past(self, source: str | None, key: str, message: str) -> Excess:
        return Excess(source, self._ceiling.line_of(key), message, stops=False)

    def _setting(self, key: str, item: object, message: str) -> Excess:
        return Comparison(self._policy, self._ceiling).past(key, item, message, stops=False)

    def _refused(self, source: str, what: str, refusal: Decision, key: str) -> Excess:
        line = refusing_line(self._ceiling, refusal, key)
        why = without_ceilings_words(refusal).replace(ANY, "*").replace(f" ({line})", "")
        return Excess(source, line, f"{what}: {why}", stops=False)

    def _goes_by(self, rule: Rule, request: Request) -> bool:
        """Not if the policy's own `deny`, `registries` or `git` takes the request from the rule."""
        if rule.protocol in ("tcp", "tls"):
            return self._judge.connection(request.host, request.port, rule.protocol).allowed
        return rule in self._judge.route(request).decision.matched

    def _upstream(self) -> Iterator[Excess]:
        """Whether a proxy that has only a name is public shows when a run looks it up."""
        policy, proxy = self._policy, self._policy.upstream.proxy
        for host, address in policy.upstream.hosts.items():
            detours = self._bound.detours(host)
            if self._bound.may_reach(host) and not detours.public_pin and is_public(address):
                source = policy.line_of(f"upstream.hosts.{host}")
                yield self._past(source, "allow", f"{host} may not be fixed at {address}")
        if proxy and not self._bound.detours(proxy.host).public_proxy:
            address = policy.upstream.hosts.get(proxy.host, proxy.host)
            if is_address(Host(address)) and is_public(address):
                message = f"the proxy at {address} is not an allowed host"
                yield self._past(policy.line_of("upstream.proxy"), "allow", message)

    def _rule(self, rule: Rule) -> Iterator[Excess]:
        if refusal := refusal_under(self._bound, rule, partial(self._goes_by, rule)):
            if not leaves_any_of(self._bound, rule):
                yield self._refused(rule.source, f"{rule.text} is refused", refusal, "allow")
                return
            yield self._refused(rule.source, f"a part of {rule.text} is refused", refusal, "allow")
        for request in requests_under(rule):
            try:
                within = self._bound.request(request, Route(Decision()))
            except Refused:
                continue
            for network in rule.addresses if within.networks is not None else ():
                if not is_in_networks(network, within.networks or ()):
                    message = f"{rule.host} may not be in {network}"
                    yield Excess(rule.source, within.line or self._ceiling.path, message, False)
            for most in (*within.matched, *self._bound.on_the_body(request, [])):
                for message in _beyond_rule(rule, most):
                    yield Excess(rule.source, most.source, message, stops=False)
            decision = Decision(matched=(rule,), ceilings=(within,))
            yield from self._rules_leaks(rule, self._terms(decision), within)

    def _terms(self, decision: Decision) -> Terms:
        leaks = self._policy.leaks
        return terms_for(Policy(leaks=leaks, ceilings=(self._ceiling,)), decision)

    def _rules_leaks(self, rule: Rule, terms: Terms, within: Within) -> Iterator[Excess]:
        own = next((each.source for each in within.matched if "leaks: " in each.text), None)

        def past(key: str, message: str) -> Excess:
            return Excess(rule.source, own or self._ceiling.line_of(key), message, stops=False)

        if rule.action and rule.action != terms.action:
            message = f"the action on a leak is {terms.action}, not {rule.action}"
            yield past("leaks.action", message)
        if rule.allow_foreign_credentials and not terms.allow_foreign:
            yield past("leaks.foreign_credentials", _NO_FOREIGN)
        for host in rule.tokens_from:
            if host not in terms.tokens_from:
                yield past("leaks", f"tokens from {host} may not be sent here")
        for waiver in _unwaivable(rule.ignore, terms):
            yield past("leaks.ignore", f"{waiver} may not be waived")

    def _leaks(self) -> Iterator[Excess]:
        leaks, terms = self._policy.leaks, self._terms(Decision())
        if "leaks.action" in self._policy.lines and leaks.action != terms.action:
            message = f"the action on a leak is {terms.action}, not {leaks.action}"
            yield self._setting("leaks.action", None, message)
        if leaks.allow_foreign_credentials and not terms.allow_foreign:
            yield self._setting("leaks.foreign_credentials", None, _NO_FOREIGN)
        for waiver in _unwaivable(leaks.ignore, terms):
            yield self._setting("leaks.ignore", waiver, f"{waiver} may not be waived")

    def _registry(self, entry: Registry) -> Iterator[Excess]:
        key, bounds = f"registries.{entry.ecosystem}", entries_for(self._ceiling, entry)
        if entry.url:
            route = Route(Decision())
            route.registry = entry
            try:
                self._bound.request(request_for("GET", entry.url.rstrip("/") + "/x/"), route)
            except Refused as refused:
                at = key if bounds is None else "allow"
                yield self._refused(entry.source, f"{key} is refused", refused.decision, at)
                return
        elif bounds is None:
            message = f"{key} has no url, and is refused unless it is found at the ceiling's"
            yield self._past(entry.source, key, message)
        ecosystem = ecosystem_of(entry.ecosystem)
        own = PackageRules(entry, ecosystem.naming)
        for most in bounds or ():
            rules = PackageRules(most, ecosystem.naming)
            for text in entry.packages or ():
                name = ecosystem.naming.requirement(text).name
                if not own.against_name(name) and (objection := rules.against_name(name)):
                    message = f"{objection.subject} {objection.cause}"
                    yield self._setting(f"{key}.packages", text, message)
            left = (p for p in entry.pins or () if not own.against_release(p.name, p.version))
            pins = (rules.against_release(pin.name, pin.version) for pin in left)
            for objection in islice(filter(None, pins), _SHOWN):
                message = f"the lock file's {objection.subject} {objection.cause}"
                yield self._past(self._policy.line_of(f"{key}.lockfile"), key, message)
            if most.min_age and entry.min_age is not None and entry.min_age < most.min_age:
                yield self._setting(f"{key}.min_age", None, "min_age is less than the ceiling's")
            if most.as_of and entry.as_of and end_of(entry.as_of) > end_of(most.as_of):
                yield self._setting(f"{key}.as_of", None, "as_of is later than the ceiling's")
            for id in entry.advisories_except if most.advisories else ():
                if id not in most.advisories_except:
                    yield self._setting(f"{key}.advisories_except", id, f"{id} still counts")
            for text in entry.min_age_except if most.min_age else ():
                if text not in most.min_age_except:
                    yield self._setting(f"{key}.min_age_except", text, f"min_age holds for {text}")

    def _repository(self, entry: Repository) -> Iterator[Excess]:
        ceiling = self._ceiling
        listed = [each for each in ceiling.policy.git if lists_repository(each, entry.url)]
        if not listed:
            yield from self._unlisted_repository(entry)
            return
        line, matchers = listed[0].source, list(map(ListedRepository, listed))
        for right in RIGHTS:
            for ref in getattr(entry, right):
                if not any(each.may(right, full_ref(ref)) for each in matchers):
                    message = f"`{right}: [{ref}]` is more than {entry.url} is allowed"
                    yield Excess(entry.source, line, message, stops=False)
        if entry.pull_requests and not any(each.pull_requests for each in listed):
            message = f"pull requests may not be opened in {entry.url}"
            yield Excess(entry.source, line, message, stops=False)
        theirs = [waiver for each in listed for waiver in each.ignore]
        for waiver in _unwaivable(entry.ignore, self._terms(Decision())):
            if waiver not in theirs:
                yield self._past(entry.source, "leaks.ignore", f"{waiver} may not be waived")

    def _unlisted_repository(self, entry: Repository) -> Iterator[Excess]:
        service = "receive" if entry.push or entry.delete else "upload"
        url = f"{entry.url.rstrip('/').replace('*', '~')}/info/refs?service=git-{service}-pack"
        try:
            self._bound.request(request_for("GET", url), Route(Decision()))
        except Refused as refused:
            key = "git" if self._ceiling.sets("git") else "allow"
            yield self._refused(entry.source, f"{entry.url} is refused", refused.decision, key)
        for waiver in _unwaivable(entry.ignore, self._terms(Decision())):
            yield self._past(entry.source, "leaks.ignore", f"{waiver} may not be waived")

    def _models(self) -> Iterator[Excess]:
        given, most = self._policy.models, self._ceiling.policy.models
        for name in _unlisted(given.allow, most.allow):
            yield self._setting("models.allow", name, f"the model {name} is not allowed")
        for tool in given.hosted_tools:
            entries = hosted_entries(tool.name, most)
            domains = [f".{domain}" for entry in entries for domain in entry.domains]
            within = (f".{domain}".endswith(tuple(domains)) for domain in tool.domains)
            source = self._policy.line_of("models.hosted_tools", tool.name)
            source = source or self._policy.line_of("models.hosted_tools")
            if not entries:
                yield self._past(source, "models.hosted_tools", f"{tool.name} is not allowed")
            elif domains and not (tool.domains and all(within)):
                yield self._past(
                    source, "models.hosted_tools", f"{tool.name} reaches fewer domains"
                )
        for key in ("max_tokens", "max_cost"):
            if (getattr(given, key) or 0) > (getattr(most, key) or float("inf")):
                yield self._setting(f"models.{key}", None, f"{key} is more than the ceiling's")

    def _sandbox(self) -> Iterator[Excess]:
        ceiling, given, most = self._ceiling, self._policy.sandbox, self._ceiling.policy.sandbox
        for name, value in asdict(given.limits).items():
            key = f"sandbox.limits.{name}"
            if (
                key in self._policy.lines
                and ceiling.sets(key)
                and value > getattr(most.limits, name)
            ):
                yield self._setting(key, None, f"{name} is more than the ceiling's")
        for glob in given.keep if ceiling.sets("sandbox.files.keep") else ():
            if glob not in most.keep:
                yield self._setting("sandbox.files.keep", glob, f"{glob} is not kept in the copy")
        if "sandbox.ignored" in self._policy.lines and given.ignored != most.ignored == "skip":
            yield self._setting("sandbox.ignored", None, "git-ignored files are not copied")


def _unwaivable(waivers: tuple[str, ...], terms: Terms) -> list[str]:
    return [each for each in waivers if not all(c.leaves(each) for c in terms.ceilings)]


def _unlisted(names: tuple[str, ...] | None, patterns: tuple[str, ...] | None) -> list[str]:
    """A * in a name is matched only by a * in a pattern."""
    return [n for n in names or () if patterns is not None and not is_listed(n, patterns)]


def _beyond_rule(rule: Rule, most: Rule) -> Iterator[str]:
    if (rule.max_upload or 0) > (float("inf") if most.max_upload is None else most.max_upload):
        yield f"the max_upload of {rule.host} is more than the ceiling's"
    if (rate := rule.max_rate) and (limit := most.max_rate):
        periods = -(-rate.seconds // limit.seconds)
        if rate.requests > limit.requests * periods:
            yield f"the max_rate of {rule.host} is more than the ceiling's"
    if rule.mcp and most.mcp:
        listed = None if most.mcp.tools is None else most.mcp.tools + most.mcp.ask
        named = (*(rule.mcp.tools or ()), *rule.mcp.ask)
        for tool in (each for each in named if not is_listed(each, rule.mcp.deny)):
            if _unlisted((tool,), listed) or is_listed(tool, most.mcp.deny):
                yield f"the tool {tool} is not allowed"
    if rule.graphql and most.graphql:
        for kind, fields in asdict(rule.graphql).items():
            for name in _unlisted(fields, getattr(most.graphql, kind)):
                yield f"{name} is not among the allowed {kind}"
