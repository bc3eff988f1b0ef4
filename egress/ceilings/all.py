"""The policy's decision, held to every ceiling. `Judge` is the only caller."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from egress.calls.checks import Context, checks_for
from egress.ceilings.bound import Bound
from egress.ceilings.grants import leaves_any_of, refusal_under, ways_round_its_git
from egress.errors import EgressError
from egress.git.routes import Listed
from egress.policy.body import BodyCheck
from egress.policy.ceiling import by_ceiling
from egress.policy.decision import Decision, Reason, Refused, Within
from egress.policy.model import Host, HostPattern, Policy, Rule, RuleProtocol
from egress.policy.request import Request
from egress.policy.route import Route
from egress.policy.rules import Rules
from egress.registries.ceilings import unlisted_registries
from egress.registries.sections import registries_section


class _AnyRequest(Rules):
    """Leaves the rest of a registry's host to the `allow` rules, which are asked apart from it."""

    def decide(self, request: Request) -> Decision:
        return Decision(matched=(Rule(host=HostPattern(request.host), text="", source=""),))


class Ceilings:
    """Where the policy and a ceiling both refuse, the ceiling's refusal is the one given.

    Otherwise the workload, or the person who is asked, would be offered a line that cannot help.
    """

    def __init__(self, policy: Policy, judge: Callable[[Request], Route]) -> None:
        """`judge` decides by the policy and the ceilings together."""
        self.bounds = [Bound(ceiling, policy) for ceiling in policy.ceilings]
        self._policy = policy
        self._judge = judge
        self._registries = registries_section(
            unlisted_registries(policy), _AnyRequest((), ()), policy
        )

    def route(self, request: Request, route: Route, on_the_body: list[Rule]) -> Route:
        """`route` is the policy's, and `on_the_body` its rules on this request's body."""
        if route.decision.reason == Reason.DENIED_BY_RULE:
            return route
        try:
            carried = self._by_their_sections(request, route) or route
            within = tuple(bound.request(request, carried) for bound in self.bounds)
        except Refused as refused:
            return Route(refused.decision)
        if not route.decision.allowed:
            return route
        if carried is not route:
            _within_the_policy(carried, route)
        carried.decision = replace(carried.decision, ceilings=within)
        theirs = (self._checks(bound, request, on_the_body) for bound in self.bounds)
        carried.checks = (*(check for checks in theirs for check in checks), *carried.checks)
        return carried

    def by_allow_rules(self, request: Request, decision: Decision) -> Decision:
        return self._held(decision, lambda bound: bound.by_allow_rules(request))

    def connection(
        self, host: Host, port: int, protocol: RuleProtocol, decision: Decision
    ) -> Decision:
        if decision.reason == Reason.PROTOCOL_NOT_ALLOWED:
            return self.origin(host, port, decision)  # The policy wants it read.
        return self._held(decision, lambda bound: bound.connection(host, port, protocol))

    def origin(self, host: Host, port: int, decision: Decision) -> Decision:
        theirs = (bound.origin(host, port) for bound in self.bounds)
        return next((each for each in theirs if not each.allowed), decision)

    def lists(self, host: Host) -> bool:
        return all(bound.lists(host) for bound in self.bounds)

    def check_grant(self, rule: Rule) -> str | None:
        """Raises EgressError if it may not be given. Gives a note if a part stays refused."""
        note = None
        for bound in self.bounds:
            if ways := ways_round_its_git(bound.ceiling, replace(self._policy, allow=(rule,))):
                raise EgressError(
                    f"{ways[0].describe()} The ceiling {bound.ceiling.path} has them."
                )
            if refusal := refusal_under(bound, rule):
                if not leaves_any_of(bound, rule):
                    raise EgressError(f"{rule.text} would still be refused: {refusal.message}")
                note = f"the ceiling {bound.ceiling.path} still refuses a part of {rule.text}"
        return note

    def _held(self, decision: Decision, ask: Callable[[Bound], Within]) -> Decision:
        if decision.reason == Reason.DENIED_BY_RULE:
            return decision
        try:
            return replace(decision, ceilings=tuple(map(ask, self.bounds)))
        except Refused as refused:
            return refused.decision

    def _by_their_sections(self, request: Request, route: Route) -> Route | None:
        """A plain `allow` rule must not get round a ceiling's `registries` or `git`.

        So what the policy has no entry for is carried out by the ceiling's. Raises Refused.
        """
        if route.registry or isinstance(route, Listed):
            return None
        for bound in self.bounds:
            if bound.git and (listed := bound.git.route(request)):
                if not isinstance(listed, Listed):
                    raise bound.refused(listed.decision)
                return listed
        found = self._registries.route(request) if self._registries else None
        if found and found.lookup and not self._judge(found.lookup).decision.allowed:
            found = _without_lookup(request, found)
        if found and not (found.decision.allowed or found.lookup):
            raise Refused(by_ceiling(found.decision, found.decision.source or ""))
        return found

    def _checks(self, bound: Bound, request: Request, policys: list[Rule]) -> Iterable[BodyCheck]:
        rules = bound.on_the_body(request, policys)
        context = Context(bound.ceiling.policy.models, self._alone)
        for check in checks_for(request, rules, context) if rules else ():
            check.ceiling = bound.ceiling.path
            yield check

    def _alone(self, request: Request) -> Route:
        """As under a policy that allows it: a ceiling's check answers only for the ceilings."""
        return self.route(request, Route(Decision()), [])


def _without_lookup(request: Request, found: Route) -> Route | None:
    """For a package's file whose index the policy does not allow: only its name is known."""
    assert found.lookup
    if not found.decision.allowed:
        return Route(found.decision)
    if request.host != found.lookup.host:
        return None
    message = f"{request.url} cannot be checked, as the policy does not allow {found.lookup.url}"
    assert found.registry
    source = found.registry.source
    return Route(Decision(reason=Reason.PACKAGE_NOT_ALLOWED, message=message, source=source))


def _within_the_policy(carried: Route, policys: Route) -> None:
    """A ceiling grants nothing, so its entry gives neither a private address nor a waiver."""
    if carried.decision.allowed:
        carried.decision = policys.decision
    carried.checks += policys.checks
    carried.beside = None
    carried.private = carried.chosen = carried.vouched = carried.unknown_host = False
    carried.addresses = ()
    if isinstance(carried, Listed):
        carried.listing.ignore = ()
