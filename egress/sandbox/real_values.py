"""Puts a credential's dummy where its real value was written into a command or a variable.

A shell or Compose does that unasked, with the `$TOKEN` in `sh -c "curl -u $TOKEN …"`.
"""

import os
import re
from collections.abc import Callable, Mapping

from egress.credentials.dummies import make_dummy
from egress.credentials.secret import Secret
from egress.credentials.strength import is_plain_word

SHORTEST_WITHIN = 8
"""A shorter credential could be part of any text by chance, so it counts only as a whole value."""

_NAME_OF_A_SECRET = re.compile(r"(?i)pass|pw|secret|token|key")


def is_distinctive(value: bytes) -> bool:
    """Whether a text that holds this value does so by more than chance."""
    return len(value) >= SHORTEST_WITHIN and not is_plain_word(value)


def with_dummies(
    text: str,
    secrets: Mapping[str, Secret],
    dummies: Mapping[str, str],
    *,
    variable: str = "",
    spell: Callable[[str], str] = str,
) -> str:
    """`variable` names the one whose value `text` is. `spell` escapes a value as `text` does."""
    # Longest first, since one credential may be a part of another.
    for name, secret in sorted(secrets.items(), key=lambda each: -len(each[1].reveal())):
        value, dummy = secret.reveal(), spell(dummies.get(name) or make_dummy(secret))
        for real in dict.fromkeys((spell(os.fsdecode(value)), os.fsdecode(value))):
            if is_distinctive(value):
                text = text.replace(real, dummy)
            # A word such as `postgres` is also a program, a user and a host.
            elif text == real and (not is_plain_word(value) or _NAME_OF_A_SECRET.search(variable)):
                text = dummy
            elif "://" in text:
                text = text.replace(f":{real}@", f":{dummy}@")
    return text
