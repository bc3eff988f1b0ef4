"""Sizes, durations, rates, counts and dollars, as people write them."""

import re
from datetime import UTC, date, datetime, time
from decimal import Decimal

from egress.policy.model import Rate

_DECIMAL_SIZES = {"TB": 10**12, "GB": 10**9, "MB": 10**6, "KB": 10**3}
_BINARY_SIZES = {"TiB": 2**40, "GiB": 2**30, "MiB": 2**20, "KiB": 2**10}
_SIZES = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    spelling: size
    for name, size in (_DECIMAL_SIZES | _BINARY_SIZES).items()
    for spelling in (name.lower(), name.lower().removesuffix("b"))
}
_DURATIONS = {
    name: seconds
    for names, seconds in (
        ("ms", Decimal("0.001")),
        ("s sec secs second seconds", Decimal(1)),
        ("m min mins minute minutes", Decimal(60)),
        ("h hr hrs hour hours", Decimal(3600)),
        ("d day days", Decimal(86400)),
        ("w week weeks", Decimal(7 * 86400)),
    )
    for name in names.split()
}
_NUMBER = r"[0-9]{1,18}(?:\.[0-9]{1,9})?"
_AMOUNT = re.compile(rf"({_NUMBER})\s*([a-z]*)")
_AMOUNTS = re.compile(rf"(?:{_NUMBER}\s*[a-z]+\s*)+")
# A comma only before three digits, so that 0,5 is not taken for 5.
_DIGITS = r"(?:[1-9][0-9]{0,2}(?:,[0-9]{3}){1,5}|[0-9][0-9_]{0,23})"
_FIGURE = rf"(?:{_DIGITS}(?:\.[0-9]{{1,18}})?|\.[0-9]{{1,18}})(?:e[-+]?[0-9]{{1,2}})?"
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_COUNT = re.compile(rf"({_FIGURE}) ?([kmb]?)")
_LARGEST_COUNT = 10**18
_DOLLARS = re.compile(rf"\$?({_FIGURE})")
_RATE = re.compile(r"([0-9]{1,9})\s*(?:/|per\s)\s*(.+)")


def parse_size(text: str) -> int:
    match = _AMOUNT.fullmatch(text.strip().lower())
    if not match or match[2] not in _SIZES:
        raise ValueError("a size is written like 500KB, 10MB or 1.5GiB")
    size = Decimal(match[1]) * _SIZES[match[2]]
    if _SIZES[match[2]] == 1 and "." in match[1]:
        raise ValueError("a size in bytes is a whole number, such as 1500")
    return int(size)


def parse_day(text: str) -> str:
    """A day, or a moment, which is in UTC unless it names a zone. Both come back as ISO 8601."""
    text = text.strip().upper()
    try:
        if not re.match(r"(19[7-9]\d|2\d{3})-\d\d-\d\d", text):
            raise ValueError
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("a day is written like 2026-06-01, or 2026-06-01T14:30Z") from None
    if len(text) == len("2026-06-01"):
        return text
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).isoformat()


def end_of(day: str) -> float:
    """The timestamp of what `parse_day` gave. A day lasts until midnight in UTC."""
    if "T" in day:
        return datetime.fromisoformat(day).timestamp()
    return datetime.combine(date.fromisoformat(day), time.max, UTC).timestamp()


def parse_duration(text: str) -> float:
    """A number alone is seconds."""
    text = text.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    amounts = _AMOUNT.findall(text)
    if not _AMOUNTS.fullmatch(text) or any(unit not in _DURATIONS for _, unit in amounts):
        raise ValueError("a duration is written like 30s, 10m, 1h30m or 7d")
    return float(sum(Decimal(number) * _DURATIONS[unit] for number, unit in amounts))


def parse_rate(text: str) -> Rate:
    error = ValueError("a rate is written like 60/min, 5/s or 100/10m")
    match = _RATE.fullmatch(text.strip().lower())
    if not match:
        raise error
    try:
        seconds = parse_duration(match[2] if match[2][0].isdigit() else f"1{match[2]}")
    except ValueError:
        raise error from None
    if not (int(match[1]) and seconds):
        raise ValueError("a rate is above zero; to allow nothing, use deny")
    return Rate(int(match[1]), seconds)


def format_size(size: int) -> str:
    """Rounded, for people."""
    for name, unit in _DECIMAL_SIZES.items():
        if size >= unit * 0.99995:
            return f"{size / unit:.1f}".removesuffix(".0") + f" {name}"
    return f"{size} B"


def parse_count(text: str) -> int:
    match = _COUNT.fullmatch(text.strip().lower())
    count = Decimal(re.sub("[_,]", "", match[1])) * _MULTIPLES[match[2]] if match else None
    if count is None or count > _LARGEST_COUNT or count % 1:
        raise ValueError("it is a whole number, such as 5000000, 5_000_000 or 5M")
    return int(count)


def parse_dollars(text: str) -> float:
    match = _DOLLARS.fullmatch(text.strip())
    if not match:
        raise ValueError("it is a number of US dollars, such as 20 or 0.5")
    return round(float(re.sub("[_,]", "", match[1])), 9)


def format_count(count: int) -> str:
    """Rounded from a million on, for where there is little room."""
    for name, unit in (("B", 10**9), ("M", 10**6)):
        if count >= unit:
            return f"{count // (unit // 100) / 100:g}{name}"
    return f"{count:,}"


def format_cost(amount: float) -> str:
    """In cents, or finer where that would hide a small amount."""
    if amount >= 1 or amount == round(amount, 2):
        return f"${amount:,.2f}"
    return f"${amount:.{4 if amount >= 0.001 else 9}f}".rstrip("0")


def exact_size(size: int, gap: str = "") -> str:
    """What `parse_size` reads back as the same number."""
    for name, unit in sorted((_DECIMAL_SIZES | _BINARY_SIZES).items(), key=lambda pair: -pair[1]):
        if size and size % unit == 0:
            return f"{size // unit}{gap}{name}"
    return f"{size}{gap}B"


def format_duration(seconds: float) -> str:
    """To the millisecond, in a form that `parse_duration` reads."""
    left, text = round(seconds * 1000), ""
    for name in ("d", "h", "m", "s", "ms"):
        count, left = divmod(left, int(_DURATIONS[name] * 1000))
        text += f"{count}{name}" if count else ""
    return text or "0s"


def format_rate(rate: Rate) -> str:
    period = format_duration(rate.seconds)
    return f"{rate.requests}/" + {"1s": "s", "1m": "min", "1h": "h", "1d": "d"}.get(period, period)
