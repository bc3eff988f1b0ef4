"""What `check` and `explain` say of minted credentials."""

from collections.abc import Iterator
from string import punctuation
from urllib.parse import quote

from egress.credentials.minted.endpoints import LoginEndpoints, settings_of
from egress.judge import Judge
from egress.policy.hosts import bracketed, patterns_overlap
from egress.policy.model import Binding, MintedSettings, Policy, Rule
from egress.policy.normalise import request_for
from egress.policy.request import Request


def endpoint_warnings(binding: Binding, policy: Policy) -> Iterator[tuple[str, str, str]]:
    """Each as its code, its source and its words."""
    judge = Judge(policy)
    for rule in settings_of(binding).by:
        if _is_refused(rule, judge, policy):
            place = f"{bracketed(rule.host)}{'' if rule.port == 443 else f':{rule.port}'}"
            message = (
                f"{binding.name} is issued by {rule.text}, which is not allowed. `by` does not "
                f'allow it: add {{host: "{place}", methods: [POST], paths: ["{rule.paths[0]}"]}} '
                "to allow, and see that deny does not cover it."
            )
            yield "credential-host-not-allowed", rule.source, message
    for other in policy.credentials:
        shared = [a for a in binding.hosts for b in other.hosts if _overlap(a, b)]
        if shared and not isinstance(other.kind, MintedSettings):
            message = (
                f"{binding.name} lets the workload sign in to any account on {shared[0].host}, "
                f"where {other.name} alone would hold it to yours. Bind only one of them."
            )
            yield "sign-in-beside-key", binding.source, message


def notes_on(policy: Policy, request: Request) -> Iterator[str]:
    endpoints = LoginEndpoints(policy.credentials)
    if binding := endpoints.may_issue(request):
        swapped = (
            " Its refresh token is swapped in the body." if endpoints.surely_at(request) else ""
        )
        yield f"The answer's tokens are kept as {binding.name}, and dummies go on.{swapped}"


def _is_refused(rule: Rule, judge: Judge, policy: Policy) -> bool:
    """A path with a `*` counts as allowed if some rule names the host."""
    path = rule.paths[0]
    if "*" in path:
        return not any(_overlap(rule, each) for each in policy.allow if each.protocol == "https")
    url = f"https://{bracketed(rule.host)}:{rule.port}{quote(path, safe=punctuation)}"
    try:
        requests = [request_for(method, url) for method in ("POST", "GET")]
    except ValueError:
        return True
    return not any(judge.route(request).decision.allowed for request in requests)


def _overlap(one: Rule, other: Rule) -> bool:
    ports = {one.port, other.port} - {None}
    return len(ports) < 2 and patterns_overlap(one.host, other.host)
