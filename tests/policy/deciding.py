"""Asks a policy's rules about a request, as the gateway does."""

from pathlib import Path

from egress.judge import Judge
from egress.policy.normalise import normalise, raw_request_for
from egress.policyfile.load import policy_from


def judge(**policy):
    return Judge(policy_from(policy, Path()))


def decide(judge, line, headers=None, body=False):
    """`line` is `[METHOD] URL`, and the URL's https:// may be left out."""
    method, url = ("GET", *line.split(" "))[-2:]
    pairs = tuple((name.encode(), value.encode()) for name, value in (headers or {}).items())
    url = url if "://" in url else f"https://{url}"
    request, refusal = normalise(raw_request_for(method, url, pairs, has_body=body))
    return refusal or judge.route(request).decision
