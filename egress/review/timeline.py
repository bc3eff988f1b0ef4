"""When things happened, in bounded memory whether the runs took a second or a year."""

from collections import Counter
from contextlib import suppress
from datetime import datetime, timedelta

from msgspec import Struct

LANES = {"leak": "Leaks seen", "refused": "Refused", "allowed": "Allowed"}
BARS = 100

# How much of an RFC 3339 time is kept: down to 10 ms, a second, 10 s, a minute ... a year.
_PRECISIONS = (22, 19, 18, 16, 15, 13, 10, 7, 4)
_EARLIEST = "0001-01-01T00:00:00.00"
_MOST_MOMENTS = 30_000


class Bar(Struct, frozen=True):
    position: int
    count: int
    start: datetime


class Chart(Struct, frozen=True):
    start: datetime
    end: datetime
    lanes: dict[str, list[Bar]]

    def ticks(self) -> list[str]:
        return [self.label(self.start + (self.end - self.start) * n / 4) for n in range(5)]

    def label(self, moment: datetime) -> str:
        span = self.end - self.start
        if span < timedelta(seconds=20):
            return f"{moment:%H:%M:%S.%f}"[:-4]
        return f"{moment:%H:%M:%S}" if span < timedelta(days=1) else f"{moment:%Y-%m-%d %H:%M}"


class Timeline:
    def __init__(self) -> None:
        self._precision = _PRECISIONS[0]
        self._counts: dict[tuple[str, str], int] = {}

    def add(self, lane: str, time: str, count: int) -> None:
        """A lane that is not in LANES only widens the chart."""
        key = (lane, time[: self._precision])
        if key in self._counts:
            self._counts[key] += count
        elif len(self._counts) < _MOST_MOMENTS:
            self._counts[key] = count
        elif self._precision != _PRECISIONS[-1]:
            self._precision = _PRECISIONS[_PRECISIONS.index(self._precision) + 1]
            finer, self._counts = self._counts, {}
            for (old_lane, old_time), old_count in (*finer.items(), ((lane, time), count)):
                self.add(old_lane, old_time, old_count)

    def chart(self) -> Chart | None:
        moments = []
        for (lane, time), count in self._counts.items():
            with suppress(ValueError):
                padded = time.removesuffix("Z") + _EARLIEST[len(time) :]
                if time:
                    moments.append(
                        (datetime.fromisoformat(padded).replace(tzinfo=None), lane, count)
                    )
        if not any(lane in LANES for _, lane, _ in moments):
            return None
        start, end = min(moments)[0], max(moments)[0]
        span = max(end - start, timedelta(seconds=0.1))
        bars: dict[str, Counter[int]] = {lane: Counter() for lane in LANES}
        for moment, lane, count in moments:
            if lane in bars:
                bars[lane][min(BARS - 1, int((moment - start) / span * BARS))] += count
        lanes = {
            lane: [
                Bar(n, count, start + span * n / BARS) for n, count in counts.items() if count > 0
            ]
            for lane, counts in bars.items()
        }
        return Chart(start, max(end, start + span), lanes)
