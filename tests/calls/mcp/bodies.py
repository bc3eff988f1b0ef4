"""JSON-RPC as a client writes it, and a verdict on it with no gateway."""

import json
from pathlib import Path

from msgspec import structs

from egress.calls.checks import decide_on_body
from egress.judge import Judge
from egress.policy.body import Sent
from egress.policy.normalise import request_for
from egress.policyfile.load import policy_from

JSON = {"content-type": "application/json"}


def rpc(method, params=None, id=1):
    message = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
    return {key: value for key, value in message.items() if value is not None}


def call(tool, id=1, **arguments):
    return rpc("tools/call", {"name": tool, "arguments": arguments}, id)


def listing(*names, id=1, **more):
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
    return {"jsonrpc": "2.0", "id": id, "result": {"tools": tools, **more}}


def policy_of(*conditions):
    return policy_from({"allow": [{"host": "mcp.test", "mcp": c} for c in conditions]}, Path())


def sent(body, headers=JSON, method="POST", path="/mcp"):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    pairs = tuple((key.encode(), value.encode()) for key, value in headers.items())
    request = request_for(method, f"https://mcp.test{path}")
    return Sent(structs.replace(request, headers=pairs, has_body=bool(data)), data)


def checks_of(policy, what):
    return Judge(policy).route(what.request).checks


def verdict(policy, body, headers=JSON):
    what = sent(body, headers)
    return decide_on_body(checks_of(policy, what), what)
