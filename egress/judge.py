"""One decision on a request, for the gateway, `explain`, `check`, `learn` and `replay` alike."""

from collections.abc import Sequence
from weakref import WeakValueDictionary

from egress.calls.checks import Context, checks_for
from egress.policy.decision import Decision, Reason, Refused
from egress.policy.model import Host, Policy, Rule, RuleProtocol
from egress.policy.refusals import protocol_not_allowed
from egress.policy.request import Request
from egress.policy.route import Route
from egress.policy.rules import Rules, host_port_rule
from egress.registries.sections import sections_for


class Judge:
    """Decides by a whole policy, with no I/O: `deny`, then `registries` and `git`, then `allow`.

    What comes of that is then held to the policy's ceilings, if it has any.
    """

    def __init__(self, policy: Policy) -> None:
        self.allow: tuple[Rule, ...] = ()
        self._withdrawn: WeakValueDictionary[int, Rule] = WeakValueDictionary()
        """By `id()`, each for as long as a decision still holds it."""
        self._deny = policy.deny
        self._models = policy.models
        self._ecosystems = set(policy.by_ecosystem())
        self._sections = sections_for(policy)
        self._pull_requests = self._forge_advice = None
        if policy.git:
            from egress.calls.forge_advice import ForgeAdvice
            from egress.calls.pull_requests.section import PullRequestSection

            self._pull_requests = PullRequestSection(policy)
            self._forge_advice = ForgeAdvice(policy)
        self._every_section = (*self._sections, *filter(None, [self._pull_requests]))
        self.origins = frozenset(
            (origin.host, origin.port) for each in self._every_section for origin in each.origins()
        )
        self.ceilings = None
        if policy.ceilings:
            from egress.ceilings.all import Ceilings  # Most runs have none.

            self.ceilings = Ceilings(policy, self.route)
        self.enforce((*policy.allow, *map(host_port_rule, policy.sandbox.host_ports)))

    def enforce(self, allow: Sequence[Rule]) -> None:
        """Replace the `allow` rules, as a live grant does."""
        kept = set(map(id, allow))
        self._withdrawn.update({id(rule): rule for rule in self.allow if id(rule) not in kept})
        self.allow = tuple(allow)
        self._rules = Rules(self.allow, self._deny)
        self._tcp_rules = Rules([rule for rule in allow if rule.protocol == "tcp"], ())

    def withdrew(self, decision: Decision) -> bool:
        """Whether a rule behind a decision has since been revoked, or has run out."""
        return any(id(rule) in self._withdrawn for rule in decision.matched)

    def unaliased(self, request: Request) -> Request:
        """The request as it is carried out: an alias of a registry is that registry."""
        for section in self._sections:
            if (meant := section.unaliased(request)) is not request:
                return request if self._rules.denial(request) else meant
        return request

    def route(self, request: Request, only: Rule | None = None) -> Route:
        """The decision. `only` replaces the `allow` rules, to see what approving it would do."""
        request = self.unaliased(request)
        route = self._by_policy(request, only)
        if self.ceilings:
            return self.ceilings.route(request, route, self._rules.on_the_body(request))
        return route

    def _by_policy(self, request: Request, only: Rule | None) -> Route:
        if denial := self._rules.denial(request):
            return Route(denial)
        for section in self._sections:
            try:
                if route := section.route(request):
                    return route
            except Refused as refused:
                return Route(refused.decision)
        decision = (Rules([only], ()) if only else self._rules).decide(request)
        route = self._allowed_by_rule(request, decision) if decision.allowed else None
        if self._pull_requests:
            route = self._pull_requests.route(request, route) or route
        if route:
            return route
        for section in self._every_section:
            decision = section.advised(request, decision)
        if self._forge_advice:
            decision = self._forge_advice.advised(request, decision)
        from egress.registries.advice import with_registry_advice  # Only a refusal needs it.

        return Route(with_registry_advice(decision, request, self._ecosystems))

    def _allowed_by_rule(self, request: Request, decision: Decision) -> Route:
        route = Route(decision)
        if "git-receive-pack" in request.target:
            from egress.git.routes import route_by_rule  # Few runs need git's modules.

            route = route_by_rule(request, decision)
        if rules := self._rules.on_the_body(request):
            advised = self._pull_requests.advised_on_call if self._pull_requests else None
            context = Context(self._models, self.route, advised)
            route.checks += checks_for(request, rules, context)
        return route

    def on_the_body(self, request: Request) -> list[Rule]:
        """The policy's `allow` rules whose body conditions apply to it."""
        return self._rules.on_the_body(request)

    def by_allow_rules(self, request: Request) -> Decision:
        """What a request that waits on a lookup gets if its host is not the registry's."""
        decision = self._rules.decide(request)
        return self.ceilings.by_allow_rules(request, decision) if self.ceilings else decision

    def connection(self, host: Host, port: int, speaks: RuleProtocol | None = None) -> Decision:
        """The decision on a connection that would be relayed unread."""
        decision = self._rules.connection(host, port, speaks)
        relayed = self.relay_protocol(host, port)
        if decision.allowed and not relayed:
            return protocol_not_allowed(host, port, speaks or "tcp", "https")
        if self.ceilings:
            return self.ceilings.connection(host, port, relayed or speaks or "tcp", decision)
        return decision

    def origin(self, host: Host, port: int) -> Decision:
        """For a connection on which no request came: whether any could have been allowed."""
        decision = self._rules.origin(host, port)
        by_section = (host, port) in self.origins and decision.reason != Reason.DENIED_BY_RULE
        decision = Decision() if by_section and not decision.allowed else decision
        return self.ceilings.origin(host, port, decision) if self.ceilings else decision

    def relay_protocol(self, host: Host, port: int) -> RuleProtocol | None:
        # Relayed unread, a registry or a repository would escape its section's rules.
        return None if (host, port) in self.origins else self._rules.relay_protocol(host, port)

    def lists(self, host: Host) -> bool:
        if self.ceilings and not self.ceilings.lists(host):
            return False
        return self._rules.lists(host) or any(host == listed for listed, _ in self.origins)

    def has_tcp_rule(self, host: Host) -> bool:
        return self._tcp_rules.lists(host) and self.lists(host)

    def ports(self) -> frozenset[int]:
        ruled = (rule.port for rule in self.allow if rule.port)
        return frozenset({80, 443, *ruled, *(port for _, port in self.origins)})
