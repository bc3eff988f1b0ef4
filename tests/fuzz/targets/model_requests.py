"""A request to a model is passed, rewritten or refused, and a rewritten one passes as it is."""

import json

from egress.calls.models.rules import entries_for
from egress.policy.model import HostedTool, Models
from tests.calls.models import asking

WORDS = [
    *(b"null", b"[]", b"{}", b"1e999", b"true", b"\\ud800", b"\\u0000", b"@", b"\\\\", b"*."),
    *(b'"type":', b'"tools":', b'"content":', b'"allowed_domains":["a.far.test"],'),
    *(b'"blocked_domains":["far.test"],', b"https://", b"gs://", b"data:"),
]
NAMES = ("web_search", "web_fetch", "shell", "environment")
RULES = asking.policy(
    "far.test", hosted_tools=[{"name": n, "domains": ["far.test"]} for n in NAMES]
)
LISTED = Models(hosted_tools=tuple(map(HostedTool, NAMES)))
URLS = (asking.MESSAGES, asking.RESPONSES, asking.INTERACTIONS)


def seeds():
    tables = (asking.FETCHED, asking.POSTED, asking.HOSTED, asking.ORDINARY)
    return [json.dumps(case[-1]).encode() for table in tables for case in table.values()]


def check(data):
    for url in URLS:
        first = asking.verdict(RULES, url, data)
        json.dumps([call.url for call in first.calls], ensure_ascii=False).encode()
        if first.refusal:
            first.refusal.told().encode()
            continue
        assert all(entries_for(call.tool, LISTED) for call in first.calls if call.tool)
        if first.body:
            second = asking.verdict(RULES, url, first.body)
            assert (second.refusal, second.body) == (None, None)
