"""Deciding by `allow` and `deny`, in a time that does not grow with the number of rules."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import Literal

from egress.policy import refusals
from egress.policy.addresses import is_public
from egress.policy.decision import Decision
from egress.policy.globs import Glob, GlobTree, globs_of
from egress.policy.hosts import bracketed, by_domain, is_address, pattern_covers, patterns_for
from egress.policy.model import DOCKER_HOST, Host, HostPattern, Rule, RuleProtocol
from egress.policy.overrides import methods_and_paths
from egress.policy.paths import loose_forms
from egress.policy.request import Request

READ_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})


class _Group:
    """The rules that share a host pattern, a port and a protocol."""

    __slots__ = ("_tree", "_whole", "first", "methods", "paths")

    def __init__(self, first: Rule) -> None:
        self.first = first
        self.methods: set[tuple[str, ...]] = set()
        self.paths: list[str] = []
        self._whole: list[Rule] = []
        self._tree: GlobTree[Rule] | None = None

    def add(self, rule: Rule, *, loose: bool) -> None:
        self.methods.add(rule.methods)
        self.paths += rule.paths
        if not rule.paths:
            self._whole.append(rule)
        for pattern in rule.paths:
            self._tree = self._tree or GlobTree()
            for glob in globs_of(pattern, loose=loose):
                self._tree.add(glob, rule)

    def at(self, path: str) -> list[Rule]:
        return self._tree.find(path) + self._whole if self._tree else self._whole


_Ports = dict[int | None, dict[RuleProtocol | None, _Group]]


def _index(rules: Iterable[Rule], *, loose: bool) -> dict[str, _Ports]:
    index: dict[str, _Ports] = {}
    for rule in rules:
        groups = index.setdefault(rule.host, {}).setdefault(rule.port, {})
        if rule.protocol not in groups:
            groups[rule.protocol] = _Group(rule)
        groups[rule.protocol].add(rule, loose=loose)
    return index


class Rules:
    """The `allow` and `deny` rules, indexed by host pattern, port, protocol and path."""

    def __init__(self, allow: Iterable[Rule], deny: Iterable[Rule]) -> None:
        allow = tuple(allow)
        self._allow = _index(allow, loose=False)
        self._deny = _index(deny, loose=True)
        self._on_bodies = _index((rule for rule in allow if rule.body_format), loose=True)
        self._starred = by_domain(self._allow | self._deny)

    def denial(self, request: Request) -> Decision | None:
        """A `deny` rule applies if any reading of the request falls under it."""
        groups = self._denying(request.host, request.port)
        if not groups:
            return None
        methods, paths = methods_and_paths(request)
        named = {method.upper() for method in methods}
        loose = dict.fromkeys(chain.from_iterable(map(loose_forms, paths)))
        for group in groups:
            if group.first.protocol not in (None, _protocol(request)):
                continue
            for rule in chain.from_iterable(map(group.at, loose)):
                if not rule.methods or not named.isdisjoint(rule.methods):
                    what = f"{request.method} {request.authority}{request.path}"
                    return refusals.denied(rule, what)
        return None

    def decide(self, request: Request) -> Decision:
        """By the `allow` rules alone, which must cover every reading of the request."""
        groups = self._allowing(request.host, request.port, _protocol(request))
        if isinstance(groups, Decision):
            return refusals.with_advice(groups, request)
        methods, paths = methods_and_paths(request)
        matched: dict[int, Rule] = {}
        for path in paths:
            here = [rule for group in groups for rule in group.at(path)]
            for method in methods:
                found = {id(rule): rule for rule in here if _permits(rule.methods, method, request)}
                if not found:
                    return _refusal(request, groups, methods, path, here)
                matched |= found
        return _allowed(tuple(matched.values()))

    def on_the_body(self, request: Request) -> list[Rule]:
        """The rules whose body conditions apply: like `deny`, under any reading of the path.

        Otherwise a wider rule would let `/MCP/` or a GET past the rule for a POST to `/mcp`.
        """
        if not self._on_bodies:
            return []
        patterns = (*patterns_for(request.host, self._starred), "*")
        ports = (
            self._on_bodies[key].get(request.port) for key in patterns if key in self._on_bodies
        )
        groups = [group for each in ports if each for group in each.values()]
        if not groups:
            return []
        methods, paths = methods_and_paths(request)
        loose = dict.fromkeys(chain.from_iterable(map(loose_forms, paths)))
        here = {id(r): r for group in groups for path in loose for r in group.at(path)}.values()
        by_method = [r for r in here if not r.methods or not set(methods).isdisjoint(r.methods)]
        formats = {rule.body_format for rule in by_method}
        return by_method + [rule for rule in here if rule.body_format not in formats]

    def connection(self, host: Host, port: int, speaks: RuleProtocol | None = None) -> Decision:
        """Decides a connection that is not HTTP. `speaks` is tcp or tls, if that is known."""
        relayed = self.relay_protocol(host, port)
        if denial := self.relay_denial(host, port, relayed):
            return denial
        # A `tcp` rule carries TLS too, but a `tls` rule nothing else.
        needs = "tcp" if relayed == "tcp" else speaks or relayed or "tcp"
        groups = self._allowing(host, port, needs)
        if isinstance(groups, Decision):
            return groups
        return _allowed(tuple(rule for group in groups for rule in group.at("")))

    def relay_denial(self, host: Host, port: int, relayed: RuleProtocol | None) -> Decision | None:
        """By `deny`, for a connection that is relayed as tcp or tls, or that no rule relays."""
        what = f"{bracketed(host)}:{port}"
        for group in self._denying(host, port):
            rule = group.first
            if rule.protocol in ("tcp", "tls") and rule.protocol != (relayed or "tcp"):
                continue
            whole = [each for each in group.at("") if not each.methods and not each.paths]
            if whole and (relayed or rule.protocol in (None, "tcp")):
                return refusals.denied(whole[0], what)
            if relayed:
                return refusals.denied(rule, what, unread=True)
        return None

    def denies_all_of(self, host: Host) -> bool:
        groups = (group for group in self._denying(host, 0) if group.first.protocol is None)
        return any(not (rule.methods or rule.paths) for group in groups for rule in group.at(""))

    def origin(self, host: Host, port: int) -> Decision:
        """Whether anything at all may go to this host and port."""
        for group in self._denying(host, port):
            for rule in group.at(""):
                if not (rule.methods or rule.paths) and rule.protocol in (None, "https"):
                    return refusals.denied(rule, f"{bracketed(host)}:{port}")
        listed = [each for ports in self._ports_for(host) for each in ports.get(port, ()) if each]
        groups = self._allowing(host, port, listed[0] if listed else "https")
        return groups if isinstance(groups, Decision) else _allowed((groups[0].first,))

    def relay_protocol(self, host: Host, port: int) -> Literal["tcp", "tls"] | None:
        """None if the port is to be read as HTTP. The narrowest pattern that names it decides."""
        for ports in self._ports_for(host):
            if groups := ports.get(port):
                if "https" in groups or "http" in groups:
                    return None
                return "tls" if "tls" in groups else "tcp"
        return None

    def lists(self, host: Host) -> bool:
        return bool(self._ports_for(host))

    def _ports_for(self, host: Host) -> list[_Ports]:
        found = [
            self._allow[key] for key in patterns_for(host, self._starred) if key in self._allow
        ]
        if "*" in self._allow and _is_public_host(host):
            found.append(self._allow["*"])
        return found

    def _denying(self, host: Host, port: int) -> list[_Group]:
        if not self._deny:
            return []
        patterns = (*patterns_for(host, self._starred), "*")
        by_host = [self._deny[key] for key in patterns if key in self._deny]
        return [
            group
            for ports in by_host
            for key in (port, None)
            if key in ports
            for group in ports[key].values()
        ]

    def _allowing(self, host: Host, port: int, protocol: RuleProtocol) -> list[_Group] | Decision:
        by_host = self._ports_for(host)
        if not by_host:
            relatives = (f"*.{host}", host.partition(".")[2])
            relative = next((key for key in relatives if key in self._allow), None)
            return refusals.host_not_allowed(host, port, protocol, relative)
        on_port = [ports[port] for ports in by_host if port in ports]
        if not on_port:
            return refusals.port_not_allowed(host, port, protocol, chain(*by_host))
        if protocol not in on_port[0]:
            return refusals.protocol_not_allowed(host, port, protocol, str(next(iter(on_port[0]))))
        return [groups[protocol] for groups in on_port if protocol in groups]


def covers(rule: Rule, request: Request) -> bool:
    """Whether every reading of the request falls under the rule."""
    if not (
        pattern_covers(rule.host, request.host)
        and (rule.host != "*" or _is_public_host(request.host))
        and rule.port in (None, request.port)
        and rule.protocol in (None, _protocol(request))
    ):
        return False
    if not rule.methods and not rule.paths:
        return True
    try:
        methods, paths = methods_and_paths(request)
    except ValueError:
        return False
    globs = _globs(rule.paths)
    return all(_permits(rule.methods, method, request) for method in methods) and (
        not globs or all(any(glob.matches(path) for glob in globs) for path in paths)
    )


def host_port_rule(port: int) -> Rule:
    return Rule(
        host=HostPattern(DOCKER_HOST),
        port=port,
        protocol="tcp",
        text=f"host_ports: [{port}]",
        source="sandbox.host_ports",
    )


def can_write(rule: Rule) -> bool:
    return not rule.methods or not READ_METHODS.issuperset(rule.methods)


@lru_cache(maxsize=1024)
def _globs(patterns: tuple[str, ...]) -> list[Glob]:
    return [glob for pattern in patterns for glob in globs_of(pattern)]


def _protocol(request: Request) -> RuleProtocol:
    return "https" if request.tls else "http"


def _is_public_host(host: Host) -> bool:
    """Whether it is public, as far as can be told before a lookup."""
    return not is_address(host) or is_public(host)


def _permits(methods: tuple[str, ...], method: str, request: Request) -> bool:
    if not methods:
        return True
    # A body or a WebSocket is a way to write, whatever the method is called.
    sends = request.has_body or request.websocket
    return method in methods and not (sends and READ_METHODS.issuperset(methods))


def _allowed(matched: tuple[Rule, ...]) -> Decision:
    return Decision(rule=matched[0].text, source=matched[0].source, matched=matched)


def _refusal(
    request: Request, groups: list[_Group], methods: tuple[str, ...], path: str, here: list[Rule]
) -> Decision:
    """The method is at fault if the path is allowed for others, or no rule of the host has it."""
    anywhere = {each for group in groups for each in group.methods}
    offered = {rule.methods for rule in here} or anywhere
    for method in methods:
        if not any(_permits(each, method, request) for each in offered):
            return refusals.method_not_allowed(request, method, set(chain(*offered)))
    return refusals.path_not_allowed(request, path, chain(*(group.paths for group in groups)))
