"""Every bound that the engine sets on sizes, counts and time."""

import resource
from contextlib import suppress

KIB = 1024

MAX_HEAD = 384 * KIB
"""A head with its URL, a chunk's header, or trailers. A request meets the policy's limits first."""
MAX_EVIDENCE = 64 * KIB
"""How much is scanned of something that is no request."""
MAX_CLIENT_HELLO = 16 * KIB
MAX_CONNECTIONS = 2048
"""From the workload, open at once."""
MAX_STREAMS = 128
"""On one HTTP/2 connection, open at once."""
MAX_REQUESTS = 4096
"""In progress at once, over all connections."""
MAX_IDLE_ORIGINS = 128
MAX_CERTIFICATES = 256

DNS_RECORD_SECONDS = 1
"""A DNS answer waits no longer for its record. It lets nothing out, and resolvers soon give up."""
OPENING_SECONDS = 60.0
"""From a client's connecting to its first request."""
CONNECT_SECONDS = 30.0
"""To reach an origin: the dial, an upstream proxy's answer and the handshake together."""
ANSWER_SECONDS = 1800.0
"""For an origin to take more of a request, or to begin its answer. After that it may be silent."""
HALF_CLOSE_SECONDS = 2.0
"""A client that stops sending later than this after its request has given up waiting."""
HALF_CLOSED_SECONDS = 60.0
"""Of silence towards a client that has stopped sending. Only a write shows if it is still there."""
LINGER_SECONDS = 30.0
"""How long the rest of an upload that was already answered is read and dropped."""
IDLE_SECONDS = 30.0
"""How long an unused connection to an origin is kept."""
FRESH_SECONDS = 1.5
"""A request that must not be sent twice takes no connection that was idle for longer, since its
origin may be closing it. The shortest common keep-alive time is two seconds."""

BUFFER = 256 * KIB
"""What one stage holds before it makes the one before it wait."""
MAX_BACKLOG = 4096 * KIB
"""Unsent bytes at which a peer is no longer read. Only a flood of pings or requests gets here."""
UPLOAD_WINDOW = 256 * KIB
DOWNLOAD_WINDOW = 1024 * KIB
"""HTTP/2 flow control, for each stream."""
MESSAGE_PART = 1024 * KIB
"""A longer WebSocket message is handed on in parts."""


def allow_enough_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # A request has its origin's connection, and two to the addons.
    wanted = 2 * MAX_CONNECTIONS + 3 * MAX_REQUESTS
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
