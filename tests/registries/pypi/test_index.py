"""Reading an index, remembering what it lists, and following it where it has moved."""

import json

import pytest

from egress.policy.headers import header
from egress.policy.normalise import request_for
from egress.registries.registry import url_cache
from tests.registries.pypi.support import AS_JSON, INDEX, gateway
from tests.registries.servers import JSON_PAGE
from tests.support.routes import Reply


def test_a_registry_that_wants_a_login_is_pointed_out(index):
    index.login = "Bearer another"
    assert "wants a login" in gateway(index).get(INDEX + "foo-bar/").notice
    refused = gateway(index, credential="TOKEN").get(INDEX + "foo-bar/")
    assert refused.notice == "index.test did not accept the credential TOKEN"


def test_nothing_that_the_client_wrote_goes_upstream(index):
    driver = gateway(index)
    names = ("User-Agent", "Accept", "Cookie", "Range", "If-None-Match", "Accept-Encoding", "X-A")
    noise = dict.fromkeys(names, "hello")
    page = driver.get(INDEX + "foo-bar/?hello", noise)
    assert page.status == driver.get(index.old.replace("foo", "%66oo"), noise).status == 200
    assert "hello" not in repr(driver.sent)
    assert driver.sent[1].url == index.old
    assert header(page.headers, b"etag") is None


def test_an_index_may_move_on_its_own_host_but_not_to_another(index):
    index.put("https://index.test/cache/foo-bar/", index.paths["/simple/foo-bar/"])
    index.put(INDEX + "foo-bar/", Reply("", 302, {"location": "/cache/foo-bar/"}))
    index.put(INDEX + "evil/", Reply("", 302, {"location": "https://other.test/simple/evil/"}))
    index.put(INDEX + "loop/", Reply("", 302, {"location": INDEX + "loop/"}))
    driver = gateway(index)
    assert driver.get(index.old).status == 200
    assert driver.get(INDEX + "evil/").status == 302
    assert driver.get("https://other.test/simple/evil/").refusal == "host-not-allowed"
    assert driver.get(index.files + "loop-1.0.tar.gz").refusal == "package-not-allowed"


def test_relative_links_and_logins_in_a_page_are_resolved(index):
    page = (
        '<a href="../../f/a%2Bb/foo_bar-1.0.tar.gz#md5=00" data-requires-python="&gt;=3" '
        'data-yanked>x</a><a href="https://me:pw@FILES.test:443/foo_bar-2.0.zip">x</a>'
        '<a href="file:///etc/passwd">x</a><a href="http://[">x</a>'
    )
    index.put(INDEX + "foo-bar/", Reply(page, 200, {"content-type": "text/html"}))
    driver = gateway(index)
    html = driver.get(INDEX + "foo-bar/", AS_JSON).body.decode()
    assert 'href="https://index.test/f/a%2Bb/foo_bar-1.0.tar.gz#md5=00"' in html
    assert 'data-requires-python="&gt;=3" data-yanked=""' in html
    assert 'href="https://files.test/foo_bar-2.0.zip"' in html
    assert html.count("<a ") == 2
    assert driver.get("https://index.test/f/a+b/foo_bar-1.0.tar.gz").refusal is None


@pytest.mark.parametrize("body", ["", "{", "[]", '{"files": [{"url": 1}]}'])
def test_an_index_that_cannot_be_read_is_not_passed_on(index, body):
    index.put(INDEX + "foo-bar/", Reply(body, 200, {"content-type": JSON_PAGE}))
    got = gateway(index).get(INDEX + "foo-bar/")
    assert (got.refusal, got.body) == ("uninspectable", b"")


def test_without_a_network_a_file_is_decided_as_far_as_is_known(index):
    judge = gateway(index, packages=["foo-bar<2"]).judge
    passing, refused = (judge.route(request_for("GET", url)) for url in (index.old, index.new))
    assert passing.decision.allowed
    assert "only if" in passing.decision.message
    assert refused.decision.reason == "package-not-allowed"


def test_what_is_remembered_is_bounded():
    recent = url_cache(100_000, str)
    for number in range(10_000):
        recent[str(number)] = number
    assert len(recent) < 200
    assert (recent.get("0"), recent.get("9999")) == (None, 9999)


def test_a_file_that_was_forgotten_is_looked_up_again(index):
    driver = gateway(index)
    driver.get(INDEX + "foo-bar/")
    links = [
        {"filename": f"big-{n}.zip", "url": f"{index.files}{'x' * 8000}/big-{n}.zip", "hashes": {}}
        for n in range(4200)
    ]
    index.put(INDEX + "big/", Reply(json.dumps({"files": links}), 200, {"content-type": JSON_PAGE}))
    driver.get(INDEX + "big/", AS_JSON)
    assert driver.get(index.old).status == 200
    assert driver.paths().count("/simple/foo-bar/") == 2
