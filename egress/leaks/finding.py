"""What a scan found, in a form that is safe to record."""

from typing import Literal

from msgspec import Struct

Kind = Literal["dummy", "credential", "protected", "pattern", "foreign"]
Outcome = Literal["blocked", "redacted", "sent", "ignored"]


class Finding(Struct, frozen=True):
    kind: Kind
    name: str
    """The credential, protected value or token format. Never the text that matched."""
    where: str
    encoding: str
    outcome: Outcome
    fingerprint: str | None = None
    """Of a pattern: the entry of `leaks.ignore` that waives this one token."""
    commit: str | None = None
    file: str | None = None
    """With `commit`, where it is in a push."""
