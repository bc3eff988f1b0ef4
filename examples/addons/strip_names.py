"""Replaces customers' names in every request's body before it leaves."""

import re

from mitmproxy import http

NAMES = re.compile(r"Ada Lovelace|Alan Turing")


def request(flow: http.HTTPFlow) -> None:
    if flow.request.stream:
        # Too large or too slow to hold, so it cannot be checked here.
        flow.response = http.Response.make(413, "Send this body whole, and under 8 MiB.\n")
    elif NAMES.search(text := flow.request.get_text(strict=False) or ""):
        flow.request.text = NAMES.sub("[customer]", text)
