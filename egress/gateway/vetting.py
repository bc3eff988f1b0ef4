"""Whether a host's addresses may be dialled under a route, for the gateway and `explain` alike."""

from collections.abc import Sequence
from ipaddress import ip_address, ip_network

from egress.policy.addresses import is_public, vet
from egress.policy.ceiling import by_ceiling
from egress.policy.decision import Decision, Reason, Refused, Within, refuse
from egress.policy.hosts import is_address, is_wildcard, pattern_covers
from egress.policy.inline_yaml import Value, flow
from egress.policy.model import Host, HostPattern, Upstream, UpstreamProxy
from egress.policy.route import Route

# Set aside for benchmarks (RFC 2544). Some VPNs answer every name with an address from it.
_STAND_INS = ip_network("198.18.0.0/15")


def proxy_for(host: Host, upstream: Upstream) -> UpstreamProxy | None:
    proxy = upstream.proxy
    for entry in proxy.no_proxy if proxy else ():
        if "/" not in entry:
            if pattern_covers(HostPattern(entry), host):
                return None
        elif is_address(host) and ip_address(host) in ip_network(entry):
            return None
    return proxy


def first_allowed(
    host: Host,
    addresses: Sequence[str],
    route: Route,
    upstream: Upstream,
    *,
    beside: Sequence[str] = (),
    own: Sequence[str] = (),
) -> str:
    """Raises Refused if none may be dialled. `beside` are the addresses of the route's index."""
    of_rules = (network for rule in route.decision.matched for network in rule.addresses)
    networks = [*route.addresses, *of_rules, *beside]
    if not is_address(host):
        networks += upstream.addresses
    for address in addresses:
        objection = vet(address, private=route.private, networks=networks, own=own)
        ceiling = _ceiling_against(address, route, beside)
        if objection is None and not ceiling:
            return address
    curable = vet(address, private=True, networks=(), own=own) is None
    if curable and ceiling:
        refusal = _refusal(host, address, "a private address", None).decision
        raise Refused(by_ceiling(refusal, ceiling))
    raise _refusal(host, address, objection, route if curable else None)


def vet_pin(decision: Decision, host: Host, address: str) -> None:
    """Raises Refused if `upstream.hosts` leads to a public server that a ceiling does not allow."""
    against = [within for within in decision.ceilings if not within.public_pin]
    _refuse_if_public(address, f"upstream.hosts fixes {host}", against)


def vet_proxy(decision: Decision, address: str) -> None:
    """Raises Refused if `upstream.proxy` is a public server that a ceiling does not allow."""
    against = [within for within in decision.ceilings if not within.public_proxy]
    _refuse_if_public(address, "upstream.proxy is", against)


def _refuse_if_public(address: str, what: str, against: list[Within]) -> None:
    if against and is_public(address):
        message = f"{what} at {address}, which is not an allowed host"
        refusal = Decision(reason=Reason.HOST_NOT_ALLOWED, message=message)
        raise Refused(by_ceiling(refusal, against[0].ceiling))


def _ceiling_against(address: str, route: Route, beside: Sequence[str]) -> str | None:
    for within in route.decision.ceilings:
        if within.networks is not None:
            networks = (*within.networks, *(beside if within.beside else ()))
            if vet(address, private=False, networks=networks, own=()):
                return within.ceiling
    return None


def _refusal(host: Host, address: str, objection: str | None, route: Route | None) -> Refused:
    message = f"{host} is at {address}, {objection}"
    if route and not is_address(host) and ip_address(address) in _STAND_INS:
        fix = f"upstream: {flow({'addresses': [str(_STAND_INS)]})}"
        return refuse(Reason.PRIVATE_ADDRESS, f"{message} of the kind that a VPN gives out", fix)
    return refuse(Reason.PRIVATE_ADDRESS, message, _fix(host, address, route) if route else None)


def _fix(host: Host, address: str, route: Route) -> str:
    """A flag has no `addresses`, and on a wildcard they would open the address to every name."""
    rule = next(iter(route.decision.matched), None)
    if rule is None or not (is_wildcard(rule.host) or rule.source.startswith("--")):
        return f"addresses: {flow([address])}  # in the rule {route.decision.rule}"
    keys: dict[str, Value | None] = {
        "host": host,
        "port": None if (rule.protocol, rule.port) in (("https", 443), ("http", 80)) else rule.port,
        "protocol": None if rule.protocol == "https" else rule.protocol,
        "methods": rule.methods,
        "paths": rule.paths,
        "addresses": [address],
    }
    line = f"allow: {flow([{key: value for key, value in keys.items() if value}])}"
    return f"{line}  # in a file for --policy" if rule.source.startswith("--") else line
