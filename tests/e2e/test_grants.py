import getpass
import http.client

import pytest

from tests.support.cli import egress
from tests.support.waiting import wait_for


def test_approve_opens_a_host_and_revoke_closes_it_on_the_record(proxy, origin):
    gateway = proxy({}, hosts=["docs.test"])
    url, rule = origin.url("docs.test"), f"docs.test:{origin.port}"
    assert gateway.request("GET", url).refusal == "host-not-allowed"
    assert origin.received_nothing()

    assert egress("approve", gateway.folder, rule).status == 0
    assert gateway.request("GET", url).status == 200

    assert egress("revoke", gateway.folder, rule).status == 0
    origin.forget()
    assert gateway.request("GET", url).refusal == "host-not-allowed"
    assert origin.received_nothing()
    user = getpass.getuser()
    grants = [(r["action"], r["rule"], r["user"]) for r in gateway.stop().records("grant")]
    assert grants == [("approve", rule, user), ("revoke", rule, user)]
    assert egress("verify", gateway.folder).status == 0


def test_a_timed_grant_runs_out(proxy, origin):
    gateway = proxy({}, hosts=["docs.test"])
    url = origin.url("docs.test")
    assert egress("approve", gateway.folder, url, "--for", "5s").status == 0
    assert gateway.request("GET", url).status == 200
    assert gateway.records("grant")[0]["until"]
    assert wait_for(lambda: gateway.request("GET", url).refusal) == "host-not-allowed"


def test_revoking_cuts_what_is_still_open(proxy, origin):
    rule = f"api.test:{origin.port}"
    gateway = proxy({"allow": [rule]})
    with gateway.stream("GET", origin.url("api.test", "/events?gated=1")) as response:
        assert response.readline() == b"data: 0\n"
        assert egress("revoke", gateway.folder, rule).status == 0
        with pytest.raises((http.client.IncompleteRead, OSError)):
            response.read()
    assert gateway.wait_for_record("response")["error"]


def test_a_grant_never_beats_a_deny_rule(proxy, origin):
    gateway = proxy({"deny": ["attacker.test"]}, hosts=["docs.test"])
    refused = egress("approve", gateway.folder, "attacker.test")
    assert (refused.status, "never up for approval" in refused.stderr) == (2, True)
    assert egress("approve", gateway.folder, f"*:{origin.port}").status == 0
    assert gateway.request("GET", origin.url("attacker.test")).refusal == "denied-by-rule"
    assert origin.received_nothing()
    assert gateway.request("GET", origin.url("docs.test")).status == 200


def test_mistakes_name_their_cause(proxy):
    gateway = proxy({"allow": ["api.test"]})
    for arguments, cause in [
        (("revoke", gateway.folder, "other.test"), "no allow rule other.test"),
        (("approve", gateway.folder, "api.test"), "already allowed"),
        (("approve", gateway.folder, "not a host"), "not a host"),
        (("approve", gateway.folder, "x.test", "--for", "soon"), "like 30s"),
    ]:
        done = egress(*arguments)
        assert (done.status, cause in done.stderr) == (2, True), done.stderr
    assert "not running" in egress("approve", gateway.stop().folder, "x.test").stderr


def test_a_grant_that_would_not_do_what_it_says_is_refused_and_not_recorded(proxy):
    gateway = proxy({"allow": [".org.test", "docs.test"]})
    for words, cause in (
        (["tls://www.org.test"], "one protocol"),
        (["https://DOCS.test/"], "already allowed"),
        (["github"], "is a preset"),
        (["new.test", "--for", "0"], "above zero"),
        (["new.test", "--for", "99999999999d"], "at most"),
    ):
        result = egress("approve", gateway.folder, *words)
        assert (result.status, cause in result.stderr) == (2, True), result.stderr
    assert gateway.stop().records("grant") == []


def test_revoke_takes_any_spelling_and_says_what_still_reaches_the_host(proxy, origin):
    rule = f"api.test:{origin.port}"
    reads = {"host": rule, "methods": ["GET"]}
    gateway = proxy({"allow": [rule, {"host": rule}, reads]})
    result = egress("revoke", gateway.folder, f"https://API.test:{origin.port}/")
    assert "still reach api.test: {host: api.test" in result.stderr
    assert gateway.request("DELETE", origin.url("api.test")).refusal == "method-not-allowed"
    assert origin.received_nothing()
    assert gateway.request("GET", origin.url("api.test")).status == 200


@pytest.mark.parametrize("budget", [{"max_upload": "1kB"}, {"max_rate": "1/h"}])
def test_approving_a_host_whose_budget_is_spent_says_so(proxy, origin, budget):
    rule = f"api.test:{origin.port}"
    gateway = proxy({"allow": [{"host": rule, **budget}]})
    assert gateway.request("GET", origin.url("api.test")).status == 200
    assert gateway.request("POST", origin.url("api.test"), body=b"x" * 2000).refusal
    same = egress("approve", gateway.folder, rule)
    assert (same.status, "would still be refused" in same.stderr) == (2, True), same.stderr
    assert gateway.records("grant") == []
    wider = egress("approve", gateway.folder, f"*:{origin.port}")
    assert (wider.status, "is spent" in wider.stderr) == (0, True), wider.stderr
    assert "approved" not in same.stderr + wider.stderr
