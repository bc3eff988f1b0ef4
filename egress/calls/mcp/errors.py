"""A refusal as JSON-RPC, so that the agent reads it and the session goes on."""

import json
from typing import Any

from egress.calls.mcp.messages import Expected
from egress.policy.decision import Decision

REFUSED = -32090
"""Among JSON-RPC's codes for a server's own errors, and apart from those that MCP has taken."""


def errors_for(expected: list[Expected], decision: Decision, *, batch: bool) -> list[bytes]:
    """One line of JSON for each answer that the client waits for."""
    text = decision.told("batch" if batch else "call")
    if decision.retry_after:
        text += f" Try again in {decision.retry_after} s."
    return [json.dumps(_answer(each, text, str(decision.reason))).encode() for each in expected]


def _answer(expected: Expected, text: str, reason: str) -> dict[str, Any]:
    answer: dict[str, Any] = {"jsonrpc": "2.0", "id": expected.id}
    if not expected.tool_result:
        return answer | {"error": {"code": REFUSED, "message": text, "data": {"reason": reason}}}
    # A client shows the model a tool's failed result, and may keep a protocol's error from it.
    # The revision of 2026-07-28 requires `resultType`, and the earlier ones allow any further key.
    content = [{"type": "text", "text": text}]
    return answer | {"result": {"content": content, "isError": True, "resultType": "complete"}}
