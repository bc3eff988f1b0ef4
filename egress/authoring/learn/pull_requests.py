"""`pull_requests: true` for a run that opened one through an `allow` rule."""

from collections.abc import Iterable

from msgspec import structs

from egress.calls.pull_requests.route import CallRoute
from egress.git.repository import names_branches
from egress.judge import Judge
from egress.policy.model import Policy, Repository
from egress.policy.request import Request
from egress.policy.route import Route


def with_pull_requests(entry: Repository, answered: Iterable[Request]) -> Repository:
    if entry.pull_requests or not any(map(names_branches, entry.push)):
        return entry
    wider = structs.replace(entry, pull_requests=True)
    routes = map(Judge(Policy(git=(wider,))).route, (r for r in answered if r.method == "POST"))
    return wider if any(_operation(route) == "create" for route in routes) else entry


def needs_a_rule(route: Route) -> bool:
    """Of what a rule let through, the URL does not show that the entry would have, too."""
    return isinstance(route, CallRoute) and _operation(route) not in ("read", "create")


def _operation(route: Route) -> str | None:
    return route.call.operation if isinstance(route, CallRoute) and route.call.repository else None
