"""A request's whole decision with no gateway: the lookups go straight to the forges' mocks."""

import json
from pathlib import Path
from typing import NamedTuple

from egress.calls.checks import decide_on_body
from egress.gateway.calls import MAX_LOOKUPS
from egress.judge import Judge
from egress.policy.body import Sent
from egress.policy.normalise import normalise, raw_request_for
from egress.policyfile.load import policy_from
from tests.support.forges import Github, Gitlab
from tests.support.routes import Received

GRAPHQL = "https://api.github.com/graphql"
JSON = {"Content-Type": "application/json"}
QUIET = {
    "GH_TELEMETRY": "false",
    "GH_NO_UPDATE_NOTIFIER": "1",
    "GLAB_CHECK_UPDATE": "false",
    "GLAB_SEND_TELEMETRY": "false",
}


def entry(repo="https://github.com/acme/shop", **keys):
    return {"repo": repo, "push": ["agent/*"], "credential": "TOKEN", "pull_requests": True, **keys}


def policy_of(*entries, **keys):
    return policy_from({"git": list(entries), **keys}, Path())


def mutation(name, selection="clientMutationId", **given):
    text = f"mutation($input: Input!) {{ {name}(input: $input) {{ {selection} }} }}"
    return {"query": text, "variables": {"input": given}}


def create(**given):
    usual = {"repositoryId": "R_shop", "headRefName": "agent/x", "baseRefName": "main"}
    return mutation("createPullRequest", **usual | given)


def of_repository(selection, name="shop"):
    return {"query": f'{{ repository(owner: "acme", name: "{name}") {{ {selection} }} }}'}


class Outcome(NamedTuple):
    route: object
    request: object
    verdict: object

    @property
    def decision(self):
        return (self.verdict and self.verdict.refusal) or self.route.decision

    @property
    def reason(self):
        return self.decision.reason


class Forges:
    """In acme/shop, pull request 3 is from agent/x on both."""

    def __init__(self):
        self.routes = {}
        self.lookups = []
        self.github, self.gitlab = Github(self), Gitlab(self)
        self.github.open("shop", headRefName="agent/x")
        self.github.open("vault", headRefName="agent/x")
        self.gitlab.requests[7, 3] = {"source_branch": "agent/x"}
        self.routes["/api/v1/repos/*"] = self.routes["/repos/*"]

    def ask(self, policy, method, url, body=None, headers=JSON):
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body or b""
        pairs = tuple((name.encode(), value.encode()) for name, value in headers.items())
        request, fault = normalise(raw_request_for(method, url, pairs, has_body=bool(data)))
        assert not fault
        judge = Judge(policy)
        route, verdict = judge.route(request), None
        for _ in range(MAX_LOOKUPS + 1 if route.decision.allowed else 0):
            verdict = decide_on_body(route.checks, Sent(request, data))
            if not verdict.lookup:
                break
            self._look_up(judge, verdict.lookup)
        return Outcome(route, request, verdict)

    def _look_up(self, judge, lookup):
        route = judge.route(lookup.request)
        assert route.decision.allowed
        self.lookups.append(route.credential)
        request = route.outgoing(lookup.request)
        headers = [(name.decode().lower(), value.decode()) for name, value in request.headers]
        assert "egress-lookup" not in dict(headers)
        serve = next(f for at, f in self.routes.items() if request.path.startswith(at.rstrip("*")))
        reply = serve(Received(None, "1.1", request.method, request.path, headers, lookup.body))
        if reply.status == 200:
            lookup.feed(reply.body.encode())
