import pytest
import yaml

from egress.records import Call
from tests.calls.pull_requests.asking import (
    GRAPHQL,
    create,
    entry,
    mutation,
    of_repository,
    policy_of,
)

POLICY = policy_of(entry())
NOT_ALLOWED, REF = "operation-not-allowed", "ref-not-allowed"
UPDATES = ("updatePullRequest", "markPullRequestReadyForReview", "closePullRequest")
_CREATE = 'createPullRequest(input: {repositoryId: "R_shop", headRefName: %s}) { __typename }'


def inline(head, before="mutation", **variables):
    return {"query": f"{before} {{ {_CREATE % head} }}", "variables": variables}


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (create(), None),
        (create(headRepositoryId="R_shop"), None),
        (create(headRefName="main"), REF),
        (create(headRefName="bob:agent/x"), NOT_ALLOWED),
        (create(headRepositoryId="R_fork"), NOT_ALLOWED),
        (create(repositoryId="R_vault"), NOT_ALLOWED),
        (create(repositoryId="R_unknown"), NOT_ALLOWED),
        (create(repositoryId="PR_shop_3"), NOT_ALLOWED),
        (create(head_ref_name="main"), NOT_ALLOWED),
        (inline('"agent/x"'), None),
        (inline('"main", headRefName: "agent/x"'), "uninspectable"),
        (inline("$h", 'mutation($h: String = "agent/x")'), None),
        (inline("$h", 'mutation($h: String = "agent/x")', h="main"), REF),
        (inline("$h", 'mutation($h: String = "agent/x")', h=None), "uninspectable"),
        (inline("$h", 'mutation($h: String = "agent/x", $h: String = "main")'), "uninspectable"),
        (inline('"agent/x"', "subscription"), NOT_ALLOWED),
        ({"query": "mutation { ...A } fragment A on Mutation { ...A }"}, "uninspectable"),
    ],
)
def test_one_is_opened_only_from_a_push_branch_of_that_repository(forges, body, reason):
    outcome = forges.ask(POLICY, "POST", GRAPHQL, body)
    assert outcome.reason == reason
    assert "vault" not in outcome.decision.told()


@pytest.mark.parametrize("name", UPDATES)
@pytest.mark.parametrize(
    ("pull", "reason"),
    [("shop_3", None), ("shop_1", REF), ("shop_2", REF), ("vault_3", NOT_ALLOWED)],
)
def test_only_its_own_is_updated(forges, name, pull, reason):
    outcome = forges.ask(POLICY, "POST", GRAPHQL, mutation(name, pullRequestId=f"PR_{pull}"))
    assert outcome.reason == reason
    assert outcome.verdict.calls == (Call("pull_requests", operation="update"),)


_MERGE = 'mergePullRequest(input: {pullRequestId: "PR_shop_3"}) { __typename }'
_OWN = _CREATE % '"agent/x"'


@pytest.mark.parametrize(
    "body",
    [
        *(
            mutation(name, pullRequestId="PR_shop_3")
            for name in ("mergePullRequest", "enablePullRequestAutoMerge", "addPullRequestReview")
        ),
        mutation("updatePullRequest", pullRequestId="PR_shop_3", labelIds=["LA_bug"]),
        {"query": f"mutation {{ createPullRequest: {_MERGE} }}"},
        {"query": f"mutation {{ {_OWN} ...M }} fragment M on Mutation {{ {_MERGE} }}"},
        {"query": f"mutation A {{ {_OWN} }} mutation B {{ {_MERGE} }}", "operationName": "B"},
        create() | {"extensions": {}},
        of_repository("id", "vault"),
        of_repository("id", "x/../shop"),
        of_repository('owner { repository(name: "vault") { id } }'),
        of_repository("owner { login: repositories { totalCount } }"),
        of_repository("parent { pullRequests { nodes { body } } }"),
        of_repository("pullRequest(number: 2) { headRepository { object { id } } }"),
        of_repository("... on Repository { tempCloneToken }"),
        of_repository("name { id }"),
        {"query": of_repository("parent { ...F }")["query"] + "fragment F on R { labels { id } }"},
        {"query": '{ node(id: "PR_vault_3") { ... on PullRequest { body } } }'},
        {"query": '{ node(id: "R_vault") { id } }'},
        {"query": '{ search(query: "a", type: REPOSITORY) { repositoryCount } }'},
        {"query": "{ viewer { login } }"},
        mutation(
            "updatePullRequest", "actor { repositories { totalCount } }", pullRequestId="PR_shop_3"
        ),
    ],
)
def test_nothing_else_is_changed_or_read(forges, body):
    assert forges.ask(POLICY, "POST", GRAPHQL, body).reason == NOT_ALLOWED


def test_graphql_in_the_url_or_in_a_batch_is_refused(forges):
    assert forges.ask(POLICY, "POST", f"{GRAPHQL}?operationName=a", create()).reason
    assert forges.ask(POLICY, "GET", GRAPHQL, create()).reason
    assert forges.ask(POLICY, "POST", GRAPHQL, [create()]).reason


def test_fragments_that_spread_each_other_come_to_an_end(forges):
    chain = "".join(f"fragment F{n} on R {{ ...F{n + 1} ...F{n + 1} }}" for n in range(200))
    text = of_repository("...F0")["query"] + chain + "fragment F200 on R { id ...F0 }"
    assert forges.ask(POLICY, "POST", GRAPHQL, {"query": text}).reason is None


def test_each_repository_gets_its_own_entrys_credential(forges):
    policy = policy_of(entry(), entry("https://github.com/acme/v*", credential="OTHER"))
    for body in (create(repositoryId="R_vault"), of_repository("id", "vault")):
        outcome = forges.ask(policy, "POST", GRAPHQL, body)
        assert (outcome.reason, outcome.route.credential) == (None, "OTHER")
        assert "acme/v*" in outcome.decision.rule
    both = of_repository("id")["query"][:-1] + "b: " + of_repository("id", "vault")["query"][1:]
    assert forges.ask(policy, "POST", GRAPHQL, {"query": both}).reason == NOT_ALLOWED


def test_a_listed_repository_without_the_key_gets_the_key_as_its_fix(forges):
    entries = [entry(), entry("https://github.com/acme/vault", pull_requests=False)]
    body = create(repositoryId="R_vault")
    for had in (entries, entries[1:]):
        fix = forges.ask(policy_of(*had), "POST", GRAPHQL, body).decision.fix
        fixed = policy_of(*had, *yaml.safe_load(fix)["git"])
        assert forges.ask(fixed, "POST", GRAPHQL, body).reason is None


def test_a_graphql_rule_beside_it_decides_all_else(forges):
    conditions = {"queries": ["search"], "mutations": ["addComment"]}
    rule = {"host": "api.github.com", "paths": ["/graphql"], "graphql": conditions}
    policy = policy_of(entry(), allow=[rule | {"max_upload": "1MB"}])

    def ask(body):
        return forges.ask(policy, "POST", GRAPHQL, body)

    own = ask(create())
    assert (own.reason, own.route.credential) == (None, "TOKEN")
    assert own.decision.matched == policy.allow
    for body in (mutation("addComment"), {"query": "{ search { issueCount } }"}):
        outcome = ask(body)
        assert (outcome.reason, outcome.route.credential) == (None, None)
        assert outcome.decision.rule == policy.allow[0].text
        assert outcome.verdict.calls[0].api == "graphql"
    for body in (mutation("mergePullRequest"), of_repository("id", "vault")):
        refusal = ask(body).decision
        assert (refusal.reason, refusal.rule) == (NOT_ALLOWED, policy.allow[0].text)
    assert ask(create(headRefName="main")).reason == REF


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (
            create() | {"variables": {"input": '{"headRefName": "main"}'}},
            "an object as its `input`",
        ),
        (create(repositoryId=None), "without the id"),
        ({"query": '{ repository(owner: "acme", name: ["shop"]) { id } }'}, "a plain `owner`"),
        (of_repository("...Elsewhere"), "does not define"),
        (inline("{a: {b: 1}}"), "arguments like these"),
    ],
)
def test_what_has_the_wrong_shape_is_refused_before_any_lookup(forges, body, why):
    assert why in forges.ask(POLICY, "POST", GRAPHQL, body).decision.message
    assert not forges.lookups
