"""A decision on a past attempt, which for `replay` may also be that the log cannot tell."""

from typing import Literal, NamedTuple

from egress.review.entries import Entry


class Ruling(NamedTuple):
    decision: Literal["allow", "deny", "unknown"]
    why: str = ""


def past(entry: Entry) -> Ruling:
    return Ruling("deny", entry.reason or "") if entry.refused else Ruling("allow")


def unknown(what: str) -> Ruling:
    return Ruling("unknown", f"hangs on {what}")
