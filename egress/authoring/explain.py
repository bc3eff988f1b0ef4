"""`egress explain`: the gateway's decision on one request, without sending anything."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from egress.advisories import with_advisories
from egress.authoring import sign_ins
from egress.authoring.aws_calls import refusal_by_aws
from egress.calls.checks import decide_on_body
from egress.calls.pull_requests.route import CallRoute
from egress.calls.usage.caps import caps_in
from egress.calls.usage.check import usage_checks
from egress.errors import EgressError
from egress.gateway.vetting import first_allowed, proxy_for, vet_pin
from egress.judge import Judge
from egress.leaks.ceilings import terms_for
from egress.policy.body import Sent, Verdict
from egress.policy.ceiling import CEILING_RULE, refusing_line
from egress.policy.decision import Decision, Refused
from egress.policy.hosts import bracketed, is_address, parse_host, split_authority
from egress.policy.model import DOCKER_HOST, Host, Policy, Registry
from egress.policy.normalise import normalise, raw_request_for
from egress.policy.request import Request
from egress.policy.route import Route
from egress.policy.rules import READ_METHODS, covers
from egress.policy.shorthand import without_login
from egress.policy.units import format_rate, format_size
from egress.policyfile.excess import on_the_host
from egress.records import Call
from egress.registries.discovery import find_registries
from egress.review.text import calls, safe

_USUAL_PORTS = {"https": 443, "wss": 443, "http": 80, "ws": 80}
_DIRECT = "It goes directly, as no_proxy lists it."
_SCRIPTED = "The policy's addons see it first. This is the decision if they leave it as it is."
_RELAYED = "It is relayed unread: not scanned, and no credential is swapped in."


class Said(Struct, frozen=True):
    """What the policy says without its ceilings, or what one ceiling says."""

    decision: str
    rule: str | None
    source: str | None


class Explanation(Struct, frozen=True, kw_only=True):
    """Its fields are named as in the log."""

    decision: str
    reason: str | None
    message: str | None
    fix: str | None
    rule: str | None
    source: str | None
    protocol: str
    host: str
    port: int
    method: str | None = None
    path: str | None = None
    credentials: tuple[str, ...] = ()
    calls: tuple[Call, ...] = ()
    notes: tuple[str, ...] = ()
    policy: Said | None = None
    """Only under a ceiling."""
    ceilings: tuple[Said, ...] = ()
    """Each one, if all pass it. Otherwise the one that refuses it, if any does."""


def explain(
    policy: Policy,
    method: str,
    url: str,
    *,
    headers: Sequence[str] = (),
    has_body: bool = False,
    body: bytes | None = None,
    address: str | None = None,
) -> Explanation:
    """`address` is what the host is taken to resolve to: nothing is looked up.

    With `has_body` and no `body`, what hangs on the body is left open. A WebSocket's `body` is
    one of its messages.
    """
    has_body = has_body or (bool(body) and not is_websocket(url))
    decide = partial(_explain, method=method, url=url, headers=headers, body=body, address=address)
    result = decide(policy, has_body=has_body)
    if not policy.ceilings:
        return result
    alone = decide(replace(policy, ceilings=()), has_body=has_body)
    stops = (str(each) for ceiling in policy.ceilings for each in on_the_host(policy, ceiling))
    return replace(
        result,
        policy=Said(alone.decision, alone.rule, alone.source),
        notes=(*result.notes, *(f"No run starts: {each}" for each in stops)),
    )


def is_websocket(url: str) -> bool:
    return url.lower().startswith(("ws://", "wss://"))


def _explain(
    policy: Policy,
    *,
    method: str,
    url: str,
    headers: Sequence[str],
    has_body: bool,
    body: bytes | None,
    address: str | None,
) -> Explanation:
    policy, unfound = _with_registries(policy)
    policy = with_advisories(policy, unfound.append)
    url = url if "://" in url else f"https://{url}"
    scheme, _, rest = url.partition("://")
    try:
        if address and not is_address(address := parse_host(address)):
            raise ValueError("--address takes an IP address")
        if scheme.lower() in ("tcp", "tls"):
            host, port = split_authority(rest.rstrip("/").encode())
            if not port and scheme.lower() == "tcp":
                raise ValueError("tcp needs a port")
            return _connection(policy, scheme.lower(), host, port or 443, address)
        raw = raw_request_for(method.upper(), url, tuple(map(_header, headers)), has_body=has_body)
    except ValueError as error:
        raise EgressError(f"Cannot explain {without_login(url)!r}: {error}.") from None
    request, malformed = normalise(raw)
    judge = Judge(policy)
    relayed = judge.relay_protocol(request.host, request.port)
    if relayed and (request.tls or relayed == "tcp"):
        return _connection(policy, relayed, request.host, request.port, address)
    route = Route(malformed) if malformed else judge.route(request)
    route, proviso = _before_lookup(judge, request, route)
    verdict = _on_the_body(route, request, body)
    if verdict and verdict.refusal and not (verdict.lookup or verdict.asks):
        route.decision = verdict.refusal.under(route.decision)
    if route.decision.allowed and (issues := refusal_by_aws(policy, request, body or b"")):
        route.decision = issues
    result = _result(policy, route, request.protocol, request.host, request.port, address)
    names = [
        binding.name
        for binding in policy.credentials
        if request.tls and any(covers(rule, request) for rule in binding.hosts)
    ]
    if route.credential and route.credential not in names:
        names.append(route.credential)
    allowed = result.decision == "allow"
    unfound += [
        f"Egress gets the token of {each.name} from {each.token_url}, and renews it."
        for each in policy.credentials
        if allowed and each.token_url and each.name in names
    ]
    if policy.addons:
        unfound.append(_SCRIPTED)
    if request.host in ("localhost", "127.0.0.1", "::1"):
        unfound += [
            f"On the host, this leads to the workload's port {each.port} (sandbox.publish), "
            "and no rule applies. The decision is on a request from the workload to the gateway."
            for each in policy.sandbox.publish
            if each.host_port == request.port
        ]
    return replace(
        result,
        method=request.method,
        path=request.path,
        credentials=tuple(names) if allowed else (),
        calls=verdict.calls if verdict else (),
        notes=(
            *result.notes,
            *(sign_ins.notes_on(policy, request) if allowed else ()),
            *(_conditions(policy, route, proviso) if allowed else ()),
            *(_body_notes(verdict) if allowed and route.checks else ()),
            *unfound,
        ),
    )


def explanation_lines(result: Explanation) -> Iterator[str]:
    usual = result.port == _USUAL_PORTS.get(result.protocol)
    what = f"{result.protocol}://{bracketed(result.host)}{'' if usual else f':{result.port}'}"
    what = f"{result.method} {what}{result.path}" if result.method else what
    yield safe(f"{'deny' if result.reason else 'allow'}  {what}")
    rows = [
        ("asks for", calls(result.calls, most=20)),
        ("reason", result.reason and f"{result.reason}: {result.message}"),
        ("rule", not result.policy and result.rule and f"{result.rule} ({result.source})"),
        ("policy", result.policy and _in_words(result.policy)),
        *(("ceiling", _in_words(each)) for each in result.ceilings),
        ("to allow it", result.fix),
        ("credentials", ", ".join(result.credentials)),
        *(("note", note) for note in result.notes),
    ]
    yield from (f"  {label:<13}{safe(text)}" for label, text in rows if text)


def _in_words(said: Said) -> str:
    verb = "allows it" if said.decision == "allow" else "refuses it"
    return " ".join(
        filter(None, [verb, said.rule and f"by {said.rule}", said.source and f"({said.source})"])
    )


def _of_ceilings(policy: Policy, decision: Decision) -> Iterator[Said]:
    for ceiling in policy.ceilings:
        if (decision.rule, decision.source) == (CEILING_RULE, ceiling.path):
            yield Said("deny", None, refusing_line(ceiling, decision))
    for within in decision.ceilings if decision.allowed else ():
        rule = next((rule.text for rule in within.matched), None)
        line = within.line or within.ceiling
        is_included = not line.startswith(within.ceiling)
        yield Said("allow", rule, f"{line}, in {within.ceiling}" if is_included else line)


def _with_registries(policy: Policy) -> tuple[Policy, list[str]]:
    """As a run finds them, but with no image to look in."""
    found: list[Registry] = []
    notes = []
    # Together, since one entry may serve a scope that another would otherwise get.
    for ecosystem, entries in policy.by_ecosystem().items():
        try:
            found += find_registries(replace(policy, registries=entries), None)[0].registries
        except EgressError:
            found += [entry for entry in entries if entry.url]
            notes.append(f"The {ecosystem} registry is left out: a run has to find it.")
    return replace(policy, registries=tuple(found)), notes


def _before_lookup(judge: Judge, request: Request, route: Route) -> tuple[Route, str | None]:
    """The route, and the way in which the registry's index could still overturn it."""
    if not route.lookup:
        return route, None
    if route.decision.allowed and not route.decision.matched:
        return route, route.decision.message
    # Named like a package, on a host that is the registry's only if its index says so.
    plain = judge.by_allow_rules(request)
    if not plain.allowed:
        return route, None
    why = "its rules decide" if route.decision.allowed else route.decision.message
    return Route(plain), f"if that lists files on {request.host}, {why}"


def _on_the_body(route: Route, request: Request, body: bytes | None) -> Verdict | None:
    """None if no rule reads it, or it is not given."""
    unknown = body is None and (request.has_body or request.method not in READ_METHODS)
    if unknown or not (route.checks and route.decision.allowed):
        return None
    if not (request.websocket and body):
        return decide_on_body(route.checks, Sent(request, body or b""))
    opening = decide_on_body(route.checks, Sent(request, b""))
    message = Sent(request, body, is_message=True)
    return opening if opening.refusal else decide_on_body(route.checks, message)


def _body_notes(verdict: Verdict | None) -> Iterator[str]:
    if verdict is None:
        yield "The final answer depends on the request's body. Give it with --data."
    elif verdict.asks:
        yield "It passes only if a person approves the call."
    elif verdict.lookup:
        yield f"The final answer depends on what {verdict.lookup.request.host} tells the gateway."
    elif verdict.body is not None:
        yield "The gateway changes the body, to hold it to the policy."


def _header(text: str) -> tuple[bytes, bytes]:
    name, colon, value = text.encode(errors="surrogateescape").partition(b":")
    if not colon:
        raise ValueError("a header is written as 'Name: value'")
    return name, value.strip()


def _connection(
    policy: Policy, protocol: str, host: Host, port: int, address: str | None
) -> Explanation:
    route = Route(Judge(policy).connection(host, port, "tls" if protocol == "tls" else "tcp"))
    result = _result(policy, route, protocol, host, port, address)
    return result if result.reason else replace(result, notes=(*result.notes, _RELAYED))


def _result(
    policy: Policy, route: Route, protocol: str, host: Host, port: int, address: str | None
) -> Explanation:
    decision = route.decision
    if decision.allowed:
        decision = _by_address(policy, route, host, address) or decision
    notes = [*_budgets(decision), *_caps(route)]
    if decision.allowed and policy.upstream.proxy:
        proxied = proxy_for(host, policy.upstream)
        notes.append("It goes through the upstream proxy." if proxied else _DIRECT)
    return Explanation(
        decision="allow" if decision.allowed else "deny",
        reason=decision.reason,
        message=None if decision.allowed else decision.message,
        fix=decision.fix,
        rule=decision.rule,
        source=decision.source,
        protocol=protocol,
        host=without_login(host),
        port=port,
        notes=tuple(notes),
        ceilings=tuple(_of_ceilings(policy, decision)),
    )


def _by_address(policy: Policy, route: Route, host: Host, address: str | None) -> Decision | None:
    upstream = policy.upstream
    if is_address(host) or host == DOCKER_HOST:
        return None
    if f".{host}".endswith(".localhost"):  # RFC 6761 section 6.3
        address = address or "127.0.0.1"
    try:
        if fixed := upstream.hosts.get(host):
            vet_pin(route.decision, host, fixed)
        elif address:
            first_allowed(host, [address], route, upstream)
    except Refused as refused:
        return _named(refused.decision, route.decision)
    return None


def _named(refusal: Decision, ruled: Decision) -> Decision:
    return refusal if refusal.rule else replace(refusal, rule=ruled.rule, source=ruled.source)


def _budgets(decision: Decision) -> Iterator[str]:
    for rule in (*decision.matched, *(r for each in decision.ceilings for r in each.matched)):
        if rule.max_upload is not None:
            yield f"A run may send {format_size(rule.max_upload)} under the rule at {rule.source}."
        if rule.max_rate:
            yield f"The rule at {rule.source} allows {format_rate(rule.max_rate)}."


def _caps(route: Route) -> Iterator[str]:
    for cap in caps_in(check.models for check in usage_checks(route.checks)):
        limit = cap.in_words(cap.limit)
        yield f"Calls end once the run has used {limit}, by the {cap.key} at {cap.source}."


def _conditions(policy: Policy, route: Route, proviso: str | None) -> Iterator[str]:
    if proviso:
        yield f"A run fetches the registry's index first: {proviso}"
    if route.reads_body:
        yield "The final answer depends on the request's body, such as the refs of a push."
    if isinstance(route, CallRoute) and route.listing and route.call.reads_body:
        branches = ", ".join(dict.fromkeys(route.listing.named("push")))
        yield f"Under pull_requests, only one from {branches} may be opened or updated."
    terms = terms_for(policy, route.decision)
    if terms.action != "block":
        yield f"The action on a leak here is {terms.action}."
    if waived := [each for each in terms.ignore if all(c.leaves(each) for c in terms.ceilings)]:
        yield f"These findings are recorded and let through: {', '.join(dict.fromkeys(waived))}."
    if issuers := terms.tokens_from:
        yield f"Tokens issued in the run by {', '.join(issuers)} may be sent here."
