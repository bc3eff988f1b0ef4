"""The header fields that describe one connection, and so are never passed to the next."""

import re

from egress.policy.headers import Headers, named_by_connection, replaced, tokens, without

# RFC 9110 section 7.6.1. The fields that Connection names go as a message comes in, not here: a
# client could otherwise remove one after the gateway had judged the request with it.
HOP_BY_HOP = frozenset(
    {
        b"connection",
        b"http2-settings",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"transfer-encoding",
        b"upgrade",
        # It would send the client to another host, or to QUIC.
        b"alt-svc",
        # Compressed messages could not be scanned.
        b"sec-websocket-extensions",
    }
)
UPGRADE = ((b"Connection", b"Upgrade"), (b"Upgrade", b"websocket"))
CHUNKED = (b"Transfer-Encoding", b"chunked")

TOKEN = re.compile(rb"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
LINE_BREAK = re.compile(rb"[\0\r\n]")


def end_to_end(headers: Headers) -> tuple[list[tuple[bytes, bytes]], int | None]:
    """The fields to send on, and the length that they declare.

    ValueError if the next reader could take them for other fields, or for another length.
    """
    fields, length = [], None
    for field in headers:
        name, value = field
        lower = name.lower()
        if lower in HOP_BY_HOP:
            continue
        if not TOKEN.fullmatch(name) or LINE_BREAK.search(value):
            raise ValueError("a header field is malformed")
        if lower == b"content-length":
            if not value.isdigit() or length not in (None, int(value)):
                raise ValueError("its Content-Length is malformed")
            if length is not None:
                continue
            length = int(value)
        fields.append(field)
    return fields, length


def mended(headers: Headers) -> Headers:
    """A response's fields as a lenient client reads them, spelled so that all readers agree.

    Folded lines are joined, and a space before the colon goes (RFC 9112 section 5). So do a field
    whose name is no token, and those that Connection names.
    """
    fields = [(bytes(name).rstrip(), bytes(text).replace(b"\r\n", b"")) for name, text in headers]
    headers = tuple([field for field in fields if TOKEN.fullmatch(field[0])])
    names = [name.lower() for name, _ in headers]
    if b"connection" in names:
        options = b", ".join(tokens(headers, b"connection"))
        headers = without(headers, {b"connection", *named_by_connection(headers)})
        headers += ((b"Connection", options),)
    if b"transfer-encoding" in names:
        if set(tokens(headers, b"transfer-encoding")) == {b"chunked"}:
            # An application and the server in front of it may each say so.
            headers = replaced(headers, *CHUNKED)
        return without(headers, (b"content-length",))
    return _with_one_length(headers) if b"content-length" in names else headers


def _with_one_length(headers: Headers) -> Headers:
    """Lengths that agree are one length (RFC 9110 section 8.6). Others stay, and are refused."""
    given = tokens(headers, b"content-length")
    lengths = {length.lstrip(b"0") or b"0" for length in given}
    if len(lengths) != 1 or given == list(lengths):
        return headers
    return (*without(headers, (b"content-length",)), (b"Content-Length", lengths.pop()))


def declared_length(headers: Headers) -> int | None:
    for name, value in headers:
        if name.lower() == b"content-length" and value.isdigit() and len(value) < 20:
            return int(value)
    return None
