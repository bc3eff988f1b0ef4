"""HTTP/1 heads. Stock refuses some that ordinary clients and servers send and read."""

import re
import time

from mitmproxy import http
from mitmproxy.net.http.http1 import read

from egress.policy.hosts import split_authority

from ..fields import mended

_REQUEST_LINE = re.compile(rb"(\S+)\s+(\S+)\s+(HTTP/\d\.\d)\s*")
# With no login before the host: the log would take its password for a part of the name.
_URL = re.compile(rb"([A-Za-z][-+.A-Za-z0-9]*)://([^/?@]+)(?![^/?])/?(.*)")


class BadTunnel(ValueError):
    """Its text quotes nothing that the client sent."""


def read_request(lines: list[bytes]) -> http.Request:
    """Raises ValueError. Stock also does for a URL that is not ASCII, and for IDNA 2008 names."""
    if not (line := _REQUEST_LINE.fullmatch(lines[0])):
        raise ValueError("not a request line")
    method, target, version = line.groups()
    scheme, authority, port = b"", b"", 0
    if method == b"CONNECT":
        authority, target, port = target, b"", _tunnel_port(target)
    elif url := _URL.fullmatch(target):
        scheme, authority, target = url[1].lower(), url[2], b"/" + url[3]
    elif not (target.startswith(b"/") or target == b"*"):
        raise ValueError("neither a path nor a URL")
    headers = read._read_headers(lines[1:])
    return http.Request(
        "", port, method, scheme, authority, target, version, headers, None, None, time.time(), None
    )


def _tunnel_port(target: bytes) -> int:
    try:
        _, port = split_authority(target)
    except ValueError as error:
        raise BadTunnel(f"CONNECT target is not valid ({error})") from None
    if not port:
        raise BadTunnel("CONNECT target has no port")
    return port


def read_response(lines: list[bytes]) -> http.Response:
    """Its fields are mended first, since they say where the body and the connection end."""
    response = read.read_response_head(lines)
    response.headers.fields = mended(response.headers.fields)
    return response
