"""One measurement: a piece of work, who did it how well, and the target."""

from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True, kw_only=True)
class Row:
    """The target bounds `subject` as a multiple of `baseline`, or in `unit` if there is none."""

    work: str
    unit: str
    samples: dict[str, list[float]]
    subject: str
    baseline: str | None = None
    at_least: float | None = None
    at_most: float | None = None
    on_page: bool = True
    """False for a row that only guards a target, and would not help a user to choose."""

    def median(self, who: str) -> float:
        return median(self.samples[who])

    @property
    def result(self) -> float:
        if self.baseline is None:
            return self.median(self.subject)
        base = self.median(self.baseline)
        return self.median(self.subject) / base if base > 0 else float("inf")

    @property
    def met(self) -> bool | None:
        """None if it has no target."""
        if self.at_least is not None:
            return self.result >= self.at_least
        return None if self.at_most is None else self.result <= self.at_most

    def spread(self, who: str, unit: str = "") -> str:
        """The median, then the lowest and the highest sample if they differ."""
        low, high = (figure(pick(self.samples[who])) for pick in (min, max))
        return (
            figure(self.median(who)) + unit + (f" ({low}\N{EN DASH}{high})" if low != high else "")
        )

    def summary(self) -> str:
        """Two lines for the terminal: the result beside its target, and the figures."""
        figures = ", ".join(f"{who} {self.spread(who)}" for who in self.samples)
        verdict, goal = {True: "met", False: "MISSED", None: "-"}[self.met], ""
        if self.met is not None:
            scale = f"\N{MULTIPLICATION SIGN} {self.baseline}" if self.baseline else self.unit
            side = "most" if self.at_least is None else "least"
            bound = self.at_least or self.at_most
            goal = f": {figure(self.result)} {scale}, target at {side} {bound:g}"
        return f"  {verdict:6} {self.work}{goal}\n         {figures} ({self.unit})"


def figure(value: float) -> str:
    """About three significant digits, and never an exponent."""
    size = abs(value)
    return f"{value:,.{0 if size >= 100 else 1 if size >= 10 else 2 if size >= 0.1 else 3}f}"
