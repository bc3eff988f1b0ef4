"""Where the gateway's CPU time goes in a small request, from samples of its stack."""

from collections import Counter

from bench.rows import Row
from bench.stage.clients import small_requests
from bench.stage.sampling import sampled
from bench.stage.servers import EGRESS

UNIT = "% of CPU time"
LOOP = "sockets and the event loop"
# A sample belongs to the innermost frame that is in one of these places.
PARTS = {
    "/mitmproxy/": "mitmproxy's HTTP layers",
    "/addons/engine/repairs/": "mitmproxy's HTTP layers",
    "/addons/engine/tls.py": "TLS",
    "/addons/engine/channel.py": LOOP,
    "/addons/engine/__main__.py": LOOP,
    "/addons/engine/": "the engine's streams and pool",
    "/egress/audit/": "writing the log",
    "/egress/leaks/": "scanning",
    "/egress/credentials/": "swapping and scrubbing",
    "/egress/policy/": "deciding",
    "/egress/judge.py": "deciding",
    "/egress/compression.py": "swapping and scrubbing",
    "/egress/gateway/": "the request's path",
}


def measure(quick: bool) -> list[Row]:
    with sampled() as (made, take):
        small_requests(made, made.ways[EGRESS], 300)
        take()
        small_requests(made, made.ways[EGRESS], 2000 if quick else 8000)
        stacks = take()
    seen: Counter[str] = Counter()
    for stack, count in stacks.items():
        if "/threading.py" not in stack:
            frames = stack.splitlines()
            parts = (part for frame in frames for place, part in PARTS.items() if place in frame)
            seen[next(parts, LOOP)] += count
    shares = {part: [100 * count / seen.total()] for part, count in seen.most_common()}
    return [Row(work="a small request", unit=UNIT, samples=shares, subject=PARTS["/mitmproxy/"])]
