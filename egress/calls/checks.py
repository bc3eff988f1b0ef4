"""Which checks the `allow` rules put on a request's body, and their joint verdict."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct, structs

from egress.policy.body import Ask, BodyCheck, Sent, Verdict
from egress.policy.ceiling import CEILING_RULE, by_ceiling
from egress.policy.decision import Decision, Reason, Refused
from egress.policy.headers import without
from egress.policy.model import ModelApi, Models, Rule
from egress.policy.request import Request
from egress.policy.route import Route
from egress.records import Call


class Context(Struct, frozen=True):
    """What a check may need of the rest of the policy."""

    models: Models
    route: Callable[[Request], Route]
    """How the policy would take another request."""
    advised: Callable[[Request, Call, Decision], Decision] | None = None
    """A refused GraphQL call's decision, with a better fix if the `git` entries know one."""

    def decide(self, request: Request) -> Decision:
        """Whether the workload could make this request itself."""
        return self.route(request).decision

    def decide_for_provider(self, request: Request) -> Decision:
        """Whether a model's provider may make this request, which the gateway will not see."""
        route = self.route(request)
        if not route.decision.allowed:
            return route.decision
        if route.reads_body or (route.checks and request.has_body):
            why = "the policy decides on the bodies sent to"
        elif any(r.max_upload is not None or r.max_rate for r in route.decision.budgeted):
            why = "the policy has a budget for"
        else:
            return decide_on_body(route.checks, Sent(request, b"")).refusal or route.decision
        message = f"{why} {request.host}, but Egress would not see what the provider sends there."
        return Decision(reason=Reason.UNINSPECTABLE, message=message).under(route.decision)


def checks_for(request: Request, rules: Sequence[Rule], context: Context) -> tuple[BodyCheck, ...]:
    """Each format is imported here, on first use: most runs have none."""
    checks: list[BodyCheck] = []
    for api in _model_apis(request, rules):
        from egress.calls.models.check import ModelCheck
        from egress.calls.usage.check import UsageCheck

        checks.append(ModelCheck(api, context.models, context.decide_for_provider))
        checks.append(UsageCheck(api, context.models))

    if mcp := [rule for rule in rules if rule.mcp]:
        from egress.calls.mcp.check import McpCheck

        checks.append(McpCheck(mcp, context.decide))

    if graphql := [rule for rule in rules if rule.graphql]:
        from egress.calls.graphql.check import GraphqlCheck

        checks.append(GraphqlCheck(graphql, context.advised))
    return tuple(checks)


def _model_apis(request: Request, rules: Sequence[Rule]) -> list[ModelApi]:
    """None for the upload of a file, which may be of any size and holds no call."""
    apis = list(dict.fromkeys(rule.api for rule in rules if rule.api))
    if apis and request.has_body:
        from egress.calls.models.paths import Paths

        if Paths(request).only_stores_a_file:
            return []
    return apis


def decide_on_body(checks: Iterable[BodyCheck], sent: Sent) -> Verdict:
    """It passes only if every check passes it. Each sees what the one before would send."""
    calls: dict[Call, None] = {}
    asks: dict[int, Ask] = {}
    body = notice = None
    for check in checks:
        sent.calls = tuple(calls)
        try:
            verdict = check.decide(sent)
        except Refused as refused:
            verdict = Verdict(refusal=refused.decision)
        if check.ceiling:
            verdict = _as_the_ceilings(verdict, check.ceiling)
        if verdict.refusal:
            return structs.replace(verdict, calls=tuple(dict.fromkeys(verdict.calls) | calls))
        calls |= dict.fromkeys(verdict.calls)
        asks = {ask.place: ask for ask in verdict.asks} | asks
        if verdict.body is not None:
            body, notice = verdict.body, verdict.notice or notice
            sent = Sent(unpacked(sent.request), body, is_message=sent.is_message)
    if asks:
        first, *more = (asks[place] for place in sorted(asks))
        calls = {first.call: None} | calls
        return Verdict(calls=tuple(calls), body=body, refusal=first.refusal, asks=(first, *more))
    return Verdict(calls=tuple(calls), body=body, notice=notice)


def _as_the_ceilings(verdict: Verdict, path: str) -> Verdict:
    """A call that it has a person approve is not refused for good, so those words stay."""
    asks = (
        structs.replace(
            ask, refusal=structs.replace(ask.refusal, fix=None, rule=CEILING_RULE, source=path)
        )
        for ask in verdict.asks
    )
    refusal = verdict.refusal and by_ceiling(verdict.refusal, path)
    notice = verdict.notice and f"under the ceiling {path}, {verdict.notice}"
    return structs.replace(verdict, refusal=refusal, asks=tuple(asks), notice=notice)


def unpacked(request: Request) -> Request:
    """The head for a body that a check has replaced."""
    return structs.replace(request, headers=without(request.headers, (b"content-encoding",)))
