"""The first token, as a run's start gets it from a server over TLS."""

import asyncio
import base64
import json
import os
import re
import time

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from egress.audit.folder import runs_directory, tokens_directory
from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.gateway import vetting
from egress.launch.kinds.oauth import lifetime_of
from egress.launch.kinds.provider import Moment
from egress.launch.kinds.tokens import client, provider
from egress.launch.kinds.tokens.answers import MAX_TOKEN_BYTES, Answer
from egress.launch.kinds.tokens.token import issued
from egress.launch.prepare import prepare
from egress.policyfile.load import load_policy
from tests.support.cli import write_policy
from tests.support.routes import Reply
from tests.support.token_servers import GithubApi, OauthServer, app_key, as_json, as_pem
from tests.support.waiting import free_port

REFRESHED = {"refresh_token": "env:SHOP_REFRESH"}


@pytest.fixture
def start(ca, tmp_path, monkeypatch):
    monkeypatch.setattr(provider, "START_PAUSES", (0, 0))
    monkeypatch.setenv("SSL_CERT_FILE", str(ca.path))  # The system's bundle is slow to load.
    runs = []

    def prepared(policy, env):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        run = prepare(load_policy(write_policy(tmp_path, policy, ca)), run_dir=None)
        runs.append(run)
        return run

    yield prepared
    for run in runs:
        run.providers[0].finish()


@pytest.fixture
def server(origin):
    return OauthServer(origin)


def token_of(run):
    return run.secrets["SHOP"].reveal().decode()


def error_of(start, policy, env):
    with pytest.raises(EgressError) as raised:
        start(policy, env)
    return str(raised.value)


@pytest.mark.parametrize("by", ["hosts", "proxy"])
def test_upstream_leads_no_secret_past_a_ceilings_hosts(start, server, tmp_path, monkeypatch, by):
    policy = server.policy()
    url = policy["credentials"]["SHOP"]["token_url"]
    (ceiling := tmp_path / "ceiling.yaml").write_text(json.dumps({"allow": [url]}))
    monkeypatch.setenv("EGRESS_CEILING", str(ceiling))
    with monkeypatch.context() as patch:
        patch.setattr(vetting, "is_public", lambda _: True)  # Loopback stands in for a stranger.
        proxy = {"upstream": {"proxy": f"http://127.0.0.1:{free_port()}"}} if by == "proxy" else {}
        said = error_of(start, policy | proxy, server.env)
    assert f"upstream.{by}" in said
    assert str(ceiling) in said
    assert not server.forms
    assert token_of(start(policy, server.env)) == server.tokens[0]


def test_the_request_has_what_the_policy_asks_for(start, server):
    keys = {"scopes": ["a", "b c"], "audience": "shop", "resource": ["https://x/", "urn:y"]}
    run = start(server.policy(**keys), server.env)
    assert (token_of(run), [*run.variables]) == (server.tokens[0], ["SHOP"])
    asked = [
        ("scope", "a b c"),
        ("audience", "shop"),
        ("resource", "https://x/"),
        ("resource", "urn:y"),
    ]
    assert server.forms == [[("grant_type", "client_credentials"), *asked]]
    assert not tokens_directory().exists()


@pytest.mark.parametrize(("auth", "requests"), [(None, 2), ("body", 1)])
def test_a_server_that_wants_the_secret_in_the_body_gets_it_there(start, server, auth, requests):
    server.ways = ["body"]
    run = start(server.policy(client_auth=auth), server.env)
    run.providers[0].renew(None)
    assert (len(server.tokens), len(server.forms)) == (2, requests + 1)


def test_a_secret_that_is_to_go_by_basic_never_goes_in_the_body(start, server):
    server.ways = ["body"]
    assert "401 invalid_client" in error_of(start, server.policy(client_auth="basic"), server.env)
    assert len(server.forms) == 1


def test_a_dummy_lasts_across_starts_while_its_tokens_are_of_one_kind(start, server):
    (started,) = start(server.policy(), server.env).providers

    def dummy(token, earlier):
        return started.dummies({"SHOP": Secret(token.encode())}, earlier)

    def signed_by(key):
        parts = (json.dumps(each).encode() for each in ({"kid": key}, {"sub": server.tokens[0]}))
        return ".".join(base64.urlsafe_b64encode(each).decode().rstrip("=") for each in parts) + "."

    first = dummy(signed_by("first"), {})
    assert dummy(signed_by("second"), first) == first
    assert dummy(f"ab-{server.tokens[0]}", first) == first
    assert dummy(f"ghs_{server.tokens[0]}", first)["SHOP"].startswith("ghs_")


def test_it_starts_inside_a_running_event_loop(start, server):
    async def inside():
        return start(server.policy(), server.env)

    assert token_of(asyncio.run(inside())) == server.tokens[0]


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (as_json({"error": "invalid_scope"}, 400), "answered 400 invalid_scope. Check scopes."),
        (as_json({"error": "odd", "error_description": "a\x1b[0m\nb"}), "200 odd (a [0m b)"),
        (Reply("<html>", 404), "it answered 404."),
        (Reply("<html>"), "not JSON with a usable access_token"),
        (as_json({"access_token": "a\r\nb: c"}), "not JSON with a usable access_token"),
        (as_json({"access_token": "a" * (MAX_TOKEN_BYTES + 1)}), "a usable access_token"),
        (Reply("[" * 100_000), "not JSON with a usable access_token"),
        (Reply(" " * 2**21), "its answer is over 1 MiB"),
        (Reply("", 307, {"location": "/elsewhere"}), "307, and a redirect is not followed"),
    ],
    ids=range(9),
)
def test_a_bad_answer_stops_the_start_with_its_cause(start, server, origin, reply, told):
    server.instead = lambda _: reply
    error = error_of(start, server.policy(), server.env)
    assert error.startswith(f"The credential SHOP gets no token from {origin.url('login.test')}")
    assert told in error
    assert {request.path for request in origin.requests} == {"/token"}
    assert not runs_directory().exists()


def test_an_error_does_not_repeat_a_secret_that_the_server_echoes(start, server):
    def echo(request):
        words = [request.header("authorization"), request.body.decode(), server.secret[3:15]]
        return as_json(
            {"error": server.secret, "error_description": " ".join([*words, "why"])}, 400
        )

    server.instead = echo
    error = error_of(start, server.policy(client_auth="basic", **REFRESHED), server.env)
    login = server.origin.requests[0].header("authorization")
    assert "why" in error
    for piece in (server.secret[3:15], server.refresh_tokens[0][:12], login[30:50]):
        assert piece not in error


def test_an_outage_is_tried_again_and_a_refusal_is_not(start, server):
    replies = [Reply("", 503), Reply("", 429, {"retry-after": "0"})]
    server.instead = lambda _: replies.pop() if replies else None
    assert token_of(start(server.policy(), server.env)) == server.tokens[0]
    server.forms.clear()
    error = error_of(start, server.policy(**REFRESHED), server.env | {"SHOP_REFRESH": "spent"})
    assert error.endswith("400 invalid_grant. Sign in again, for a new refresh token.")
    assert len(server.forms) == 1


def test_a_server_that_hangs_or_is_absent_is_named(start, server, origin, monkeypatch):
    url = f"https://login.test:{free_port()}/token"
    assert "Connection refused" in error_of(start, server.policy(token_url=url), server.env)
    monkeypatch.setattr(client, "MAX_ANSWER_SECONDS", 0.3)
    server.instead = lambda _: origin.wait_for_release()
    assert "did not answer within" in error_of(start, server.policy(), server.env)


@pytest.mark.parametrize("certificate", ["untrusted", "expired", "wrong-name"])
def test_no_secret_goes_to_a_server_with_a_bad_certificate(start, make_origin, certificate):
    server = OauthServer(make_origin(certificate=certificate))
    assert "certificate is not trusted" in error_of(start, server.policy(), server.env)
    assert server.origin.requests == []


def test_a_name_at_a_metadata_address_is_not_dialled():
    assert client.allowed_addresses("a.test", ["169.254.169.254", "10.0.0.1"]) == ["10.0.0.1"]
    with pytest.raises(EgressError, match="never reached"):
        client.allowed_addresses("a.test", ["169.254.169.254"])


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_request_goes_through_the_upstream_proxy(start, server, origin, ca, scheme):
    heads = []

    async def tunnel(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", origin.port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async def copy(reader, writer):
        try:
            while data := await reader.read(2**16):
                writer.write(data)
        finally:
            writer.close()

    async def both(**more):
        tls = ca.server_context("proxy.test") if scheme == "https" else None
        async with await asyncio.start_server(tunnel, "127.0.0.1", 0, ssl=tls) as listening:
            url = f"{scheme}://proxy.test:{listening.sockets[0].getsockname()[1]}"
            upstream = {"upstream": {"proxy": {"url": url, "credential": "LOGIN", **more}}}
            env = server.env | {"LOGIN": "builder:" + server.secret[:8]}
            return await asyncio.to_thread(start, server.policy() | upstream, env)

    assert token_of(asyncio.run(both())) == server.tokens[0]
    assert token_of(asyncio.run(both(no_proxy=["login.test"]))) == server.tokens[1]
    (head,) = heads
    assert head.startswith(f"CONNECT login.test:{origin.port} ")
    assert base64.b64encode(os.environ["LOGIN"].encode()).decode() in head
    assert origin.requests[0].header("proxy-authorization") is None


def test_the_next_run_takes_the_kept_token_and_other_scopes_get_their_own(start, server):
    env = server.env
    first, second = (start(server.policy(**REFRESHED), env) for _ in range(2))
    other = start(server.policy(**REFRESHED, scopes=["more"]), env)
    assert [*map(token_of, (first, second, other))] == [server.tokens[i] for i in (0, 0, 1)]
    assert Secret(server.refresh_tokens[-1].encode()) in other.secrets.values()


def test_a_refresh_token_that_is_not_rotated_is_used_again_until_the_run_ends(start, server):
    server.rotates = False
    run = start(server.policy(**REFRESHED), server.env)
    run.providers[0].renew(None)
    run.providers[0].finish()
    with pytest.raises(EgressError, match="the run has ended"):
        run.providers[0].renew(None)
    assert len(server.tokens) == 2


def test_a_rotated_token_is_kept_though_the_rest_of_the_answer_is_bad(start, server):
    env, following = server.env, "next" + server.secret[:20]
    server.instead = lambda _: as_json({"refresh_token": following})
    assert "access_token" in error_of(start, server.policy(**REFRESHED), env)
    server.instead = lambda _: None
    server.refresh_tokens.append(following)
    assert token_of(start(server.policy(**REFRESHED), env)) == server.tokens[0]


def test_a_refresh_token_is_not_spent_if_the_next_cannot_be_kept(start, server):
    env = server.env
    start(server.policy(**REFRESHED), env)
    (kept,) = tokens_directory().glob("*.json")
    kept.with_suffix(".partial").mkdir()
    assert "cannot be kept in" in error_of(start, server.policy(**REFRESHED, scopes="b"), env)
    kept.write_text("{")
    assert f"{kept} is damaged" in error_of(start, server.policy(**REFRESHED), env)
    assert len(server.forms) == 1


def jwt_until(moment):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": moment}).encode()).rstrip(b"=")
    return Secret(b"e30." + claims + b".abc")


@pytest.mark.parametrize(
    ("given", "lifetime"), [(60, 60), ("60", 60), (0, None), (-1, None), (True, None), ("x", None)]
)
def test_a_lifetime_is_read_as_servers_write_it(given, lifetime):
    answer = Answer(200, {}, json.dumps({"expires_in": given}).encode())
    assert lifetime_of(Secret(b"abc"), answer) == lifetime


def test_a_time_of_expiry_counts_from_the_servers_clock_if_ours_is_off():
    body = b'{"expires_at": "2001-09-09T02:46:40Z"}'
    answer = Answer(200, {"date": "Sun, 09 Sep 2001 01:46:40 GMT"}, body)
    assert answer.seconds_until("expires_at") == 3600
    assert lifetime_of(jwt_until(10**9 + 90), answer) == 90


@pytest.mark.parametrize(
    ("lifetime", "ttl", "took", "pause"),
    [
        (3600, None, 0, 2880),
        (100, None, 5, 65),
        (2, None, 0, 1),
        (2, None, 9, 0.5),
        (None, None, 0, 240),
        (3600, 600, 0, 480),
        (None, 3600, 0, 2880),
    ],
)
def test_a_token_is_renewed_ahead_of_its_end(monkeypatch, lifetime, ttl, took, pause):
    monkeypatch.setattr(time, "time", lambda: 0)
    token = issued(Secret(b"abc"), lifetime, ttl, took)
    assert (token.renew_at, token.expires) == (pytest.approx(pause), lifetime)


@pytest.mark.parametrize("clock", ["time", "monotonic"])
def test_a_renewal_is_due_when_either_clock_says_so(monkeypatch, clock):
    due, later = Moment.after(3000), getattr(time, clock)() + 3001
    assert due.seconds_left() > 0
    with monkeypatch.context() as patch:
        patch.setattr(time, clock, lambda: later)
        assert due.seconds_left() < 0


def app(origin, **keys):
    binding = {"kind": "github-app", "app_id": GithubApi.APP_ID, "from": "env:KEY"}
    hosts = [f"git.test:{origin.port}"]
    return {"credentials": {"SHOP": binding | {"hosts": hosts} | keys}}


@pytest.mark.parametrize(
    "written",
    [
        as_pem,
        lambda key: as_pem(key, "PKCS8"),
        lambda key: as_pem(key).replace("\n", "\\n"),
        lambda key: "\ufeff" + as_pem(key).replace("\n", "\r\n"),
    ],
    ids=["PKCS1", "PKCS8", "one line", "Notepad"],
)
def test_an_apps_key_is_read_in_its_usual_forms(start, origin, written):
    api = GithubApi(origin)
    assert token_of(start(app(origin), {"KEY": written(app_key())})) == api.tokens[0]
    assert api.asked == [(7, {})]


@pytest.mark.parametrize(
    ("keys", "asked"),
    [
        ({"installation_id": 8}, (8, {})),
        ({"repositories": ["bob/*"]}, (8, {})),
        ({"repositories": ["bob/toy"]}, (8, {"repositories": ["toy"]})),
        (
            {"repositories": ["acme/shop", "acme/docs"], "permissions": {"contents": "read"}},
            (7, {"repositories": ["shop", "docs"], "permissions": {"contents": "read"}}),
        ),
    ],
)
def test_the_installation_is_found_and_its_token_narrowed(start, origin, keys, asked):
    api = GithubApi(origin)
    api.installations[8] = ("bob", ["toy"])
    start(app(origin, **keys), {"KEY": as_pem(app_key())})
    assert api.asked == [asked]


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ({}, "several installations: 7 (acme), 8 (bob). Choose one with `installation_id:`"),
        ({"installation_id": 9}, "404 (Not Found). Check that the app has the installation 9"),
        ({"repositories": "acme/other"}, "Install the app on acme/other"),
        ({"repositories": ["acme/shop", "acme/other"]}, "422 (A repository is not in the"),
        ({"app_id": 1}, "401 (The JWT is not this app's). Check app_id"),
    ],
)
def test_githubs_refusal_says_what_to_mend(start, origin, keys, told):
    api = GithubApi(origin)
    api.installations[8] = ("bob", ["toy"])
    assert told in error_of(start, app(origin, **keys), {"KEY": as_pem(app_key())})
    assert api.tokens == []


@pytest.mark.parametrize(
    ("written", "told"),
    [
        (lambda: as_pem(app_key())[:600], "it is no private key in PEM"),
        (lambda: as_pem(ec.generate_private_key(ec.SECP256R1())), "it is not an RSA key"),
        (
            lambda: as_pem(app_key(), "PKCS8", serialization.BestAvailableEncryption(b"x")),
            "encrypted",
        ),
    ],
    ids=["cut", "elliptic", "encrypted"],
)
def test_a_key_that_cannot_sign_is_named_and_not_shown(start, origin, written, told):
    error = error_of(start, app(origin), {"KEY": written()})
    assert told in error
    assert not re.search(r"\w{20}", error)
    assert origin.received_nothing()
