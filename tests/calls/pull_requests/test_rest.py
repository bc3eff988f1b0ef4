import gzip
import json

import pytest
import yaml

from egress.calls.pull_requests.api_call import MAX_BODY
from egress.calls.pull_requests.lookups import MAX_ANSWER
from egress.errors import EgressError
from egress.judge import Judge
from egress.policy.decision import Refused
from egress.policy.normalise import request_for
from egress.records import Call
from tests.calls.pull_requests.asking import JSON, entry, policy_of
from tests.support.routes import json_reply

NOT_ALLOWED, REF = "operation-not-allowed", "ref-not-allowed"
HOSTS = ("github.com", "gitlab.com", "forge.example")
POLICY = policy_of(*(entry(f"https://{host}/acme/shop") for host in HOSTS))
GITHUB = "https://api.github.com/repos/acme/shop/pulls"
GITEA = "https://forge.example/api/v1/repos/acme/shop/pulls"
GITLAB = "https://gitlab.com/api/v4/projects/acme%2Fshop/merge_requests"
EVERY = [
    GITHUB,
    "https://forge.example/api/v3/repos/acme/shop/pulls",
    GITEA,
    GITLAB,
    "https://forge.example/api/v4/projects/7/merge_requests",
]
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def opening(url, head="agent/x", base="main", **more):
    names = ("source_branch", "target_branch") if "/v4/" in url else ("head", "base")
    return {"title": "T", **dict(zip(names, (head, base), strict=True)), **more}


def update_method(url):
    return "PUT" if "/v4/" in url else "PATCH"


@pytest.mark.parametrize("url", EVERY)
class TestOnEveryForge:
    def test_one_is_opened_read_and_updated_with_the_entrys_credential(self, forges, url):
        for operation, *request in [
            ("create", "POST", url, opening(url)),
            ("read", "GET", f"{url}?state=open&page=2"),
            ("read", "GET", f"{url}/1/commits"),
            ("read", "GET", url.rpartition("/")[0]),
            ("update", update_method(url), f"{url}/3", {"title": "U"}),
        ]:
            outcome = forges.ask(POLICY, *request)
            assert outcome.reason is None, outcome.decision
            assert outcome.route.credential == "TOKEN"
            assert "pull_requests: true" in outcome.decision.rule
            assert outcome.verdict.calls == (Call("pull_requests", operation=operation),)

    @pytest.mark.parametrize(
        ("head", "reason"),
        [
            ("acme:agent/x", None),
            ("main", REF),
            ("Agent/x", REF),
            ("bob:agent/x", NOT_ALLOWED),
            ("acme/vault:agent/x", NOT_ALLOWED),
            ("agent/x...main", NOT_ALLOWED),
            ("agent/x^", NOT_ALLOWED),
            ("refs/pull/2/head", NOT_ALLOWED),
            (["agent/x"], NOT_ALLOWED),
            (None, NOT_ALLOWED),
        ],
    )
    def test_it_comes_only_from_a_push_branch(self, forges, url, head, reason):
        assert forges.ask(POLICY, "POST", url, opening(url, head)).reason == reason

    def test_the_base_cannot_name_a_head(self, forges, url):
        body = opening(url, base="main...bob:evil")
        assert forges.ask(POLICY, "POST", url, body).reason == NOT_ALLOWED

    @pytest.mark.parametrize(("number", "reason"), [(1, REF), (2, REF), (9, NOT_ALLOWED)])
    def test_no_other_one_is_updated(self, forges, url, number, reason):
        outcome = forges.ask(POLICY, update_method(url), f"{url}/{number}", {"title": "U"})
        assert outcome.reason == reason

    @pytest.mark.parametrize(
        "field",
        [
            *("Head", "Source_Branch", "head_repo", "issue", "sudo", "_method", "id", "labels"),
            *("merge_when_pipeline_succeeds", "approvals_before_merge", "assignees"),
        ],
    )
    def test_no_other_field_is_set(self, forges, url, field):
        assert forges.ask(POLICY, "POST", url, opening(url, **{field: "1"})).reason == NOT_ALLOWED
        assert forges.ask(POLICY, update_method(url), f"{url}/3", {field: []}).reason == NOT_ALLOWED

    @pytest.mark.parametrize(
        "asked",
        [
            *("PUT /3/merge", "POST /3/merge", "POST /3/reviews", "POST /3/approve", "DELETE /3"),
            *("PUT /3/update-branch", "POST /3/notes", "POST /3", "POST /", "GET /3/merge_ref"),
            *("POST ?head=main", "POST ?sudo=root", "GET ?sudo=root", "GET ?page=1;sudo=root"),
            *("GET /3?_method=DELETE", "GET /../../vault/pulls", "GET /3/%2e%2e/%2e%2e/hooks"),
        ],
    )
    def test_nothing_else_is_asked(self, forges, url, asked):
        method, tail = asked.split()
        body = None if method == "GET" else opening(url)
        assert forges.ask(POLICY, method, url + tail, body).reason == NOT_ALLOWED

    @pytest.mark.parametrize(
        "header", [{"Sudo": "root"}, {"X-HTTP-Method-Override": "PUT"}, {"X-Original-URL": "/x"}]
    )
    def test_no_header_changes_what_is_asked(self, forges, url, header):
        assert forges.ask(POLICY, "POST", url, opening(url), JSON | header).reason == NOT_ALLOWED

    def test_only_known_headers_leave_and_the_body_is_called_json(self, forges, url):
        headers = FORM | {"Cookie": "a=b", "Job-Token": "t", "Private-Token": "t", "Accept": "*/*"}
        outcome = forges.ask(POLICY, "POST", url, opening(url), headers)
        assert outcome.reason is None
        leaving = dict(outcome.route.outgoing(outcome.request).headers)
        assert not {b"Cookie", b"Job-Token", b"Private-Token"} & set(leaving)
        assert (leaving[b"Content-Type"], leaving[b"Accept"]) == (b"application/json", b"*/*")

    def test_a_body_that_is_not_plain_json_is_refused(self, forges, url):
        good = json.dumps(opening(url)).encode()
        for body, headers in [
            (good[:-1] + b', "title": "U"}', JSON),
            (b"[" + good + b"]", JSON),
            (b"--b\r\n\r\n--b--", {"Content-Type": "multipart/form-data; boundary=b"}),
            (gzip.compress(good), JSON | {"Content-Encoding": "gzip"}),
            (good, JSON | {"Content-Encoding": "identity"}),
            (good + b" " * MAX_BODY, JSON),
        ]:
            assert forges.ask(POLICY, "POST", url, body, headers).reason == "uninspectable"

    def test_another_repository_gets_no_credential(self, forges, url):
        other = url.replace("shop", "vault").replace("/7/", "/8/")
        for request in [("GET", other), ("POST", other, opening(url))]:
            outcome = forges.ask(POLICY, *request)
            assert outcome.reason
            assert "/8/" not in other or "vault" not in outcome.decision.told()


def test_a_star_covers_each_name_and_entries_add_up(forges):
    policy = policy_of(
        entry("https://github.com/acme/sh*"),
        {"repo": "https://github.com/acme/shop", "push": ["fix/*"], "credential": "SHOP"},
    )
    outcome = forges.ask(policy, "POST", GITHUB, opening(GITHUB, "fix/x"))
    assert (outcome.reason, outcome.route.credential) == (None, "SHOP")
    for name, allowed in [("shed", True), ("vault", False), ("shop.git", False)]:
        outcome = forges.ask(policy, "POST", GITHUB.replace("shop", name), opening(GITHUB))
        assert outcome.decision.allowed == allowed


def test_a_forge_may_be_below_a_path_of_its_host(forges):
    policy = policy_of(entry("https://corp.example/git/acme/shop"))
    for api in ("v1/repos/acme/shop/pulls", "v4/projects/acme%2Fshop/merge_requests"):
        assert forges.ask(policy, "GET", f"https://corp.example/git/api/{api}").reason is None
        assert forges.ask(policy, "GET", f"https://corp.example/wiki/api/{api}").reason
    assert forges.ask(policy, "GET", "https://corp.example/wiki/api/v4/projects/7").reason
    assert not forges.lookups


@pytest.mark.parametrize(
    ("description", "passes"),
    [
        ("/merge", False),
        ("Done.\n\n/approve\n", False),
        ("a\r\n/MERGE  \r\nb", False),
        ("a\n/mer\rge", False),
        ("a\r/merge", False),
        ("  /target_branch main", False),
        ("```\n/merge\n```", False),
        ("Use `/merge`, or /approve.\n/usr/bin/env is gone\n// a comment", True),
    ],
)
def test_a_description_holds_no_quick_action(forges, description, passes):
    created = forges.ask(POLICY, "POST", GITLAB, opening(GITLAB, description=description))
    updated = forges.ask(POLICY, "PUT", f"{GITLAB}/3", {"description": description})
    assert created.decision.allowed == updated.decision.allowed == passes


def test_a_description_in_a_list_is_refused(forges):
    assert forges.ask(POLICY, "PUT", f"{GITLAB}/3", {"description": ["/merge"]}).reason


def test_removing_the_source_branch_needs_the_right_to_delete_it(forges):
    body = opening(GITLAB, remove_source_branch=True)
    refusal = forges.ask(POLICY, "POST", GITLAB, body).decision
    assert refusal.reason == REF
    fixed = policy_of(entry("https://gitlab.com/acme/shop"), *yaml.safe_load(refusal.fix)["git"])
    assert forges.ask(fixed, "POST", GITLAB, body).reason is None


@pytest.mark.parametrize(("project", "reason"), [(7, None), (8, NOT_ALLOWED)])
def test_the_target_project_is_its_own(forges, project, reason):
    body = opening(GITLAB, target_project_id=project, labels="")
    assert forges.ask(POLICY, "POST", GITLAB, body).reason == reason


def test_a_form_for_gitlab_leaves_as_the_json_that_was_decided_on(forges):
    form = b"source_branch=agent%2Fx&title=a;source_branch=main"
    outcome = forges.ask(POLICY, "POST", GITLAB, form, FORM)
    sent = {"source_branch": "agent/x", "title": "a;source_branch=main"}
    assert (outcome.reason, json.loads(outcome.verdict.body)) == (None, sent)
    for more in (b"&source_branch=agent%2Fy", b"&description=%2Fmerge", b"&source_branch[]=main"):
        assert forges.ask(POLICY, "POST", GITLAB, form + more, FORM).reason


@pytest.mark.parametrize(("url", "key"), [(GITHUB, "temp_clone_token"), (GITLAB, "runners_token")])
def test_a_token_in_the_repositorys_description_is_taken_out(forges, url, key):
    (check,) = forges.ask(POLICY, "GET", url.rpartition("/")[0]).route.checks
    _, reader = check.incoming(200, ())
    passed = reader.feed(json.dumps({"id": 7, key: "hidden"}).encode())
    assert json.loads(passed + b"".join(reader.finish())) == {"id": 7}


def test_the_workload_cannot_pass_for_a_lookup(forges):
    url = "https://gitlab.com/api/v4/projects/8/variables"
    assert forges.ask(POLICY, "GET", url, None, {"Egress-Lookup": "0 /acme/shop"}).reason


def test_a_rule_beside_it_goes_on_without_the_entrys_credential(forges):
    policy = policy_of(entry(), include=["github"])
    for url in (GITHUB.replace("shop", "vault"), f"{GITHUB}/3/merge", f"{GITHUB}?other=1"):
        outcome = forges.ask(policy, "GET", url)
        assert (outcome.reason, outcome.route.credential) == (None, None)
    assert forges.ask(policy, "GET", GITHUB).route.credential == "TOKEN"
    assert forges.ask(policy, "PUT", f"{GITHUB}/3/merge", {}).reason


def test_deny_comes_first(forges):
    policy = policy_of(entry(), deny=[{"host": "api.github.com", "methods": ["POST"]}])
    assert forges.ask(policy, "POST", GITHUB, opening(GITHUB)).reason == "denied-by-rule"


@pytest.mark.parametrize("url", EVERY[:4])
@pytest.mark.parametrize("push", [[], ["agent/*"]])
def test_without_the_key_the_fix_is_the_key(forges, url, push):
    without = [entry(f"https://{host}/acme/shop", push=push, pull_requests=False) for host in HOSTS]
    fix = forges.ask(policy_of(*without), "POST", url, opening(url)).decision.fix
    assert "pull_requests: true" in fix
    outcome = forges.ask(
        policy_of(*without, *yaml.safe_load(fix)["git"]), "POST", url, opening(url)
    )
    assert (outcome.reason, outcome.route.credential) == (None, "TOKEN")


@pytest.mark.parametrize("push", [[], ["refs/tags/v*"]])
def test_the_key_needs_a_branch_to_push_to(push):
    with pytest.raises(EgressError, match=r"pull_requests needs .* `push: \[agent/\*\]`"):
        policy_of(entry(push=push))


@pytest.mark.parametrize(
    ("url", "sent"), [(GITHUB, b"Bearer b"), (GITLAB, b"Bearer b"), (GITEA, b"Basic YTpi")]
)
def test_a_secret_with_a_users_name_is_sent_as_the_api_takes_it(url, sent):
    assert Judge(POLICY).route(request_for("GET", url)).authorization(b"a:b") == sent


@pytest.mark.parametrize("url", [GITHUB, "https://forge.example/api/v3/meta"])
def test_a_read_has_no_body(forges, url):
    assert forges.ask(POLICY, "GET", url).reason is None
    assert forges.ask(POLICY, "GET", url, {"sudo": "root"}).reason == NOT_ALLOWED


def test_an_answer_that_names_no_repositories_allows_no_update(forges):
    forges.routes["/repos/*"] = lambda _: json_reply({"head": {"ref": "agent/x", "repo": None}})
    assert (
        "did not tell"
        in forges.ask(POLICY, "PATCH", f"{GITHUB}/3", {"title": "U"}).decision.message
    )


def test_a_description_too_large_to_search_for_tokens_is_cut(forges):
    (check,) = forges.ask(POLICY, "GET", GITLAB.rpartition("/")[0]).route.checks
    with pytest.raises(Refused):
        check.incoming(200, ())[1].feed(b" " * (MAX_ANSWER + 1))


@pytest.mark.parametrize(("name", "reason"), [("Acme/Shop", None), ("bob/shop", REF)])
def test_a_heads_repository_may_be_given_by_its_name_alone(forges, name, reason):
    pull = {"head": {"ref": "agent/x", "repo": {"full_name": name}}}
    forges.routes["/repos/*"] = lambda _: json_reply(pull)
    assert forges.ask(POLICY, "PATCH", f"{GITHUB}/3", {"title": "U"}).reason == reason


@pytest.mark.parametrize(("event", "reason"), [("close", None), ("merge", NOT_ALLOWED)])
def test_a_merge_requests_state_may_only_be_closed_or_reopened(forges, event, reason):
    assert forges.ask(POLICY, "PUT", f"{GITLAB}/3", {"state_event": event}).reason == reason
