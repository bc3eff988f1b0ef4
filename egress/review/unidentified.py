"""Tells the traffic that could have been a package or a push without the log saying so."""

import re

from egress.review.entries import Entry

# How a record's `rule` begins for an entry of `registries` or `git`.
_SECTIONS = ("registries.", "{repo:")
_PACKAGE_FILE = re.compile(
    r"(?:\.(?:whl|egg|tgz|tar(?:\.\w+)?|zip|u?deb|rpm|apk|crate|gem|jar|nupkg|conda)|/download)$"
)


def may_hide_package(entry: Entry) -> bool:
    """A package's URL can look like any other, so only a page or an API's answer is ruled out."""
    record, response = entry.record, entry.response
    if not _is_under_plain_rule(entry) or record.method not in ("GET", None):
        return False
    if response is None:
        return True
    if response.document and not _PACKAGE_FILE.search(record.path or ""):
        return False
    return response.bytes_down > 0 if response.status is None else response.status // 100 == 2


def may_hide_push(entry: Entry) -> bool:
    record = entry.record
    is_push = record.method == "POST" and (record.path or "").endswith("/git-receive-pack")
    return (is_push or record.event == "connection") and _is_under_plain_rule(entry)


def _is_under_plain_rule(entry: Entry) -> bool:
    record = entry.record
    let_out = record.decision == "allow" and not record.unused
    return let_out and record.by != "gateway" and not (record.rule or "").startswith(_SECTIONS)
