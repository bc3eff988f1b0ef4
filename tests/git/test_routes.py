"""Which requests the `git` section takes, and what it decides."""

import base64

import pytest

from egress.git.repository import ListedRepository
from egress.git.section import GitSection
from egress.policy.decision import Reason
from egress.policy.headers import header
from egress.policy.model import Repository
from egress.policy.normalise import request_for

HOST = "https://git.example.com"
SHOP = Repository(url=f"{HOST}/acme/shop", push=("agent/*",), credential="TOKEN", source="p:3")
DOCS = Repository(url=f"{HOST}/acme/docs.git")
LIBS = Repository(url=f"{HOST}/libs/*")
FETCH = "/info/refs?service=git-upload-pack"
PUSH = "/info/refs?service=git-receive-pack"


def route(target, method="GET", headers=(), host=HOST, repositories=(SHOP, DOCS, LIBS)):
    return GitSection(repositories).route(request_for(method, host + target, headers))


@pytest.mark.parametrize("name", ["shop", "shop.git", "Shop", "SHOP.GIT", "%73hop"])
def test_spellings_of_a_name_are_one_repository_and_leave_as_the_policy_spells_it(name):
    request = request_for("GET", f"{HOST}/ACME/{name}{FETCH}")
    found = GitSection([SHOP]).route(request)
    assert found.decision.allowed
    assert (found.decision.source, found.credential) == ("p:3", "TOKEN")
    assert found.outgoing(request).path in ("/acme/shop/info/refs", "/acme/shop.git/info/refs")


@pytest.mark.parametrize(
    "target",
    [
        f"/acme/shop-private{FETCH}",
        f"/acme/shop.wiki.git{FETCH}",
        f"/acme/shop/../secret{FETCH}",
        f"/acme/shop%2f..%2fsecret{FETCH}",
        f"/libs/..{FETCH}",
        f"/libs/%2e%2e{FETCH}",
        f"/libs/..git{FETCH}",
        f"/libs/a/b{FETCH}",
        f"/libs/a%2fb{FETCH}",
        f"/libs/a%252fb{FETCH}",
        f"/libs/a%5cb{FETCH}",
        f"/libs/a;b{FETCH}",
        f"//acme/shop{FETCH}",
        f"/acme/shop{FETCH}&service=git-receive-pack",
        f"/acme/shop{FETCH}&note=text",
        "/acme/shop/info/refs",
        "/acme/shop/info//refs",
        "/acme/shop/info/./refs",
        "/acme/shop/info%2frefs",
        "/acme/shop/INFO/REFS",
        "/acme/shop/HEAD",
        "/acme/shop.git/config",
        "/acme/shop/objects/info/packs",
        "/acme/shop/objects/pack/pack-1.pack",
        "/acme/shop/objects/ab/" + "c" * 38,
        "/acme/secret/info/lfs/objects/batch",
        "/acme/shop/info/lfs/objects/" + "c" * 64,
        "/acme/shop/info/lfs/locks?note=text",
        "/acme/shop/info/lfs/locks/1/unlock",
        "/acme/shop/git-upload-archive",
        "/acme/shop/git-receive-pack/",
        "/acme/shop/git-receive-pack;x",
        "/acme/shop/git-receive-pack.json",
        "/acme/shop/git-receive-pack?x",
        "/acme/shop/git%2dreceive%2dpack",
        "/acme/shop/x?service=git%2Dupload-pack",
    ],
)
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_every_other_git_route_on_the_host_is_refused_here(target, method):
    found = route(target, method)
    assert found.decision.reason in (Reason.PATH_NOT_ALLOWED, Reason.METHOD_NOT_ALLOWED)
    assert found.credential is None


def test_a_header_that_overrides_the_path_is_no_way_round():
    override = ((b"X-Original-URL", b"/acme/secret/git-upload-pack"),)
    assert route("/", "POST", override).decision.reason == Reason.PATH_NOT_ALLOWED


def test_a_git_body_makes_any_path_a_git_route():
    kind = ((b"Content-Type", b"application/x-git-receive-pack-request"),)
    assert route("/odd", "POST", kind).decision.reason == Reason.PATH_NOT_ALLOWED


@pytest.mark.parametrize(
    "target", ["/", "/acme/shop", "/acme/shop/pulls", "/api/v3/repos/acme/shop/commits/HEAD"]
)
def test_the_hosts_other_pages_are_left_to_allow(target):
    assert route(target) is None


def test_other_hosts_are_left_to_allow():
    assert route(f"/acme/shop{FETCH}", host="https://example.org") is None


@pytest.mark.parametrize(
    ("host", "reason"),
    [
        (f"{HOST}:8443", Reason.PORT_NOT_ALLOWED),
        ("http://git.example.com", Reason.PORT_NOT_ALLOWED),
        ("http://git.example.com:443", Reason.PROTOCOL_NOT_ALLOWED),
    ],
)
def test_another_port_or_scheme_is_no_way_round(host, reason):
    assert route(f"/acme/shop{FETCH}", host=host).decision.reason == reason


def test_fetch_only_may_post_a_fetch_and_may_not_push():
    assert route("/acme/docs/git-upload-pack", "POST").decision.allowed
    assert route(f"/acme/docs{PUSH}").decision.reason == Reason.REF_NOT_ALLOWED
    assert route("/acme/docs/git-receive-pack", "POST").decision.reason == Reason.REF_NOT_ALLOWED


def test_a_star_stands_for_one_name_and_gets_no_other_entrys_credential():
    found = route(f"/libs/left-pad.git{FETCH}")
    assert found.decision.allowed
    assert found.credential is None


def test_the_exact_entry_wins_in_either_order():
    every = Repository(url=f"{HOST}/acme/*", credential="READER")
    for order in ((every, SHOP), (SHOP, every)):
        assert route(f"/acme/shop{FETCH}", repositories=order).credential == "TOKEN"
        assert route(f"/acme/other{FETCH}", repositories=order).credential == "READER"


def test_only_the_protocols_headers_leave():
    sent = (
        (b"User-Agent", b"git/2 note"),
        (b"Git-Protocol", b"version=2:note"),
        (b"Accept-Encoding", b"gzip, note"),
        (b"Authorization", b"Basic note"),
        (b"X-HTTP-Method-Override", b"note"),
        (b"Cookie", b"note"),
    )
    request = request_for("GET", f"{HOST}/acme/shop{FETCH}", sent)
    headers = GitSection([SHOP]).route(request).outgoing(request).headers
    assert b"note" not in repr(headers).encode()
    assert header(headers, b"git-protocol") == b"version=2"


@pytest.mark.parametrize(
    ("secret", "login"), [(b"t0ken", b"x-access-token:t0ken"), (b"ann:pw", b"ann:pw")]
)
def test_the_credential_is_sent_as_basic(secret, login):
    assert route(f"/acme/shop{FETCH}").authorization(secret) == b"Basic " + base64.b64encode(login)


def test_ssh_remotes_go_to_the_server_that_lists_them():
    other = Repository(url=f"{HOST}:8443/team/tool-*")
    config = GitSection([SHOP, other]).client_settings("/etc/egress").git_config
    assert (f"url.{HOST}/.insteadOf", "git@git.example.com:") in config
    assert (f"url.{HOST}:8443/team/tool-.insteadOf", "git@git.example.com:team/tool-") in config


@pytest.mark.parametrize(
    ("fields", "hint"),
    [
        ({"url": "git@git.example.com:acme/shop.git"}, "HTTPS URL"),
        ({"url": "ssh://git.example.com/acme/shop"}, "HTTPS URL"),
        ({"url": "https://ann:pw@git.example.com/acme/shop"}, "credential"),
        ({"url": HOST}, "does not name a repository"),
        ({"url": f"{HOST}/acme/../shop"}, "does not name a repository"),
        ({"url": f"{HOST}/*/shop"}, "last part"),
        ({"url": f"{HOST}/acme/shop?x"}, "no ?"),
        ({"url": "http://git.example.com/a/b", "credential": "T"}, "plain HTTP"),
        ({"url": SHOP.url, "push": ("a b",)}, "not a ref"),
        ({"url": SHOP.url, "delete": ("",)}, "not a ref"),
        ({"url": SHOP.url, "push": ("agent/",)}, "not a ref"),
    ],
)
def test_a_bad_entry_says_what_is_wrong(fields, hint):
    with pytest.raises(ValueError, match=hint.replace("?", r"\?")):
        ListedRepository(Repository(**fields))
