"""HTTP header lists, in their order and with their names' case kept."""

import re
from collections.abc import Container

Headers = tuple[tuple[bytes, bytes], ...]

# The gateway is that next hop, and needs these to read the message, whatever Connection says.
_READ_BY_THE_GATEWAY = frozenset(
    {
        *(b"connection", b"close", b"keep-alive", b"host", b"te", b"upgrade", b"expect"),
        *(b"content-length", b"content-encoding", b"transfer-encoding"),
    }
)
_DOCUMENT = re.compile(rb"\s*[\w.-]+/(?:[\w.-]+\+)?(?:json|html|event-stream)\s*(?:;|$)", re.I)


def header(headers: Headers, name: bytes) -> bytes | None:
    """The values of a lower-case name, joined as RFC 9110 section 5.3 says."""
    values = [value for key, value in headers if key.lower() == name]
    return b", ".join(values) if values else None


def without(headers: Headers, names: Container[bytes]) -> Headers:
    return tuple([pair for pair in headers if pair[0].lower() not in names])


def replaced(headers: Headers, name: bytes, value: bytes) -> Headers:
    return (*without(headers, (name.lower(),)), (name, value))


def tokens(headers: Headers, name: bytes) -> list[bytes]:
    """The items of a field that is a list, in lower case."""
    items = (header(headers, name) or b"").lower().split(b",")
    return [item.strip() for item in items if item.strip()]


def named_by_connection(headers: Headers) -> set[bytes]:
    """The fields that are for the next hop alone (RFC 9110 section 7.6.1)."""
    return set(tokens(headers, b"connection")) - _READ_BY_THE_GATEWAY


def is_document(content_type: bytes | None) -> bool:
    """Tells an API's answer or a web page from a download that could be a package."""
    return bool(content_type and _DOCUMENT.match(content_type))
