"""What only the gateway shows of a ceiling: questions, addresses, DNS, and how a run ends."""

from contextlib import nullcontext

import pytest

from egress.errors import EgressError
from egress.gateway.messages import Grant
from tests.ceilings.files import request, written
from tests.gateway.conftest import PUBLIC
from tests.gateway.test_ask import answering
from tests.leaks.shapes import EXAMPLES


@pytest.fixture
def under(rig, tmp_path, monkeypatch):
    def make(ceiling, policy, **launch):
        monkeypatch.setenv("EGRESS_CEILING", str(written(tmp_path / "ceiling.yaml", ceiling)))
        return rig(policy, **launch)

    return make


def test_nobody_is_asked_about_what_it_refuses(under):
    gateway = under({"allow": ["docs.test/guide"]}, {}, ask_seconds=60)
    assert answering(gateway, "run", "other.test").refusal == "host-not-allowed"
    assert answering(gateway, "run", path="/api").refusal == "path-not-allowed"
    assert (gateway.notices, gateway.dials, gateway.lookups) == ([], [], [])
    assert answering(gateway, "run", path="/guide").refusal is None
    assert answering(gateway, "run", path="/api").refusal == "path-not-allowed"
    assert (len(gateway.notices), len(gateway.dials)) == (1, 1)


@pytest.mark.parametrize("forge_api", ["block", "allow"])
def test_no_grant_opens_a_forges_api_round_its_git(under, forge_api):
    entry = {"repo": "https://git.test/acme/shop", "push": ["agent/*"], "forge_api": forge_api}
    gateway = under({"git": [entry]}, {}, ask_seconds=60)
    answering(gateway, "once", "git.test", path="/api/v1/version")
    assert len(gateway.notices) == len(gateway.dials) == (forge_api == "allow")
    with pytest.raises(EgressError, match="gets round") if forge_api == "block" else nullcontext():
        gateway.gateway.grants.apply(Grant("approve", "git.test", "ada"))


def test_a_private_address_that_only_the_policy_lists_is_not_dialled(under):
    policy = {"allow": [{"host": "*.test", "addresses": ["10.0.0.0/8"]}]}
    ceiling = {"allow": ["a.test", {"host": "b.test", "addresses": ["10.0.0.0/8"]}]}
    gateway = under(ceiling, policy)
    gateway.addresses = {"a.test": ["10.0.0.1"], "b.test": ["10.0.0.2"]}
    assert [gateway.send(host).refusal for host in gateway.addresses] == ["private-address", None]
    assert [dial.target.address for dial in gateway.dials] == ["10.0.0.2"]


@pytest.mark.parametrize(
    "upstream", [{"hosts": {"a.test": PUBLIC}}, {"proxy": "http://proxy.test:3128"}], ids=list
)
@pytest.mark.parametrize("is_listed", [False, True])
def test_upstream_leads_to_a_public_server_only_if_it_lists_that(under, upstream, is_listed):
    ceiling = {"allow": ["a.test"]} | ({"upstream": upstream} if is_listed else {})
    gateway = under(ceiling, {"allow": ["a.test"], "upstream": upstream})
    assert gateway.send("a.test").refusal == (None if is_listed else "host-not-allowed")
    assert len(gateway.dials) == is_listed


def test_a_name_that_it_refuses_is_not_listed(under):
    gateway = under({"allow": ["a.test"]}, {"allow": ["*"]})
    for name in (b"a.test", b"b.test"):
        gateway.gateway.dns(name, "A")
    assert [record["listed"] for record in gateway.records("dns")] == [True, False]


def test_its_budget_cuts_a_body_that_is_streamed(under):
    gateway = under({"allow": [{"host": "a.test", "max_upload": "10MB"}]}, {"allow": ["*"]})
    gateway.send("a.test", parts=[b" " * 2**20] * 12)
    assert gateway.records("response")[0]["reason"] == "budget-exceeded"
    assert 0 < len(gateway.dials[0].written) <= 10**7


def test_its_action_stops_the_run(under):
    gateway = under({"leaks": {"action": "stop"}}, {"allow": ["*"], "leaks": {"action": "record"}})
    assert gateway.send("a.test", parts=[EXAMPLES["npm-token"].encode()]).refusal == "leak"
    assert (gateway.gateway.run.halted.outcome, gateway.dials) == ("stopped", [])


def test_a_block_that_is_the_policys_own_is_not_laid_to_it_and_offers_no_waiver(under):
    gateway = under({"leaks": {"action": "redact"}}, {"allow": ["*"]})
    assert gateway.send("a.test", parts=[EXAMPLES["npm-token"].encode()]).refusal == "leak"
    (record,) = gateway.records("request")
    assert (record["rule"], record["fix"]) == ("*", None)


def test_only_the_issuers_that_both_name_may_have_their_tokens_sent(under):
    def rule(*issuers):
        return {"allow": [{"host": "a.test", "leaks": {"tokens_from": issuers}}]}

    run = under(rule("*.b.test", "x.c.test"), rule("x.b.test", ".c.test", "d.test")).gateway.run
    passed = run.judge.route(request("GET", "https://a.test/")).decision
    assert set(run.terms(passed).tokens_from) == {"x.b.test", "x.c.test"}


def test_patterns_alone_leave_the_policy_its_other_waivers(under):
    ceiling = {"leaks": {"patterns": {"ticket": "TKT-[0-9]{12}"}}}
    leaks = {"patterns": {"ticket": "TKT-[0-9]{12}"}, "ignore": ["npm-token", "ticket"]}
    gateway = under(ceiling, {"allow": ["*"], "leaks": leaks})
    sent = (EXAMPLES["npm-token"], "TKT-" + "7" * 12)
    assert [gateway.send("a.test", parts=[text.encode()]).refusal for text in sent] == [
        None,
        "leak",
    ]
