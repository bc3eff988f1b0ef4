"""A checksum database: where it is, and the requests that go to it."""

import re
from typing import NamedTuple, Self

from egress.policy.normalise import request_for
from egress.registries.go.names import MODULE, REVISION

PUBLIC = "sum.golang.org"
LOOKUP = re.compile(rf"lookup/({MODULE})@({REVISION})")
OF_THE_LOG = re.compile(
    r"supported|latest|tile/\d{1,2}/(?:\d{1,2}|data)/(?:x\d{3}/){0,6}\d{3}(?:\.p/\d{1,4})?",
    re.ASCII,
)
"""These name no module."""

_SETTING = re.compile(r"([\w.:/-]+)(?:\+[0-9a-f]{8}\+[\w+/=]+)?(?:\s+(https?://[^\s@?#]+))?", re.A)


class Database(NamedTuple):
    name: str
    url: str

    @classmethod
    def named(cls, setting: str | None) -> Self | None:
        """By GOSUMDB's `NAME[+KEY] [URL]`. None if it is off. Raises ValueError."""
        if setting == "off":
            return None
        match = _SETTING.fullmatch((setting or PUBLIC).strip())
        if not match or not ("." in match[1] or match[2]):
            raise ValueError("a checksum database is written as in GOSUMDB: NAME+KEY URL, or off")
        url = request_for("GET", (match[2] or f"https://{match[1]}").rstrip("/") + "/").url
        return cls(PUBLIC if match[1] == "sum.golang.google.cn" else match[1], url)
