"""What a ceiling leaves of an `allow` rule, for `approve` and `check`."""

from collections.abc import Callable, Iterator
from itertools import product

from msgspec.structs import replace

from egress.calls.forge_api import WayRound, can_be_taken, ways_round
from egress.ceilings.bound import Bound
from egress.ceilings.samples import ByDomain, requests_under
from egress.policy.decision import Decision, Refused
from egress.policy.hosts import pattern_covers
from egress.policy.model import Ceiling, Policy, Rule
from egress.policy.request import Request
from egress.policy.route import Route
from egress.policy.rules import Rules, covers


def refusal_under(
    bound: Bound, rule: Rule, matters: Callable[[Request], bool] = lambda _: True
) -> Decision | None:
    """The ceiling's refusal of something that the rule allows, if there is any."""
    requests = filter(matters, _requests(rule, bound.denying))
    return next(filter(None, (_refusal(bound, rule, each) for each in requests)), None)


def leaves_any_of(bound: Bound, rule: Rule) -> bool:
    hosts = (host for host, port in bound.origins if port == rule.port)
    if rule.protocol in ("https", "http") and any(pattern_covers(rule.host, h) for h in hosts):
        return True
    return not all(_refusal(bound, rule, each) for each in _requests(rule, bound.allowing))


def ways_round_its_git(ceiling: Ceiling, policy: Policy) -> list[WayRound]:
    """For each rule by which a forge's API could write to the branches that its `git` keeps."""
    own = ceiling.policy
    rules = Rules(own.allow, own.deny)
    ways: dict[Rule, WayRound] = {}
    for way in ways_round(replace(policy, git=own.git)):
        is_open = not ceiling.sets("allow") or rules.decide(way.request).allowed
        is_taken = is_open and not rules.denial(way.request) and can_be_taken(way, policy)
        if is_taken and not way.repository.allow_forge_api:
            ways.setdefault(way.rule, way)
    return list(ways.values())


def _requests(rule: Rule, others: ByDomain) -> Iterator[Request]:
    """The rule's own samples, and those of the parts that it shares with any of `others`."""
    yield from requests_under(rule)
    as_read = replace(rule, protocol="http" if rule.protocol == "http" else "https")
    for other in others.overlapping(rule.host):
        choices = (
            {getattr(rule, key), getattr(other, key)} for key in ("host", "methods", "paths")
        )
        for host, methods, paths in product(*map(sorted, choices)):
            mixed = replace(rule, host=host, methods=methods, paths=paths)
            yield from (each for each in requests_under(mixed) if covers(as_read, each))


def _refusal(bound: Bound, rule: Rule, request: Request) -> Decision | None:
    try:
        if rule.protocol in ("tcp", "tls"):
            bound.connection(request.host, request.port, rule.protocol)
        else:
            bound.request(request, Route(Decision()))
    except Refused as refused:
        return refused.decision
    return None
