"""What one ceiling says of a request or a connection, with no I/O."""

from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from egress.calls.pull_requests.route import EntryRoute
from egress.calls.pull_requests.site import sites_of
from egress.ceilings.samples import ByDomain
from egress.git.repository import Listing
from egress.git.routes import Listed
from egress.git.section import GitSection
from egress.policy.ceiling import CEILING_RULE, by_ceiling
from egress.policy.decision import Decision, Reason, Refused, Within
from egress.policy.hosts import bracketed
from egress.policy.model import Ceiling, Host, Policy, Registry, Rule, RuleProtocol
from egress.policy.normalise import request_for
from egress.policy.overrides import methods_and_paths
from egress.policy.paths import decode, loosely
from egress.policy.refusals import protocol_not_allowed
from egress.policy.request import Request
from egress.policy.route import Route
from egress.policy.rules import Rules, host_port_rule
from egress.registries.ceilings import entries_for, is_usual
from egress.registries.links import server_of
from egress.registries.registry import is_below


class Bound:
    """One ceiling, ready to decide. A method that gives a `Within` raises Refused otherwise."""

    def __init__(self, ceiling: Ceiling, policy: Policy) -> None:
        own = ceiling.policy
        self.ceiling = ceiling
        self._allow = (*own.allow, *map(host_port_rule, own.sandbox.host_ports))
        self._bounds_hosts = ceiling.sets("allow")
        self._rules = Rules(self._allow, own.deny)
        self._model_hosts = Rules(ceiling.model_rules, ())
        without_logins = [replace(entry, credential=None) for entry in own.git]
        self.git = GitSection(without_logins) if ceiling.sets("git") else None
        self._registries = [
            (entry, request_for("GET", url.rstrip("/") + "/"))
            for entry in (*own.registries, *ceiling.usual_registries)
            if (url := entry.url)
        ]
        urls = [base for _, base in self._registries] + list(self.git.origins() if self.git else ())
        sites = sites_of(own.git).items()
        self._forges = {key: site for key, site in sites if site.takes_pull_requests}
        urls += (site.api for site in self._forges.values())
        self.origins = frozenset((url.host, url.port) for url in urls)
        self.budgets = {
            id(rule): replace(rule, text=CEILING_RULE, source=ceiling.path)
            for rule in own.allow
            if rule.max_rate or rule.max_upload is not None
        }
        # Where it bounds one of these keys, no run starts with a value that it does not list.
        self._public_pins = not self._bounds_hosts or ceiling.bounds("upstream", "hosts")
        proxy = policy.upstream.proxy
        self._public_proxy = (
            not self._bounds_hosts
            or ceiling.bounds("upstream", "proxy")
            or bool(proxy and self._rules.lists(proxy.host))
        )
        self._pins = policy.upstream.hosts

    @cached_property
    def allowing(self) -> ByDomain:
        return ByDomain(self._allow)

    @cached_property
    def denying(self) -> ByDomain:
        return ByDomain(self.ceiling.policy.deny)

    def request(self, request: Request, route: Route) -> Within:
        """`route` is how it would be carried out: by a registry, a repository or a plain rule."""
        if denial := self._rules.denial(request):
            raise self.refused(denial)
        within = self._by_registries(request, route.registry) or self._by_git(request, route)
        return within or self._by_pull_requests(request, route) or self.by_allow_rules(request)

    def by_allow_rules(self, request: Request) -> Within:
        relayed = self._rules.relay_protocol(request.host, request.port)
        if relayed == "tcp" or (relayed and request.tls):
            # What it would let pass unread may also pass read.
            return self._ruled(self._rules.connection(request.host, request.port), request.host)
        return self._ruled(self._rules.decide(request), request.host)

    def connection(self, host: Host, port: int, protocol: RuleProtocol) -> Within:
        """One that is relayed unread, and so escapes all but the rules on its host and port."""
        if denial := self._rules.relay_denial(host, port, protocol):
            raise self.refused(denial)
        is_model_api = self._model_hosts.origin(host, port).allowed
        reads_models = is_model_api and self.ceiling.sets("models")
        if (host, port) in self.origins or reads_models:
            raise self.refused(protocol_not_allowed(host, port, protocol, "https"))
        return self._ruled(self._rules.connection(host, port, protocol), host)

    def origin(self, host: Host, port: int) -> Decision:
        """Whether anything at all may go to this host and port."""
        decision = self._rules.origin(host, port)
        is_open = not self._bounds_hosts or (host, port) in self.origins
        if decision.allowed or (is_open and decision.reason != Reason.DENIED_BY_RULE):
            return Decision()
        return by_ceiling(decision, self.ceiling.path)

    def lists(self, host: Host) -> bool:
        if self._rules.denies_all_of(host):
            return False
        by_section = any(host == listed for listed, _ in self.origins)
        return not self._bounds_hosts or by_section or self._rules.lists(host)

    def may_reach(self, host: Host) -> bool:
        """Beyond what it lists, a registry's files and git's large objects may be on any host."""
        own = self.ceiling.policy
        return self.lists(host) or bool(own.registries or own.git)

    def detours(self, host: Host) -> Within:
        """Only whether `upstream` may lead that host's traffic to a public server."""
        return self._within(host, None, None)

    def on_the_body(self, request: Request, policys: list[Rule]) -> list[Rule]:
        """Its own rules on this body. Its `models` holds wherever anyone says that an API is."""
        rules, known = self._rules.on_the_body(request), self._model_hosts.on_the_body(request)
        if self.ceiling.sets("models"):
            return [*rules, *known, *(rule for rule in policys if rule.api)]
        # Only for the URLs that the provider is asked to reach, which the policy's check decides.
        return rules + [rule for rule in known if all(rule.api != each.api for each in policys)]

    def refused(self, decision: Decision) -> Refused:
        return Refused(by_ceiling(replace(decision, rule=None), self.ceiling.path))

    def _refuse(self, reason: Reason, message: str) -> Refused:
        return self.refused(Decision(reason=reason, message=message))

    def _ruled(self, decision: Decision, host: Host) -> Within:
        if not self._bounds_hosts:
            return Within(ceiling=self.ceiling.path)
        if not decision.allowed:
            raise self.refused(decision)
        rules = decision.matched
        networks = tuple(network for rule in rules for network in rule.addresses)
        return replace(
            self._within(host, networks, decision.source),
            matched=rules,
            budgets=tuple(self.budgets[id(rule)] for rule in rules if id(rule) in self.budgets),
        )

    def _within(self, host: Host, networks: tuple[str, ...] | None, line: str | None) -> Within:
        if networks is not None:
            networks += self.ceiling.policy.upstream.addresses
        pin = self._pins.get(host)
        return Within(
            ceiling=self.ceiling.path,
            line=line,
            networks=networks if self._bounds_hosts else None,
            public_pin=self._public_pins or not pin or self._rules.lists(Host(pin)),
            public_proxy=self._public_proxy,
        )

    def _by_registries(self, request: Request, entry: Registry | None) -> Within | None:
        """None if the request is left to `git` and `allow`."""
        own = entries_for(self.ceiling, entry) if entry else []
        if entry and own is None:
            listed = [base for each, base in self._registries if each.ecosystem == entry.ecosystem]
            on_host = any(base.host == request.host for base in listed)
            approved = ", ".join(base.url for base in listed) or "none"
            raise self._refuse(
                Reason.PATH_NOT_ALLOWED if on_host else Reason.HOST_NOT_ALLOWED,
                f"{entry.url} is not an approved {entry.ecosystem} registry (approved: {approved})",
            )
        for each in own or ():
            assert entry
            if each.url or is_usual(entry, self.ceiling):
                at_index = server_of(request) == server_of(request_for("GET", entry.url or ""))
                networks = None if each.private and at_index else each.addresses
                return replace(
                    self._within(request.host, networks, each.source), beside=each.private
                )
        for each, base in self._registries if not own else ():
            if server_of(request) == server_of(base) and is_below(request, decode(base.path)):
                message = f"{base.url} is only for downloading {each.ecosystem} packages"
                raise self._refuse(Reason.REGISTRY_READ_ONLY, message)
        return None

    def _by_git(self, request: Request, route: Route) -> Within | None:
        """None if the request is left to `allow`. It also bounds the refs of the route's push."""
        if self.git is None:
            return None
        listing = route.listing if isinstance(route, Listed) else None
        own = listing.ceilings.get(self.ceiling.path) if listing else None
        if own is None:
            own = self._listing(request, is_entry=listing is not None)
        if own is None:
            return None
        if listing:
            listing.ceilings[self.ceiling.path] = own
        within = self._within(request.host, own.addresses, own.decision.source)
        return replace(within, beside=True, ignore=own.ignore)

    def _by_pull_requests(self, request: Request, route: Route) -> Within | None:
        """For an API that only its `git` opens. The route's check bounds repository and branch."""
        site = self._forges.get((request.host, request.port))
        if not (site and isinstance(route, EntryRoute)):
            return None
        with suppress(Refused):
            return self.by_allow_rules(request)
        route.falls_back = False
        entry = site.first()
        return self._within(request.host, entry.addresses, entry.decision.source)

    def _listing(self, request: Request, *, is_entry: bool) -> Listing | None:
        assert self.git
        route = self.git.route(request)
        if isinstance(route, Listed):
            return route.listing
        if route:
            raise self.refused(route.decision)
        named = [loosely(path) for path in methods_and_paths(request)[1]]
        named.append(decode(request.query).lower())
        pushes = any("git-receive-pack" in text for text in named)
        fetches = is_entry or any("git-upload-pack" in text for text in named)
        if self.ceiling.policy.git and not is_entry:
            # As in any policy, a rule that names another forge lets git go there too.
            rules = self._rules.decide(request).matched
            pushes = pushes and not any(str(rule.host) == request.host for rule in rules)
        if pushes or (fetches and not self._bounds_hosts):
            message = f"no git repository on {bracketed(request.host)} is listed"
            raise self._refuse(Reason.HOST_NOT_ALLOWED, message)
        return None
