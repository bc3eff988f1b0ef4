"""What a refusal on a forge's API offers, beside a `git` entry."""

import pytest
import yaml

from egress.authoring.explain import explain
from egress.errors import EgressError
from egress.policyfile.unsafe import refuse_unsafe
from tests.calls.pull_requests.asking import entry, policy_of

SHOP = "https://api.github.com/repos/acme/shop"
BESIDE = {
    "no rule": [],
    "reads": [{"host": "api.github.com", "methods": ["HEAD"]}],
    "other paths": [{"host": "api.github.com", "paths": ["/meta"]}],
}


def without_the_key(**keys):
    hosts = ("github.com", "gitlab.com", "bitbucket.org", "git.test")
    return [entry(f"https://{host}/acme/shop", pull_requests=False) | keys for host in hosts]


@pytest.mark.parametrize("rules", BESIDE.values(), ids=BESIDE)
@pytest.mark.parametrize(
    ("method", "url"),
    [
        ("GET", f"{SHOP}/contents/README.md"),
        ("POST", f"{SHOP}/issues"),
        ("POST", f"{SHOP}/issues/1?_method=PATCH"),
        ("GET", "wss://api.github.com/events"),
        ("GET", "https://api.bitbucket.org/2.0/user"),
        ("PUT", f"{SHOP}-docs/contents/README.md"),
        ("GET", "https://gitlab.com/api/v4/projects/7/issues"),
        ("GET", "https://git.test/acme/shop/releases"),
    ],
)
def test_the_fix_beside_a_git_entry_is_a_line_that_the_policy_may_have(method, url, rules):
    entries = without_the_key()
    fix = explain(policy_of(*entries, allow=rules), method, url).fix
    fixed = policy_of(*entries, allow=rules + yaml.safe_load(fix)["allow"])
    refuse_unsafe(fixed)
    assert explain(fixed, method, url).decision == "allow"


@pytest.mark.parametrize("rules", BESIDE.values(), ids=BESIDE)
@pytest.mark.parametrize(
    ("method", "url"),
    [
        ("PUT", f"{SHOP}/contents/README.md"),
        ("DELETE", f"{SHOP}/contents/src/app.py"),
        ("PATCH", f"{SHOP}/git/refs/heads/release"),
        ("PUT", f"{SHOP}/pulls/42/merge"),
        ("GET", f"{SHOP}/contents/README.md?_method=PUT"),
        ("POST", f"{SHOP}/%6Derges"),
        ("POST", "https://gitlab.com/api/v4/projects/7/repository/commits"),
        ("POST", "https://git.test/api/v1/repos/acme/shop/contents"),
    ],
)
def test_a_write_to_a_branch_is_offered_no_rule_unless_the_entry_allows_one(method, url, rules):
    refused = explain(policy_of(*without_the_key(), allow=rules), method, url)
    assert refused.fix is None
    assert "only with `forge_api: allow` on the git entry" in refused.message
    lifted = policy_of(*without_the_key(forge_api="allow"), allow=rules)
    assert explain(lifted, method, url).fix.startswith("allow:")


@pytest.mark.parametrize(
    "url", ["https://api.github.com/graphql", "https://gitlab.com/api/graphql"]
)
def test_graphql_is_offered_a_rule_that_reads_its_operations(url):
    entries = [*without_the_key(), entry("https://github.com/acme/more", pull_requests=False)]
    fixed = policy_of(*entries, **yaml.safe_load(explain(policy_of(*entries), "POST", url).fix))
    refuse_unsafe(fixed)
    assert explain(fixed, "POST", url, body=b'{"query": "{ a }"}').decision == "allow"


def test_a_name_under_a_wildcard_is_known_in_gitlabs_spelling():
    given = entry("https://gitlab.com/acme/*-*", pull_requests=False)
    path = "/api/v4/projects/acme%2Fweb-shop/repository/commits"
    assert explain(policy_of(given), "POST", f"https://gitlab.com{path}").fix is None
    assert explain(policy_of(given), "POST", f"https://gitlab.com{path.replace('-', '')}").fix
    with pytest.raises(EgressError, match="can write to any branch"):
        refuse_unsafe(policy_of(given, allow=[{"host": "gitlab.com", "paths": [path]}]))


@pytest.mark.parametrize("path", ["a" * 2048, "a*b%20c"], ids=["too long", "half encoded"])
def test_no_line_is_offered_for_a_path_that_a_rule_cannot_hold_as_it_is(path):
    refused = explain(policy_of(*without_the_key()), "GET", f"{SHOP}/{path}")
    assert (refused.reason, refused.fix) == ("host-not-allowed", None)
