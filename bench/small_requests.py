"""Many small requests, and the delay of a single one."""

from functools import partial
from statistics import median

from bench.rows import Row
from bench.stage.clients import CONNECTIONS, curl, interleaved, small_requests
from bench.stage.servers import DIRECT, EGRESS, EVERYONE, MITMDUMP, Stage, stage


def measure(quick: bool) -> list[Row]:
    repeats, seconds = (2, 0.5) if quick else (5, 1.5)
    with stage(*EVERYONE) as made:
        # Runs are sized by time, so that the handshakes weigh the same on everyone.
        warm = {
            name: small_requests(made, way, int(seconds * 600)) for name, way in made.ways.items()
        }
        rates = interleaved(
            EVERYONE,
            repeats,
            lambda name: small_requests(made, made.ways[name], int(warm[name] * seconds)),
        )
        kept = _added_delay(made, repeats, 200)
        new = _added_delay(made, repeats, 30, "-H", "Connection: close")
    row = partial(Row, subject=EGRESS, baseline=MITMDUMP)
    work = f"small requests, {CONNECTIONS} connections"
    return [
        row(work=work, unit="requests/s", samples=rates, at_least=1.3),
        row(work="added delay, open connection", unit="ms", samples=kept, at_most=1.1),
        row(work="added delay, new connection", unit="ms", samples=new, at_most=1.1),
    ]


def _added_delay(made: Stage, repeats: int, count: int, *options: str) -> dict[str, list[float]]:
    def delay(name: str) -> float:
        done = curl(made.ways[name], made.url(f"/small?page=[1-{count}]"), *options)
        return median(transfer.seconds for transfer in done) * 1000

    samples = interleaved(EVERYONE, repeats, delay)
    direct = median(samples.pop(DIRECT))
    return {name: [value - direct for value in values] for name, values in samples.items()}
