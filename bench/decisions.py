"""Normalising and deciding a request, with 50 rules and with 50,000.

A tenth of the rules deny, and a fifth of the requests match none.
"""

from collections.abc import Callable
from pathlib import Path
from time import process_time

from bench.rows import Row
from egress.judge import Judge
from egress.policy.normalise import normalise
from egress.policy.request import RawRequest
from egress.policyfile.load import policy_from

SIZES = {"50,000 rules": 50_000, "50 rules": 50}
REQUESTS = 500

# The nth rule, and the host and the path of a request that it covers.
Layout = Callable[[int], tuple[str, str, str]]
LAYOUTS: dict[str, Layout] = {
    "a decision with 50,000 rules": lambda n: (
        f"{'*' if n % 2 else 'api'}.h{n}.test",
        f"api.h{n}.test",
        "/v1/items/7",
    ),
    "a decision with 50,000 rules on one host": lambda n: (
        f"api.test/v1/repos/r{n}",
        "api.test",
        f"/v1/repos/r{n}/issues",
    ),
}


def measure(quick: bool) -> list[Row]:
    return [_row(work, layout, repeats=5 if quick else 21) for work, layout in LAYOUTS.items()]


def _row(work: str, layout: Layout, repeats: int) -> Row:
    cases = {name: _case(layout, size) for name, size in SIZES.items()}
    samples: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(repeats):
        for name, (judge, requests) in cases.items():
            start = process_time()
            allowed = sum(judge.route(normalise(raw)[0]).decision.allowed for raw in requests)
            samples[name].append((process_time() - start) / len(requests) * 1e6)
            assert 0 < allowed < len(requests)
    return Row(
        work=work,
        unit="\N{MICRO SIGN}s",
        samples=samples,
        subject="50,000 rules",
        baseline="50 rules",
        at_most=2.0,
        on_page="one host" not in work,
    )


def _case(layout: Layout, size: int) -> tuple[Judge, list[RawRequest]]:
    rules = [layout(n)[0] for n in range(size)]
    policy = policy_from({"allow": rules[size // 10 :], "deny": rules[: size // 10]}, Path())
    spread = (n * size * 5 // 4 // REQUESTS for n in range(REQUESTS))
    return Judge(policy), [_request(*layout(n)[1:]) for n in spread]


def _request(host: str, path: str) -> RawRequest:
    name = host.encode()
    return RawRequest(
        method=b"GET",
        target=path.encode() + b"?page=2",
        headers=((b"Host", name), (b"User-Agent", b"curl/8"), (b"Accept", b"*/*")),
        tls=True,
        has_body=False,
        tunnel=name + b":443",
        sni=name,
    )
