import pytest
import yaml
from msgspec import structs

from egress.policyfile.ceiling import load_ceiling
from tests.calls.pull_requests.asking import GRAPHQL, create, entry, mutation, policy_of

SHOP = {"repo": "https://github.com/acme/*", "push": ["agent/x"]}
KEYED = SHOP | {"pull_requests": True}
PULLS = "https://api.github.com/repos/acme/shop/pulls"


@pytest.fixture
def under(tmp_path):
    def policy(ceiling, **keys):
        (path := tmp_path / "ceiling.yaml").write_text(yaml.safe_dump(ceiling))
        return structs.replace(policy_of(entry(), **keys), ceilings=(load_ceiling(path),))

    return policy


@pytest.mark.parametrize(
    ("ceiling", "passing"),
    [
        ({"git": [KEYED], "allow": ["docs.example.com"]}, ["agent/x"]),
        ({"git": [KEYED]}, ["agent/x"]),
        ({"git": [SHOP]}, []),
        ({"git": [SHOP], "allow": ["docs.example.com"]}, []),
        ({"git": [KEYED | {"repo": "https://github.com/acme/vault"}]}, []),
        ({"allow": ["github.com"]}, []),
        ({"allow": [".github.com"]}, ["agent/x", "agent/y"]),
    ],
)
def test_a_ceiling_bounds_the_repository_and_the_branch(forges, under, ceiling, passing):
    policy = under(ceiling)
    for head in ("agent/x", "agent/y"):
        for url, body in [(GRAPHQL, create(headRefName=head)), (PULLS, {"head": head})]:
            decision = forges.ask(policy, "POST", url, body).decision
            assert decision.allowed == (head in passing)
            assert decision.ceilings if decision.allowed else "ceiling.yaml" in decision.source


def test_a_ceilings_entry_opens_the_api_for_no_allow_rule(forges, under):
    rule = {"host": "api.github.com", "paths": ["/graphql"], "graphql": {"mutations": ["add*"]}}
    for host, allowed in [("docs.example.com", False), ("api.github.com", True)]:
        policy = under({"git": [KEYED], "allow": [host]}, allow=[rule])
        outcome = forges.ask(policy, "POST", GRAPHQL, mutation("addComment"))
        assert outcome.decision.allowed == allowed
        assert forges.ask(policy, "POST", GRAPHQL, create()).decision.allowed
