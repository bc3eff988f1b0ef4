"""Where the gateway's CPU time goes in a small request, from samples of its stack.

mitmproxy's HTTP layers are pure Python. A parser in C could replace them behind the streams of
egress/gateway/wire.py with no change to any check, and their share is the most that it could save.
"""

from collections import Counter
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from bench.rows import Row
from bench.stage.clients import small_requests
from bench.stage.sampling import Stacks, sampled
from bench.stage.servers import EGRESS

HTTP = "mitmproxy's HTTP layers"
LOOP = "sockets and the event loop"
# A sample belongs to its innermost frame that is in one of these, and to the first that fits.
# None stands for the file's name, so that new or moved code is not counted as its caller.
PARTS = {
    "mitmproxy": HTTP,
    "egress.addons.engine.repairs": HTTP,
    "egress.addons.engine.tls": "TLS",
    "egress.addons.engine.channel": LOOP,
    "egress.addons.engine.__main__": LOOP,
    "egress.addons.engine": "the engine's streams and pool",
    "egress.audit": "writing the log",
    "egress.records": "writing the log",
    "egress.leaks": "scanning",
    "egress.credentials": "swapping and scrubbing",
    "egress.compression": "swapping and scrubbing",
    "egress.policy": "deciding",
    "egress.judge": "deciding",
    "egress.gateway": "the request's path",
    "egress.addons": None,
    "egress": None,
}


def measure(quick: bool) -> list[Row]:
    with sampled() as (made, take):
        small_requests(made, made.ways[EGRESS], 300)
        take()
        small_requests(made, made.ways[EGRESS], 2000 if quick else 8000)
        samples = {part: [share] for part, share in shares(take()).items()}
    return [Row(work="a small request", unit="% of CPU time", samples=samples, subject=HTTP)]


def shares(stacks: Stacks) -> dict[str, float]:
    """Each part's percentage of the samples, leaving out those of other threads."""
    seen: Counter[str] = Counter()
    for stack, count in stacks.items():
        if "/threading.py" not in stack:
            files = (frame.rpartition(":")[0] for frame in stack.splitlines())
            seen[next(filter(None, map(_part, files)), LOOP)] += count
    return {part: 100 * count / seen.total() for part, count in seen.most_common()}


@cache
def _part(file: str) -> str | None:
    places = {place_of(module): part for module, part in PARTS.items()}
    for place, part in places.items():
        if Path(file).is_relative_to(place):
            return part or str(Path(file).relative_to(place.parent))
    return None


@cache
def place_of(module: str) -> Path:
    """A module's file, or a package's folder."""
    found = find_spec(module)
    if not (found and found.origin):
        raise LookupError(f"{module} has moved or gone: correct PARTS in {__file__}")
    return Path(found.origin).parent if found.submodule_search_locations else Path(found.origin)
