"""What a request may turn into at a server that honours override headers, or trailers."""

import re

from egress.policy.headers import Headers
from egress.policy.paths import decode, readings
from egress.policy.request import Request

_METHOD_HEADERS = frozenset({b"x-http-method-override", b"x-http-method", b"x-method-override"})
_PATH_HEADERS = frozenset({b"x-original-url", b"x-rewrite-url"})
# PHP reads a dot or a space in a parameter's name as an underscore.
_METHOD_PARAMETER = re.compile(
    r"(?:^|[&;])(?:[_. +]method|\$httpmethod|x-http-method-override)=([^&;]*)", re.IGNORECASE
)
_MAX_OVERRIDES = 8
# RFC 9110 section 6.5.1. The request was judged by its head, and a server that merged one of
# these into the head would serve another request.
_HEAD_ONLY = frozenset(
    {
        *(b"content-length", b"transfer-encoding", b"trailer"),
        *(b"host", b"forwarded", b"via", b"max-forwards", b"x-real-ip"),
        *(b"authorization", b"proxy-authorization", b"cookie"),
        *(b"x-api-key", b"api-key", b"x-goog-api-key", b"private-token"),
        *(b"cache-control", b"pragma", b"expect", b"range", b"te", b"upgrade", b"connection"),
        *(b"content-encoding", b"content-type", b"content-range"),
        *_METHOD_HEADERS,
        *_PATH_HEADERS,
    }
)
_HEAD_ONLY_PREFIXES = (b"if-", b"x-forwarded-")


def methods_and_paths(request: Request) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Every method and every reading of the path that it could be served as, its own first.

    Raises ValueError if there are too many, which no request that passed `normalise` has.
    """
    methods: list[str] = _METHOD_PARAMETER.findall(decode(request.query)) if request.query else []
    targets = []
    for name, value in request.headers:
        if name[:1] in b"xX":
            key = _as_cgi_reads(name)
            if key in _METHOD_HEADERS:
                methods += value.decode("latin-1").split(",")
            elif key in _PATH_HEADERS:
                targets.append(value.decode("latin-1"))
    paths = readings(request.path)
    if not methods and not targets:
        return (request.method,), paths
    if len(methods) + len(targets) > _MAX_OVERRIDES:
        raise ValueError("it overrides its method or its path too many times")
    for target in targets:
        if not target.startswith("/"):
            raise ValueError("a header overrides its path with something that is not a path")
        paths += readings(target.partition("?")[0])
    named = [method.strip().upper() for method in methods if method.strip()]
    return tuple(dict.fromkeys([request.method, *named])), paths


def passable_trailers(trailers: Headers) -> Headers:
    return tuple(
        (name, value)
        for name, value in trailers
        if (key := _as_cgi_reads(name)) not in _HEAD_ONLY
        and not key.startswith(_HEAD_ONLY_PREFIXES)
    )


def _as_cgi_reads(name: bytes) -> bytes:
    """CGI gives hyphens and underscores the same name."""
    return name.lower().replace(b"_", b"-")
