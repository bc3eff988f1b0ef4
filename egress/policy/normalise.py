"""From the bytes that a client sent to one unambiguous request, or a refusal."""

import re
from urllib.parse import quote

from egress.policy.decision import Decision, Reason
from egress.policy.headers import Headers, named_by_connection
from egress.policy.hosts import bracketed, split_authority
from egress.policy.limits import MAX_HEADER_BYTES, MAX_HEADERS, MAX_URL_BYTES
from egress.policy.model import Host
from egress.policy.overrides import methods_and_paths
from egress.policy.request import RawRequest, Request, RequestProtocol

_TOKEN = re.compile(rb"[-!#$%&'*+.^_`|~0-9A-Za-z]+")  # RFC 9110 section 5.6.2
_TARGET = re.compile(rb"/[^\x00-\x20\x7f#]*")
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
_URL = re.compile(r"(https?|wss?)://([^/?#]*)([^#]*)(?:#.*)?", re.IGNORECASE | re.DOTALL)
_PRINTABLE = bytes(range(0x21, 0x7F))
_SINGLE_HEADERS = frozenset({b"host", b"content-length", b"transfer-encoding", b"upgrade"})
_NEVER_SENT = {
    "TRACE": "it would echo credentials back",
    "TRACK": "it would echo credentials back",
    "CONNECT": "it would open a tunnel that cannot be read",
}
_PROTOCOLS: dict[tuple[bool, bool], RequestProtocol] = {
    (False, False): "http",
    (True, False): "https",
    (False, True): "ws",
    (True, True): "wss",
}


def normalise(raw: RawRequest) -> tuple[Request, Decision | None]:
    """The request, as far as it can be made out, and its refusal if it is not well formed."""
    singles: dict[bytes, list[bytes]] = {}
    for name, value in raw.headers:
        if (key := name.lower()) in _SINGLE_HEADERS:
            singles.setdefault(key, []).append(value.strip(b" \t"))
    claims = _claims(raw, singles.get(b"host", []))
    host, port, bad_host, mismatch = _destination(raw, claims)
    path, question_mark, query = raw.target.decode("latin-1").partition("?")
    websocket = b"upgrade" in singles and singles[b"upgrade"][0].lower() == b"websocket"
    usual = (host.encode(), f"{host}:{port}".encode())
    request = Request(
        protocol=_PROTOCOLS[raw.tls, websocket],
        host=host,
        port=port,
        method=raw.method.decode("latin-1"),
        path=path,
        query=query,
        bare_query=bool(question_mark) and not query,
        headers=_with_hop_fields_folded(raw.headers),
        has_body=raw.has_body,
        names=tuple({text: None for _, text in claims if text not in usual}),
    )
    fault = bad_host or _line_fault(raw) or _header_fault(raw.headers, singles)
    if fault := fault or _meaning_fault(request):
        message = f"The request cannot be sent on: {fault}."
        return request, Decision(reason=Reason.MALFORMED_REQUEST, message=message)
    if mismatch:
        return request, Decision(reason=Reason.HOST_MISMATCH, message=mismatch)
    return request, None


def raw_request_for(
    method: str, url: str, headers: Headers = (), *, has_body: bool = False
) -> RawRequest:
    """What a client would send for a URL. Dots and escapes in its path stay as they are."""
    if not (match := _URL.fullmatch(url)):
        raise ValueError("a URL starts with https://, http://, wss:// or ws://")
    scheme, authority, target = match[1].lower(), match[2], match[3]
    if scheme.startswith("ws"):
        headers = (*headers, (b"Connection", b"Upgrade"), (b"Upgrade", b"websocket"))
    target = quote(target, safe=_PRINTABLE, errors="surrogateescape")
    return RawRequest(
        method=method.encode(errors="replace"),
        target=(target if target.startswith("/") else f"/{target}").encode(),
        headers=headers,
        tls=scheme in ("https", "wss"),
        has_body=has_body,
        authority=authority.encode(errors="replace"),
    )


def request_for(method: str, url: str, headers: Headers = ()) -> Request:
    request, refusal = normalise(raw_request_for(method, url, headers))
    if refusal:
        raise ValueError(refusal.message)
    return request


def _with_hop_fields_folded(headers: Headers) -> Headers:
    """A field that Connection names becomes text in Connection, which is scanned and dropped.

    So the request is judged as the origin will see it, and no client can remove what is added.
    """
    if not (named := named_by_connection(headers)):
        return headers
    return tuple(
        (b"Connection", b"%s: %s" % field) if field[0].lower() in named else field
        for field in headers
    )


def _claims(raw: RawRequest, host_headers: list[bytes]) -> list[tuple[str, bytes]]:
    """Each place in which the client named the host, the one that routes it first."""
    places = [("CONNECT target", raw.tunnel), ("URL", raw.authority)]
    places += [("Host header", value) for value in host_headers]
    places.append(("TLS server name", raw.sni))
    return [(place, text) for place, text in places if text is not None]


def _destination(
    raw: RawRequest, claims: list[tuple[str, bytes]]
) -> tuple[Host, int, str | None, str | None]:
    """The host and the port, then what is malformed about them, then how the claims disagree."""
    port = raw.dialled_port or (443 if raw.tls else 80)
    if not claims:
        return Host(""), port, "it names no host", None
    first, host, mismatch = claims[0][0], None, None
    for place, text in claims:
        try:
            named, named_port = split_authority(text)
        except ValueError as error:
            shown = host or Host(text.decode("ascii", "backslashreplace"))
            return shown, port, f"its {place} is not valid ({error})", None
        if host is None:
            host, port = named, raw.dialled_port or named_port or port
        if named != host or named_port not in (None, port):
            other = bracketed(named) + (f":{named_port}" if named_port else "")
            said = "The connection is to" if place == first else f"The {first} says"
            mismatch = f"{said} {bracketed(host)}:{port}, but the {place} says {other}."
    return host or Host(""), port, None, mismatch


def _line_fault(raw: RawRequest) -> str | None:
    if len(raw.target) + len(raw.method) > MAX_URL_BYTES:
        return f"its URL is longer than {MAX_URL_BYTES // 1024} KiB"
    if not _TOKEN.fullmatch(raw.method):
        return "its method is not a word"
    if not _TARGET.fullmatch(raw.target):
        return "its path must start with / and hold no space, # or control character"
    return None


def _header_fault(headers: Headers, singles: dict[bytes, list[bytes]]) -> str | None:
    if not headers:
        return None
    if len(headers) > MAX_HEADERS:
        return f"it has more than {MAX_HEADERS} headers"
    names, values = zip(*headers, strict=True)
    all_names, all_values = b"".join(names), b"".join(values)
    if len(all_names) + len(all_values) > MAX_HEADER_BYTES:
        return f"its headers are larger than {MAX_HEADER_BYTES // 1024} KiB"
    if not all(names) or not _TOKEN.fullmatch(all_names):
        return "a header's name is not a word"
    if _CONTROL.search(all_values):
        return "a header's value holds a control character"
    for name, given in singles.items():
        if len(given) > 1:
            return f"it has more than one {name.decode().title()} header"
    return _framing_fault(singles)


def _framing_fault(singles: dict[bytes, list[bytes]]) -> str | None:
    """What two servers could frame differently (RFC 9112 section 6.3)."""
    length, coding = singles.get(b"content-length"), singles.get(b"transfer-encoding")
    if length and coding:
        return "it has both Content-Length and Transfer-Encoding"
    if length and not (length[0].isdigit() and len(length[0]) < 19):
        return "its Content-Length is not a number"
    if coding and coding[0].lower() != b"chunked":
        return "its Transfer-Encoding is not plain chunked"
    return None


def _meaning_fault(request: Request) -> str | None:
    if request.websocket and (request.method != "GET" or request.has_body):
        return "a WebSocket starts with a GET that has no body"
    try:
        methods, _ = methods_and_paths(request)
    except ValueError as error:
        return str(error)
    for method in map(str.upper, methods):
        if method in _NEVER_SENT:
            return f"{method} is never allowed, because {_NEVER_SENT[method]}"
    return None
