"""What a scan found, in a form that is safe to record."""

from typing import Literal

from egress.records import Finding as Finding

Kind = Literal["dummy", "credential", "protected", "pattern", "foreign"]
Outcome = Literal["blocked", "redacted", "sent", "ignored"]
