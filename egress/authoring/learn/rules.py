"""A few readable `allow` rules for one origin: they cover its requests, and little else."""

import re
from collections.abc import Collection, Iterable

from egress.authoring.learn.observed import Origin
from egress.policy.globs import globs_of
from egress.policy.inline_yaml import Value
from egress.policy.model import Rule, strictest_action
from egress.policy.paths import readings
from egress.policy.refusals import shorthand_for
from egress.policy.request import Request
from egress.policy.rules import READ_METHODS
from egress.policy.units import exact_size, format_duration

MOST_PATHS = 4
MOST_PATHS_TO_AVOID_A_LEAK = 20

_PLAIN_SEGMENT = re.compile(r"(?!\.+\Z)[\w.~@+=-]{1,60}", re.ASCII)
# A number or a hash will be another one next time.
_ID = re.compile(r"\d+|[0-9a-f-]{16,}")
_METHODS = ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE")
_WHOLE = 99


def rules_for(
    origin: Origin,
    requests: Collection[Request],
    terms: dict[str, Value],
    *,
    avoid: Collection[Request],
    countless: bool,
) -> list[Value]:
    """`avoid` are requests to this origin that it had better not allow."""
    where: dict[str, Value] = {"host": origin.host}
    if origin.protocol != "https":
        where["protocol"] = origin.protocol
    if (origin.protocol, origin.port) not in (("https", 443), ("http", 80)):
        where["port"] = origin.port
    reads = [request for request in requests if _only_reads(request)]
    writes = [request for request in requests if not _only_reads(request)]

    def narrowing(group: Collection[Request]) -> dict[str, Value]:
        methods = _methods(group)
        near = [request for request in avoid if not methods or request.method in methods]
        paths = [] if countless else _paths(group, near)
        return {key: value for key, value in (("methods", methods), ("paths", paths)) if value}

    parts = [narrowing(requests)]
    # Two rules would be two budgets.
    if reads and writes and not {"max_upload", "max_rate"} & terms.keys():
        apart = [narrowing(reads), narrowing(writes)]
        parts = apart if apart[0].get("paths") != apart[1].get("paths") else parts
    return [where | part | terms if part or terms else shorthand_for(*origin) for part in parts]


def terms_of(rules: Collection[Rule]) -> dict[str, Value]:
    """What the run's own rules said besides where it may go. It carries over."""
    terms: dict[str, Value] = {}
    if networks := sorted({network for rule in rules for network in rule.addresses}):
        terms["addresses"] = networks
    if uploads := [rule.max_upload for rule in rules if rule.max_upload is not None]:
        terms["max_upload"] = exact_size(max(uploads))
    if rates := [rule.max_rate for rule in rules if rule.max_rate]:
        rate = max(rates, key=lambda rate: rate.requests / rate.seconds)
        terms["max_rate"] = f"{rate.requests}/{format_duration(rate.seconds)}"
    leaks: dict[str, Value] = {}
    # `record` is for a first run. It is left out, so that what is learned from one protects.
    if (action := strictest_action(rules)) and action != "record":
        leaks["action"] = action
    leaks |= waivers_of(rules)
    return terms | {"leaks": leaks} if leaks else terms


def waivers_of(rules: Collection[Rule]) -> dict[str, Value]:
    """The keys of `leaks` with which they let more out."""
    waivers: dict[str, Value] = {}
    if any(rule.allow_foreign_credentials for rule in rules):
        waivers["foreign_credentials"] = "allow"
    if ignore := sorted({waiver for rule in rules for waiver in rule.ignore}):
        waivers["ignore"] = ignore
    if issuers := sorted({host for rule in rules for host in rule.tokens_from}):
        waivers["tokens_from"] = issuers
    return waivers


def _only_reads(request: Request) -> bool:
    return request.method in READ_METHODS and not (request.has_body or request.websocket)


def _methods(requests: Collection[Request]) -> list[str]:
    methods = {request.method for request in requests}
    if not methods <= set(_METHODS):
        return []
    # Methods that only read allow neither a body nor a WebSocket.
    if methods <= READ_METHODS and not all(map(_only_reads, requests)):
        methods.add("POST")
    return [method for method in _METHODS if method in methods]


def _paths(requests: Iterable[Request], avoid: Iterable[Request]) -> list[str]:
    """Empty for any path."""
    paths = {reading for request in requests for reading in readings(request.path)}
    two, one, three, whole = (_patterns(paths, depth) for depth in (2, 1, 3, _WHOLE))
    readable = next((each for each in (two, one) if len(each) <= MOST_PATHS), [])
    choices = [readable, *(c for c in (two, three, whole) if len(c) <= MOST_PATHS_TO_AVOID_A_LEAK)]
    unwanted = {request.path for request in avoid}
    return min(choices, key=lambda choice: sum(_covers(choice, path) for path in unwanted))


def _patterns(paths: Iterable[str], depth: int) -> list[str]:
    patterns = {_pattern(path, depth) for path in paths}
    if "/**" in patterns:
        return []
    folders = {pattern.removesuffix("**") for pattern in patterns if pattern.endswith("/**")}

    def is_inside_another(pattern: str) -> bool:
        path = pattern.removesuffix("**") if pattern.endswith("/**") else f"{pattern}/x"
        return any(path[: end + 1] in folders for end in range(len(path) - 1) if path[end] == "/")

    return sorted(pattern for pattern in patterns if not is_inside_another(pattern))


def _pattern(path: str, depth: int) -> str:
    segments = path.removesuffix("/").split("/")[1:]
    kept: list[str] = []
    for segment in segments[:depth]:
        if not _PLAIN_SEGMENT.fullmatch(segment) or (depth < _WHOLE and _ID.fullmatch(segment)):
            break
        kept.append(segment)
    # A file's neighbours are likely to be wanted too.
    if depth < _WHOLE and len(kept) == len(segments) > 1 and "." in kept[-1]:
        kept.pop()
    if len(kept) == len(segments) and path.startswith("/"):
        return path
    return "".join(f"/{segment}" for segment in kept) + "/**"


def _covers(patterns: list[str], path: str) -> bool:
    return not patterns or any(glob.matches(path) for each in patterns for glob in globs_of(each))
