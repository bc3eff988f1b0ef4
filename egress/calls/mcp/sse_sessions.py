"""The old `sse` transport, in which every answer comes on the stream of an earlier GET.

That stream's first event names the endpoint to which the client posts its messages.
"""

from urllib.parse import quote, unquote, urljoin, urlsplit
from weakref import WeakValueDictionary

from msgspec import structs

from egress.calls.mcp.answers import StreamedAnswer
from egress.policy.request import Request

_STREAMS: WeakValueDictionary[tuple[str, str], StreamedAnswer] = WeakValueDictionary()
"""By their endpoints, each for as long as its request is served. A process has one run."""


def post_to(endpoint: str, stream: Request) -> Request | None:
    """The request that a client makes of an endpoint. None if it would refuse to."""
    try:
        url = urlsplit(urljoin(stream.url, endpoint))
        if (url.hostname, url.port or (443 if stream.tls else 80)) != (stream.host, stream.port):
            return None
    except ValueError:
        return None
    path = quote(url.path or "/", safe="/%:@!$&'()*+,;=")
    return structs.replace(
        stream, method="POST", path=path, query=url.query, headers=(), has_body=True
    )


def remember(post: Request, stream: StreamedAnswer) -> None:
    _STREAMS[_key(post)] = stream


def stream_for(post: Request) -> StreamedAnswer | None:
    return _STREAMS.get(_key(post))


def _key(post: Request) -> tuple[str, str]:
    return post.authority, unquote(f"{post.path}?{post.query}")
