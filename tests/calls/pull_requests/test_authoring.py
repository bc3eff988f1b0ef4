import pytest
import yaml

from egress.authoring.check import policy_risks
from egress.authoring.explain import explain
from egress.calls.pull_requests.logins import PLACEHOLDER
from egress.errors import EgressError
from egress.launch.clients import client_env
from egress.policyfile.unsafe import refuse_unsafe
from tests.calls.pull_requests.asking import GRAPHQL, QUIET, create, entry, mutation, policy_of
from tests.support.cli import egress

PULLS = "https://api.github.com/repos/acme/shop/pulls"
ENDPOINT = {"host": "api.github.com", "paths": ["/graphql"]}


def test_check_says_what_the_key_allows(tmp_path):
    (tmp_path / "egress.yaml").write_text(yaml.safe_dump({"git": [entry()]}))
    done = egress("check", tmp_path / "egress.yaml", env={"TOKEN": "t" * 20})
    assert done.status == 0, done.stderr
    assert "push to agent/*; open and update its own pull requests, with TOKEN" in done.stdout


def test_explain_names_the_branches_and_what_it_cannot_know():
    policy = policy_of(entry())
    result = explain(policy, "PATCH", f"{PULLS}/3", body=b"{}")
    assert (result.decision, result.credentials) == ("allow", ("TOKEN",))
    assert "only one from agent/*" in result.notes[0]
    assert "api.github.com tells the gateway" in result.notes[1]
    assert explain(policy, "POST", PULLS, body=b'{"head": "main"}').reason == "ref-not-allowed"


@pytest.mark.parametrize(
    ("rules", "safe"),
    [
        ([ENDPOINT], False),
        ([ENDPOINT | {"graphql": {}}], True),
        ([ENDPOINT, ENDPOINT | {"graphql": {"mutations": ["addComment", "createIssue"]}}], True),
        ([ENDPOINT | {"graphql": {"mutations": ["create*"]}}], False),
        ([ENDPOINT | {"graphql": {"mutations": ["mergePullRequest"]}}], False),
        ([{"host": "api.github.com", "graphql": {}}], False),
    ],
)
def test_a_graphql_rule_is_a_way_round_only_if_it_can_write_to_a_branch(rules, safe):
    policy = policy_of(entry(pull_requests=False), allow=rules)
    if safe:
        refuse_unsafe(policy)
    else:
        with pytest.raises(EgressError, match="add `pull_requests: true`"):
            refuse_unsafe(policy)


@pytest.mark.parametrize(
    ("url", "body"),
    [(GRAPHQL, mutation("addComment")), (GRAPHQL, {"query": "{ a }"}), (f"{PULLS}/3/reviews", {})],
)
def test_the_fix_for_another_call_is_a_rule_that_works(forges, url, body):
    fix = forges.ask(policy_of(entry()), "POST", url, body).decision.fix
    fixed = policy_of(entry(), **yaml.safe_load(fix))
    refuse_unsafe(fixed)
    assert forges.ask(fixed, "POST", url, body).reason is None


@pytest.mark.parametrize(
    ("given", "keys", "expected"),
    [
        (entry(), {}, {"GH_TOKEN": PLACEHOLDER}),
        (entry(credential="GITHUB_TOKEN"), {}, {}),
        (entry(pull_requests=False), {}, {}),
        (
            entry("https://git.test/a/b", credential="GITLAB_TOKEN"),
            {"include": ["github"]},
            {"GH_ENTERPRISE_TOKEN": PLACEHOLDER, "GITLAB_HOST": "git.test"},
        ),
    ],
)
def test_a_client_gets_a_placeholder_where_it_has_no_dummy(given, keys, expected):
    env = client_env(policy_of(given, **keys), proxy_url="http://proxy.test", folder="/egress")
    assert {name: env[name] for name in env if name.endswith(("_TOKEN", "_HOST"))} == expected


def test_clients_are_told_not_to_make_requests_of_their_own():
    def env_for(given):
        return client_env(policy_of(given), proxy_url="http://proxy.test", folder="/egress")

    assert QUIET.items() <= env_for(entry("https://git.test/a/b")).items()
    assert QUIET.keys().isdisjoint(env_for(entry(pull_requests=False)))


@pytest.mark.parametrize("has_key", [False, True])
def test_a_rules_refusal_offers_no_mutation_that_check_would_reject(forges, has_key):
    def refusal(name, **keys):
        policy = policy_of(entry(pull_requests=has_key, **keys), allow=[ENDPOINT | {"graphql": {}}])
        return forges.ask(policy, "POST", GRAPHQL, mutation(name)).decision

    merging = refusal("mergePullRequest")
    assert merging.fix is None
    assert "`forge_api: allow`" in merging.message
    for name, keys in (("addComment", {}), ("mergePullRequest", {"forge_api": "allow"})):
        fixed = policy_of(entry(**keys), **yaml.safe_load(refusal(name, **keys).fix))
        refuse_unsafe(fixed)
        assert forges.ask(fixed, "POST", GRAPHQL, mutation(name)).reason is None


def test_a_rules_refusal_of_a_pull_request_offers_the_key(forges):
    policy = policy_of(entry(pull_requests=False), allow=[ENDPOINT | {"graphql": {}}])
    fix = forges.ask(policy, "POST", GRAPHQL, create()).decision.fix
    assert yaml.safe_load(fix) == {"git": [entry()]}


@pytest.mark.parametrize(("name", "warnings"), [("createPullRequest", 1), ("addComment", 0)])
def test_check_warns_of_a_rule_that_opens_any_pull_request(name, warnings):
    policy = policy_of(entry(), allow=[ENDPOINT | {"graphql": {"mutations": [name]}}])
    assert sum("from any branch" in each.message for each in policy_risks(policy)) == warnings
