"""What a refusal by the rules says, and the line of policy that would have allowed it."""

import re
from collections.abc import Iterable
from itertools import islice

from msgspec.structs import asdict, replace

from egress.policy.addresses import is_forbidden, is_loopback
from egress.policy.decision import Decision, Reason
from egress.policy.headers import header
from egress.policy.hosts import bracketed, is_address
from egress.policy.inline_yaml import Value, flow
from egress.policy.limits import MAX_PATH_PATTERN_BYTES
from egress.policy.model import DOCKER_HOST, GraphqlRule, Host, McpRule, Rule
from egress.policy.paths import readings
from egress.policy.request import Request

_NAMES = {"https": "HTTPS", "http": "plain HTTP", "tcp": "raw TCP", "tls": "unread TLS"}
_USUAL_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_SHOWN = 5
_SPECIAL = re.compile(r"[*\x80-\xff]")
POETRY_SOURCE = 'poetry source add --priority primary approved "$PIP_INDEX_URL" && poetry lock'
"""No variable or setting outside a project's pyproject.toml changes Poetry's index."""


def denied(rule: Rule, what: str, *, unread: bool = False) -> Decision:
    why = ", which cannot be checked on a connection that is relayed unread" if unread else ""
    message = f"{what} is denied by the rule {rule.text} ({rule.source}){why}."
    return Decision(
        reason=Reason.DENIED_BY_RULE, message=message, rule=rule.text, source=rule.source
    )


def host_not_allowed(host: Host, port: int, protocol: str, relative: str | None) -> Decision:
    """`relative` is an allowed host that it could be taken for."""
    message = f"{host} is not an allowed host"
    if is_address(host) and is_forbidden(host):
        message += ": link-local and cloud metadata addresses never are"
    elif is_address(host) and is_loopback(host):
        message += ": it is a loopback address"
    elif relative and relative.startswith("*."):
        message += f": {relative} covers its subdomains only"
    elif relative:
        message += f": the rule for {relative} does not cover its subdomains"
    fix = _allow_origin(host, port, protocol)
    return Decision(reason=Reason.HOST_NOT_ALLOWED, message=f"{message}.", fix=fix)


def with_advice(decision: Decision, request: Request) -> Decision:
    """Allowing the index that Poetry asks by default would get round the policy's own."""
    agent = header(request.headers, b"user-agent") or b""
    if not (agent.startswith(b"poetry/") and request.path.startswith(("/simple/", "/pypi/"))):
        return decision
    advice = f"To make Poetry use the index of registries.pypi instead, run `{POETRY_SOURCE}`."
    return replace(decision, message=f"{decision.message} {advice}")


def port_not_allowed(host: Host, port: int, protocol: str, ports: Iterable[int | None]) -> Decision:
    message = f"{host} is allowed on port {_some(ports)}, but not on port {port}"
    message += " (plain HTTP)." if (port, protocol) == (80, "http") else "."
    fix = _allow_origin(host, port, protocol)
    return Decision(reason=Reason.PORT_NOT_ALLOWED, message=message, fix=fix)


def protocol_not_allowed(host: Host, port: int, protocol: str, allowed: str) -> Decision:
    # No fix: a second protocol on the port would be an error in the policy.
    message = f"{bracketed(host)}:{port} is allowed for {_NAMES[allowed]}, not {_NAMES[protocol]}."
    return Decision(reason=Reason.PROTOCOL_NOT_ALLOWED, message=message)


def method_not_allowed(request: Request, method: str, allowed: Iterable[str]) -> Decision:
    needed = list(dict.fromkeys([request.method, method]))
    what = method
    if method != request.method:
        what = f"{method}, which this {request.method} asks to be taken for,"
    elif request.websocket or (request.has_body and method in ("GET", "HEAD", "OPTIONS")):
        what = "A WebSocket" if request.websocket else f"{method} with a body"
        needed.append("POST")
    where = request.authority + request.path
    message = f"{what} is not allowed on {where}: the rules allow {_some(sorted(allowed))}."
    fix = allow_request(request, needed)
    return Decision(reason=Reason.METHOD_NOT_ALLOWED, message=message, fix=fix)


def path_not_allowed(request: Request, reading: str, allowed: Iterable[str]) -> Decision:
    message = f"{request.method} {request.path} is not allowed on {request.authority}: "
    if reading == readings(request.path)[0]:
        message += f"the rules allow {_some(allowed)}."
    else:
        # The reading itself stays out: decoded, it could show what the log must mask.
        message += "a server could take it for a path outside " + _some(allowed) + "."
    needed = ["GET", "POST"] if request.websocket else [request.method]
    fix = allow_request(request, needed)
    return Decision(reason=Reason.PATH_NOT_ALLOWED, message=message, fix=fix)


def shorthand_for(host: Host, port: int, protocol: str) -> str:
    """The shortest rule that allows all of a host's port."""
    scheme = "" if protocol == "https" else f"{protocol}://"
    usual = (protocol, port) in (("https", 443), ("http", 80))
    return scheme + bracketed(host) + ("" if usual else f":{port}")


def _allow_origin(host: Host, port: int, protocol: str) -> str | None:
    if host == DOCKER_HOST:
        return f"sandbox: {flow({'host_ports': [port]})}"
    if not host or (is_address(host) and (is_forbidden(host) or is_loopback(host))):
        return None
    return f"allow: {flow([shorthand_for(host, port, protocol)])}"


def allow_request(request: Request, methods: list[str], **more: Value) -> str | None:
    """None for a path with several meanings: no one should be nudged into allowing that."""
    meanings = {reading.replace("%2F", "/") for reading in readings(request.path)}
    if len(meanings) > 1 or not all(method in _USUAL_METHODS for method in methods):
        return None
    rule: dict[str, Value] = {"host": request.host}
    if request.port != (443 if request.tls else 80):
        rule["port"] = request.port
    if not request.tls:
        rule["protocol"] = "http"
    path = _SPECIAL.sub(lambda match: f"%{ord(match[0]):02X}", request.path)
    # Half encoded, a secret in it would match none of the forms that are masked.
    if len(path) > MAX_PATH_PATTERN_BYTES or ("%" in request.path and path != request.path):
        return None
    return f"allow: {flow([rule | {'methods': methods, 'paths': [path]} | more])}"


def changed_rule(rule: Rule, conditions: McpRule | GraphqlRule) -> str:
    """The fix for a refusal by a rule's `mcp` or `graphql`: no further rule would lift it."""
    key = f", {rule.body_format}: "
    line = f"allow: [{rule.text.rpartition(key)[0]}{key}{flow(body_keys(conditions))}}}]"
    return f"{line}  # in place of the rule at {rule.source}"


def body_keys(conditions: McpRule | GraphqlRule) -> dict[str, Value]:
    """As a policy has them, without the defaults."""
    defaults = asdict(type(conditions)())
    return {key: names for key, names in asdict(conditions).items() if names != defaults[key]}


def _some(items: Iterable[object]) -> str:
    words = list(dict.fromkeys(map(str, islice(items, _SHOWN * 4))))
    if len(words) > _SHOWN:
        return ", ".join(words[:_SHOWN]) + " and more"
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
