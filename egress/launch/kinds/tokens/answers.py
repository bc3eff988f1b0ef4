"""Reads what a token server answers. It may echo a secret, so its words are shown only masked."""

import json
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from egress.credentials.secret import Secret
from egress.credentials.spellings import spellings
from egress.errors import EgressError
from egress.records import MASK

MAX_TOKEN_BYTES = 16 * 1024
MAX_LIFETIME_SECONDS = 366 * 86400
MAX_SHOWN_CHARACTERS = 300
MAX_RETRY_AFTER_SECONDS = 300
SHARED_CHARACTERS = 8
"""A word of the server's that shares so many in a row with a secret is masked."""
SKEW_SECONDS = 5
"""Past this, the server's clock counts instead of ours. `Date` is too coarse for less."""

# RFC 6749 section 5.2 and RFC 8707. A secret such as `my_client_secret` must not mask these.
_STANDARD_CODES = (
    *("invalid_request", "invalid_client", "invalid_grant", "invalid_scope", "invalid_target"),
    *("unauthorized_client", "unsupported_grant_type", "access_denied"),
)


class TokenError(EgressError):
    """No token came. Its text is a clause about the server, and is safe to show."""

    def __init__(self, cause: str, *, may_pass: bool = False, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.may_pass = may_pass
        """It is an outage, and not a refusal."""
        self.retry_after = retry_after


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """By names in lower case."""
    body: bytes

    def __repr__(self) -> str:
        return f"Answer({self.status})"

    def json(self) -> Any:
        """None if it is not JSON."""
        with suppress(ValueError, RecursionError):
            return json.loads(self.body)
        return None

    def field(self, name: str) -> Any:
        content = self.json()
        return content.get(name) if isinstance(content, dict) else None

    @property
    def is_success(self) -> bool:
        """GitHub and Slack refuse with a 200."""
        return self.status // 100 == 2 and not self.field("error")

    def token(self, name: str) -> Secret | None:
        """None unless the field holds what can go in a header."""
        value = self.field(name)
        if (
            isinstance(value, str)
            and len(value) <= MAX_TOKEN_BYTES
            and re.fullmatch("[!-~]+", value)
        ):
            return Secret(value.encode())
        return None

    def seconds_until(self, name: str) -> float | None:
        """For a field that holds a time in RFC 3339."""
        with suppress(ValueError, TypeError, OverflowError):
            return as_lifetime(datetime.fromisoformat(self.field(name)).timestamp() - self.now())
        return None

    def now(self) -> float:
        ours = time.time()
        with suppress(ValueError, OverflowError):
            theirs = parsedate_to_datetime(self.headers.get("date", "")).timestamp()
            return theirs if abs(theirs - ours) > SKEW_SECONDS else ours
        return ours

    def refusal(self, sent: Iterable[Secret], advice: str = "") -> TokenError:
        """`sent` are the secrets that the server could echo."""
        cause = f"it answered {self.status}"
        if self.status // 100 == 3:
            return TokenError(f"{cause}, and a redirect is not followed. Give the final URL")
        code, secrets = self.field("error"), [each.reveal() for each in sent]
        if code and isinstance(code, str):
            cause += f" {code if code in _STANDARD_CODES else _shown(code, secrets)}"
        words = self.field("error_description") or self.field("message")
        if words and isinstance(words, str):
            cause += f" ({_shown(words, secrets)})"
        wait = min(as_lifetime(self.headers.get("retry-after")) or 0, MAX_RETRY_AFTER_SECONDS)
        may_pass = self.status >= 500 or self.status in (408, 429)
        cause += f". {advice}" if advice else ""
        return TokenError(cause, may_pass=may_pass, retry_after=wait)


def as_lifetime(value: object) -> float | None:
    """Seconds, which some servers give as text. They give 0 or -1 for "no end"."""
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            return min(seconds, MAX_LIFETIME_SECONDS) if (seconds := float(value)) > 0 else None
    return None


def _shown(text: str, secrets: list[bytes]) -> str:
    # Masked before it is cut, as half of a secret might not be recognised.
    data = text.encode(errors="replace")
    forms = {each.secret for secret in secrets for each in spellings(secret, secret)} | {*secrets}
    for form in sorted(filter(None, forms), key=len, reverse=True):
        data = data.replace(form, b"\0")
    pieces = {piece for secret in secrets for piece in _pieces(secret)}
    words = re.findall(rb"[\0!-~]+", data[: 10 * MAX_SHOWN_CHARACTERS])
    masked = (word if pieces.isdisjoint(_pieces(word)) else b"\0" for word in words)
    return b" ".join(masked).decode().replace("\0", MASK)[:MAX_SHOWN_CHARACTERS]


def _pieces(data: bytes) -> Iterable[bytes]:
    return (data[at : at + SHARED_CHARACTERS] for at in range(len(data) - SHARED_CHARACTERS + 1))
