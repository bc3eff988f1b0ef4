"""URLs that a provider is asked to reach."""

import pytest
import yaml

from egress.calls.models.asked import MAX_URLS
from egress.records import Call
from tests.calls.models.asking import (
    FETCHED,
    GENERATE,
    MESSAGES,
    ORDINARY,
    POSTED,
    PROVIDERS,
    URL,
    blocks,
    image,
    mcp_server,
    parts,
    policy,
    reason,
    verdict,
)
from tests.policy.deciding import judge

CLOSED, OPEN = policy(), policy("far.test")
READ_ONLY = policy({"host": "far.test", "methods": ["GET"]})


@pytest.mark.parametrize("case", FETCHED)
def test_a_url_to_fetch_must_pass_as_a_get(case):
    refused = verdict(CLOSED, *FETCHED[case])
    assert (refused.refusal.reason, refused.refusal.fix) == (
        "host-not-allowed",
        "allow: [far.test]",
    )
    assert (refused.calls[0].operation, refused.calls[0].url) == ("GET", URL)
    passed = verdict(READ_ONLY, *FETCHED[case])
    assert (passed.refusal, passed.body) == (None, None)


@pytest.mark.parametrize("case", POSTED)
def test_a_server_or_a_webhook_must_pass_as_a_post(case):
    assert reason(CLOSED, *POSTED[case]) == "host-not-allowed"
    refusal = verdict(READ_ONLY, *POSTED[case]).refusal
    assert refusal.reason == "method-not-allowed"
    assert reason(policy(*yaml.safe_load(refusal.fix)["allow"]), *POSTED[case]) is None


@pytest.mark.parametrize("case", ORDINARY)
def test_text_history_and_the_clients_own_tools_pass_unchanged(case):
    passed = verdict(CLOSED, *ORDINARY[case])
    assert (passed.refusal, passed.body) == (None, None)
    assert [call for call in passed.calls if call.tool or call.url] == []


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://far.test/pub/a b é.png?x=1#page=2", None),
        ("HTTPS://FAR.test.:443/pub/a", None),
        ("https://far.test/private", "path-not-allowed"),
        ("https://far.test/pub/%2e%2e/private", "path-not-allowed"),
        ("https://far.test/pub/SECRET", "denied-by-rule"),
        ("https://far.test:8443/pub/a", "port-not-allowed"),
        ("http://far.test/pub/a", "port-not-allowed"),
        ("https://far.test.other.test/pub/a", "host-not-allowed"),
        ("https://other.test#@far.test/pub/a", "host-not-allowed"),
    ],
)
def test_a_url_gets_the_rules_own_reason(url, expected):
    denied = {"host": "far.test", "paths": ["/pub/secret"]}
    rules = policy({"host": "far.test", "paths": ["/pub/**"]}, deny=[denied])
    assert reason(rules, MESSAGES, blocks(image(url))) == expected


@pytest.mark.parametrize(
    "url",
    [
        *("https://far.test@other.test/", "https://other.test\\@far.test/", "https://far.test\\a"),
        *(
            " https://far.test/",
            "https://far.test/a ",
            "https://far.test/.\t./a",
            "https://far\n.test",
        ),
        *("https:/far.test/", "https:///far.test/", "//far.test/", "far.test/a", "ftp://far.test/"),
        *(
            "https://f%61r.test/",
            "https://\uff46ar.test/",
            "https://far.test:0/",
            "https://0xc0000201/",
        ),
        *(
            "http\u017f://far.test/",
            "file:///etc/passwd",
            "data://far.test/a",
            "https://far.test/\ud800",
        ),
        pytest.param("https://far.test/" + "a" * 10**6, id="long"),
    ],
    ids=ascii,
)
def test_a_url_that_parsers_could_read_differently_is_refused(url):
    assert reason(policy("far.test", "192.0.2.1"), MESSAGES, blocks(image(url))) == "uninspectable"


def test_only_content_may_be_a_data_url():
    assert reason(CLOSED, MESSAGES, blocks(image("DATA:image/png;base64,AA"))) is None
    assert reason(CLOSED, MESSAGES, mcp_server("data:,a")) == "uninspectable"


@pytest.mark.parametrize("rule", [{"mcp": {"tools": ["a"]}}, {"graphql": {}}, {"api": "openai"}])
def test_the_provider_is_no_way_round_a_rule_on_bodies(rule):
    rules = policy({"host": "far.test", "paths": ["/rpc"]} | rule, "far.test")
    assert reason(rules, MESSAGES, mcp_server("https://far.test/other")) is None
    for path in ("/rpc", "/RPC/"):
        refusal = verdict(rules, MESSAGES, mcp_server(f"https://far.test{path}")).refusal
        assert "decides on the bodies sent to far.test" in refusal.message


def test_the_provider_is_no_way_round_the_reading_of_a_push():
    asked = mcp_server("https://far.test/a.git/git-receive-pack")
    rules = judge(allow=PROVIDERS, git=[{"repo": "https://far.test/a.git", "push": ["agent/*"]}])
    assert reason(rules, MESSAGES, asked) == "uninspectable"


def test_a_refusal_spells_the_host_as_the_request_did():
    """In lower case, an encoded secret in it could not be masked."""
    refusal = verdict(CLOSED, MESSAGES, blocks(image("https://QUJD.far.test/"))).refusal
    assert (refusal.fix, "qujd" in refusal.message) == ("allow: [QUJD.far.test]", False)


def test_a_get_under_a_rule_on_bodies_is_decided_by_that_rule():
    rules = policy({"host": "far.test", "graphql": {"queries": ["logo"]}})
    assert reason(rules, MESSAGES, blocks(image("https://far.test/?query={logo}"))) is None
    asked = blocks(image("https://far.test/?query={users}"))
    assert reason(rules, MESSAGES, asked) == "operation-not-allowed"


@pytest.mark.parametrize("budget", [{"max_upload": "1KB"}, {"max_rate": "10/min"}])
def test_the_provider_is_no_way_round_a_budget(budget):
    rules = policy({"host": "far.test"} | budget, "far.test")
    assert "budget for far.test" in verdict(rules, MESSAGES, blocks(image())).refusal.message


@pytest.mark.parametrize(
    "uri",
    [
        "https://generativelanguage.googleapis.com.far.test/v1beta/files/a",
        "https://generativelanguage.googleapis.com/v1beta/files/a/../../b",
        "gs://anyones/a",
    ],
)
def test_only_the_providers_own_files_need_no_rule(uri):
    assert reason(CLOSED, GENERATE, parts({"fileData": {"fileUri": uri}})) == "host-not-allowed"


def test_a_bucket_is_allowed_by_its_path():
    rules = policy({"host": "storage.googleapis.com", "paths": ["/ours/**"]})
    asked = (parts({"fileData": {"fileUri": f"gs://{name}/a"}}) for name in ("ours", "theirs"))
    assert [reason(rules, GENERATE, each) for each in asked] == [None, "path-not-allowed"]


def test_a_url_is_recorded_without_its_query_or_login():
    signed = verdict(OPEN, MESSAGES, blocks(image(f"{URL}?signature=1")))
    assert signed.calls == (Call("anthropic", "m"), Call("anthropic", "m", None, "GET", url=URL))
    login = verdict(OPEN, MESSAGES, blocks(image(URL.replace("//", "//ann:secret@"))))
    assert login.calls[0].url == URL


def test_every_url_is_decided_up_to_the_limit():
    many = [image(f"{URL}?{n}") for n in range(MAX_URLS - 1)]
    last = image("https://other.test/")
    assert reason(OPEN, MESSAGES, blocks(*many, last)) == "host-not-allowed"
    assert reason(OPEN, MESSAGES, blocks(*many, last, image())) == "uninspectable"
