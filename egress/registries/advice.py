"""A better fix for the refusal of a package client, when the policy has no registry for it."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from egress.policy.decision import Decision, Reason
from egress.policy.headers import header
from egress.policy.inline_yaml import flow
from egress.policy.request import Request
from egress.registries import ECOSYSTEMS, ecosystem_of

_PLAIN_PATH = re.compile(r"(?:/[\w+~-][\w+~.-]*)*/", re.ASCII)


def with_registry_advice(refusal: Decision, request: Request, listed: Collection[str]) -> Decision:
    """An `allow` line would also let uploads through. `listed` are the policy's ecosystems."""
    offers_host = refusal.reason == Reason.HOST_NOT_ALLOWED and "allow:" in (refusal.fix or "")
    agent = header(request.headers, b"user-agent")
    if not (offers_host and agent and request.method == "GET" and not request.has_body):
        return refusal
    for ecosystem in map(ecosystem_of, ECOSYSTEMS):
        if ecosystem.name in listed or not agent.startswith(ecosystem.user_agents):
            continue
        found = re.fullmatch(ecosystem.registry_path, request.path)
        if found and _PLAIN_PATH.fullmatch(found[1]):
            url = request.url.removesuffix(request.target) + found[1]
            message = (
                f"{refusal.message} A registries entry allows downloads only. With no url, it "
                "uses the index that the host's own client uses."
            )
            fix = f"registries: {flow({ecosystem.name: {'url': url}})}"
            return replace(refusal, message=message, fix=fix)
    return refusal
