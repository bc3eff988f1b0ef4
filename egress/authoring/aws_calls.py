"""For `explain` and `replay`: the calls to AWS that issue a credential."""

import re
from collections.abc import Collection

from egress.credentials.aws.issuing import MAX_FORM_BYTES, RULE, refusal_to_issue
from egress.policy.decision import Decision
from egress.policy.headers import header
from egress.policy.model import AwsSettings, Policy
from egress.policy.request import Request
from egress.policy.rules import covers


def refusal_by_aws(policy: Policy, request: Request, body: bytes) -> Decision | None:
    """As if the dummy had signed it. The service is its signature's, or one in its host's name."""
    signature = (header(request.headers, b"authorization") or b"").decode("latin-1")
    services = re.findall(r"/([\w-]+)/aws4_request", signature) or [
        *request.host.split("."),
        *re.findall(r"\b(s3|s3express)-", request.host),
    ]
    form = body[:MAX_FORM_BYTES] if request.path == "/" else b""
    refusals = (
        refusal_to_issue(binding, service, request, form)
        for binding in policy.credentials
        if isinstance(binding.kind, AwsSettings)
        if request.tls and any(covers(rule, request) for rule in binding.hosts)
        for service in services
    )
    return next(filter(None, refusals), None)


def refused_it(rule: str | None) -> bool:
    """From a record's `rule`."""
    return (rule or "").startswith(RULE)


def doubt(rule: str | None, used: Collection[str], old: Policy, new: Policy) -> str | None:
    """What a recorded request hangs on, if `may_issue` has changed in a way that could matter."""
    before, now = _may_issue(old), _may_issue(new)
    widened = refused_it(rule) and now - before
    signed = any(isinstance(b.kind, AwsSettings) and b.name in used for b in old.credentials)
    return "which call to AWS it was" if widened or (signed and before - now) else None


def _may_issue(policy: Policy) -> set[str]:
    kinds = (binding.kind for binding in policy.credentials)
    return {call for kind in kinds if isinstance(kind, AwsSettings) for call in kind.may_issue}
