"""No body crashes the check on pull requests, and what it passes does no harm at the mocks."""

import json
from contextlib import suppress
from functools import cache

from tests.calls.pull_requests.asking import (
    GRAPHQL,
    Forges,
    create,
    entry,
    mutation,
    of_repository,
    policy_of,
)
from tests.support.routes import Received

WORDS = [
    *(b"main", b"agent/", b"vault", b"bob:", b"_1", b"_2", b"mergePullRequest", b"parent", b"..."),
    *(b"\\n/merge", b"\\r", b"%0A/merge", b"&source_branch=main", b"null", b"[]", b"{}", b"$input"),
]
_GITLAB = "https://gitlab.com/api/v4/projects/7/merge_requests"
_FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def seeds():
    bodies = [
        create(),
        mutation("updatePullRequest", pullRequestId="PR_shop_3", title="T"),
        of_repository("... on R { parent { id } pullRequests { nodes { author { login } } } }"),
        {"source_branch": "agent/x", "description": "a\nb", "target_project_id": 7},
    ]
    return [*(json.dumps(each).encode() for each in bodies), b"source_branch=agent/x&description=a"]


@cache
def _policy():
    return policy_of(entry(), entry("https://gitlab.com/acme/shop"))


def check(data):
    forges = Forges()
    if forges.ask(_policy(), "POST", GRAPHQL, data).decision.allowed:
        others = {key: dict(pull) for key, pull in forges.github.pulls.items()}
        del others["PR_shop_3"]
        with suppress(TypeError, AttributeError):  # A real forge would answer with an error.
            forges.routes["/graphql"](Received(None, "1.1", "POST", "/graphql", [], data))
        assert "mergePullRequest" not in forges.github.changes
        for key, pull in forges.github.pulls.items():
            own = key.startswith("PR_shop") and pull["headRefName"].startswith(("agent/", "acme:"))
            assert pull == others[key] if key in others else own
    outcome = forges.ask(_policy(), "POST", _GITLAB, data, _FORM)
    if outcome.decision.allowed:
        sent = json.loads(outcome.verdict.body or data)
        assert sent["source_branch"].lower().removeprefix("acme:").startswith("agent/")
        assert "/merge" not in str(sent.get("description")).replace("\r", "").split("\n")
