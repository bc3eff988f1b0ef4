"""An access token, and when to renew it."""

import time

from msgspec import Struct

from egress.credentials.secret import Secret
from egress.launch.kinds.provider import RENEW_AT

UNSTATED_LIFETIME_SECONDS = 300
"""How long a token is used whose end the server does not tell, unless `ttl` does."""
AHEAD_SECONDS = 30
"""A short-lived token is renewed this long before its end, or halfway: retries take time."""
SOONEST_SECONDS = 0.2


class Token(Struct, frozen=True):
    """Its times are Unix times, so that another run can take it over."""

    value: Secret
    renew_at: float
    expires: float | None
    """None: the server did not say."""


def issued(value: Secret, lifetime: float | None, ttl: float | None, took: float) -> Token:
    """`took` is how long the server needed, which it may need the next time too."""
    now = time.time()
    used_for = min(filter(None, (lifetime, ttl)), default=UNSTATED_LIFETIME_SECONDS)
    ahead = max(used_for * (1 - RENEW_AT), min(used_for / 2, AHEAD_SECONDS))
    pause = max(used_for - ahead - took, used_for / 4, SOONEST_SECONDS)
    return Token(value, now + pause, now + lifetime if lifetime else None)
