"""Renewed tokens through the real proxy, with servers that check them."""

import os
import signal
import stat
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from egress.audit.folder import tokens_directory
from tests.support.cli import EGRESS, egress, environment, write_policy
from tests.support.git_server import GitServer
from tests.support.routes import Reply
from tests.support.token_servers import (
    INVALID_TOKEN,
    GithubApi,
    OauthServer,
    app_key,
    as_json,
    as_pem,
)
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

REFRESHED = {"refresh_token": "env:SHOP_REFRESH"}


def bearer(running, name="SHOP"):
    return {"Authorization": f"Bearer {running.dummy(name)}"}


def me(running, server, body=None):
    url = server.origin.url("api.test", "/me")
    return running.request("POST" if body else "GET", url, bearer(running), body)


def statuses_under_load(proxies, server, until):
    """Three clients for each proxy ask without a pause."""
    done = threading.Event()

    def ask(running):
        statuses = set()
        with closing(running.connection("api.test", server.origin.port)) as connection:
            while not done.is_set():
                connection.request("POST", "/me", b"order", bearer(running))
                response = connection.getresponse()
                statuses.add((response.status, response.read()))
        return statuses

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(ask, running) for running in proxies * 3]
        try:
            wait_for(until)
        finally:
            done.set()
    return set().union(*(client.result() for client in clients))


def everything_written(running):
    files = [path for path in running.folder.rglob("*") if path.is_file()]
    return running.stderr + "".join(path.read_text(errors="replace") for path in files)


def test_no_request_fails_though_each_token_ends_the_one_before(proxy, origin):
    server = OauthServer(origin, revokes=True)
    server.afterwards = lambda: time.sleep(0.05)
    running = proxy(server.policy(ttl="0.6s"), env=server.env)
    seen = statuses_under_load([running], server, lambda: len(set(server.accepted)) >= 6)
    assert seen == {(200, b"order")}
    assert server.refused == []
    first, *later = running.stop().records("credential", name="SHOP")
    assert (first["action"], first["url"]) == ("minted", origin.url("login.test", "/token"))
    assert first["seq"] < running.records("request")[0]["seq"]
    assert len(later) >= 5
    assert {each["action"] for each in later} == {"renewed"}
    assert "Z token    SHOP renewed" in egress("log", running.folder).stdout
    assert egress("verify", running.folder).status == 0


def test_no_secret_reaches_the_workload_or_a_file_of_the_run(proxy, origin):
    server = OauthServer(origin, lifetime=1)
    running = proxy(server.policy(**REFRESHED), env=server.env)
    wait_for(lambda: len(running.records("credential")) >= 3)
    real = [server.secret, *server.refresh_tokens[:4], *server.tokens[:3]]
    origin.routes["/echo-all"] = lambda _: Reply(" ".join(["start", *real, "end"]))
    first, *echoed, last = running.request("GET", origin.url("api.test", "/echo-all")).text.split()
    assert (first, last, len(echoed)) == ("start", "end", len(real))
    assert set(echoed).isdisjoint(real)
    assert echoed[-3:] == [running.dummy("SHOP")] * 3
    for value in real:
        assert me(running, server, f"note={value}").refusal == "leak"
    assert server.accepted == []
    assert me(running, server, "note=none").text == "note=none"
    asked = running.request("POST", origin.url("login.test", "/token"), body="from=workload")
    assert asked.refusal == "host-not-allowed"
    assert [("from", "workload")] not in server.forms
    written = everything_written(running.stop())
    assert [value for value in real if value in written] == []


def test_two_runs_side_by_side_and_the_next_keep_one_rotating_sign_in(proxy, origin):
    server = OauthServer(origin, revokes=True, ways=["none"])
    policy, env = server.policy(**REFRESHED, ttl="1s", **{"from": None}), server.env
    with ThreadPoolExecutor(2) as pool:
        both = list(pool.map(lambda _: proxy(policy, env=env), range(2)))
    seen = statuses_under_load(both, server, lambda: len(set(server.accepted)) >= 4)
    assert seen == {(200, b"order")}
    actions = [each["action"] for running in both for each in running.stop().records("credential")]
    assert "reused" in actions
    assert me(proxy(policy, env=env), server).status == 200
    assert server.signed_in
    kept = [tokens_directory(), *tokens_directory().iterdir()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in kept} == {0o700, 0o600}


def test_a_run_that_ends_during_a_renewal_still_keeps_the_next_refresh_token(proxy, origin):
    server = OauthServer(origin, lifetime=1)
    running = proxy(server.policy(**REFRESHED), env=server.env)
    waiting = threading.Event()
    server.afterwards = lambda: (waiting.set(), origin.wait_for_release())
    assert waiting.wait(60)
    running.process.terminate()
    running.wait_for_record("end")
    with pytest.raises(subprocess.TimeoutExpired):
        running.process.wait(2)
    server.afterwards = lambda: None
    origin.release()
    running.process.wait(60)
    following = proxy(server.policy(**REFRESHED), env=server.env)
    following.wait_for_record("credential", action="renewed")
    assert server.signed_in


def test_ctrl_c_during_the_start_still_keeps_the_next_refresh_token(proxy, origin, ca, tmp_path):
    server, waiting = OauthServer(origin), threading.Event()
    server.afterwards = lambda: (waiting.set(), origin.wait_for_release())
    policy = server.policy(**REFRESHED)
    command = [*EGRESS, "proxy", "--listen", "0", "--policy", write_policy(tmp_path, policy, ca)]
    with subprocess.Popen(command, env=environment(server.env)) as starting:
        assert waiting.wait(60)
        starting.send_signal(signal.SIGINT)
        with pytest.raises(subprocess.TimeoutExpired):
            starting.wait(0.5)
        origin.release()
        starting.wait(60)
    assert me(proxy(policy, env=server.env), server).status == 200
    assert len(server.forms) == 1


def test_a_token_that_a_host_refuses_is_renewed_and_the_request_sent_again(proxy, origin):
    server = OauthServer(origin)
    server.tells_lifetime = False
    running = proxy(server.policy(), env=server.env)
    for count in (2, 3):
        server.valid_until.clear()
        assert me(running, server, "x" * 300_000).text == "x" * 300_000
        assert len(server.tokens) == count
    assert [each["status"] for each in running.records("response")] == [401, 200] * 2
    assert [each["id"] for each in running.records("request", path="/me")] == [
        each["id"] for each in running.records("response")
    ]

    origin.routes["/never"] = lambda _: Reply("not you", 401)
    for _ in range(5):
        answer = running.request("GET", origin.url("api.test", "/never"), bearer(running))
        assert (answer.status, answer.text) == (401, "not you")
    assert len(server.tokens) == 4


def test_a_write_that_ends_in_a_bare_401_or_a_token_in_a_field_is_not_sent_twice(proxy, origin):
    server = OauthServer(origin)
    policy = server.policy()
    policy["credentials"]["FIELD"] = server.binding(**{"in": ["field:token"]})
    running = proxy(policy, env=server.env)
    origin.routes["/pay"] = lambda asked: Reply(f"paid: {server.accepts(asked)}", 401)
    answer = running.request("POST", origin.url("api.test", "/pay"), bearer(running), "10")
    assert (answer.status, answer.text) == (401, "paid: True")
    assert me(running, server).status == 200
    assert server.accepted == server.tokens[0::2]

    origin.routes["/form"] = lambda _: Reply("") if server.tokens[3:] else INVALID_TOKEN
    url, body = origin.url("api.test", "/form"), f"token={running.dummy('FIELD')}"
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert [running.request("POST", url, headers, body).status for _ in range(2)] == [401, 200]
    sent = [request.body.decode() for request in origin.requests if request.path == "/form"]
    assert sent == [f"token={token}" for token in server.tokens[1::2]]


def test_the_old_token_serves_while_the_server_fails_or_hangs(proxy, origin):
    server = OauthServer(origin)
    running = proxy(server.policy(ttl="0.5s"), env=server.env)
    server.instead = lambda _: as_json({"error": "temporarily_unavailable"}, 503)
    failed = running.wait_for_record("credential", action="failed")
    assert "503 temporarily_unavailable" in failed["error"]
    assert me(running, server).status == 200
    hanging = threading.Event()
    server.instead = lambda _: (hanging.set(), origin.wait_for_release())[0]
    assert hanging.wait(60)
    assert me(running, server).status == 200
    assert server.accepted == server.tokens[-1:] * 2
    server.instead = lambda _: None
    origin.release()
    wait_for(lambda: "SHOP has a new token" in running.stderr)
    assert running.stderr.count("Egress keeps trying, and the last one stays in use until") == 1


def test_an_expired_token_is_not_sent_and_a_request_waits_or_is_told_why(proxy, origin):
    server = OauthServer(origin, lifetime=1)
    running = proxy(server.policy(), env=server.env)

    def wait_for_expiry():
        wait_for(lambda: time.time() > max(server.valid_until.values()) + 0.5)

    os.kill(running.process.pid, signal.SIGSTOP)  # As when a laptop sleeps.
    with ThreadPoolExecutor(1) as pool:
        try:
            wait_for_expiry()
            waiting = pool.submit(me, running, server)
            assert running.request("GET", origin.url("api.test", "/me")).text == "no"
        finally:
            os.kill(running.process.pid, signal.SIGCONT)
        assert waiting.result().status == 200
    assert server.refused == [""]

    server.secret = "changed"
    running.wait_for_record("credential", action="failed")
    wait_for_expiry()
    assert running.request("GET", origin.url("api.test", "/me")).text == "no"
    answer = me(running, server)
    assert answer.status == 502
    assert "the token of SHOP has expired" in answer.text
    assert "401 invalid_client" in answer.text
    assert (len(server.accepted), server.refused) == (1, ["", ""])


@pytest.fixture
def github(origin, tmp_path):
    api, git = GithubApi(origin, lifetime=3), GitServer(origin, tmp_path, prefix="/acme")
    git.create("acme/shop")
    serve = origin.routes["/acme/*"]
    origin.routes["/acme/*"] = lambda asked: serve(asked) if api.accepts(asked) else Reply("", 401)
    return api, git


def test_an_apps_token_serves_git_and_the_api_and_its_key_stays_in(proxy, origin, github, tmp_path):
    api, git = github
    pem, url = as_pem(app_key()), git.url("acme/shop", "api.git.test")
    app = {"kind": "github-app", "app_id": api.APP_ID, "from": "env:KEY", "hosts": ["api.test"]}
    policy = {
        "allow": [f"api.test:{origin.port}"],
        "git": [{"repo": url, "credential": "SHOP"}],
        "credentials": {"SHOP": app | {"api_url": origin.url("git.test", "/api/v3")}},
    }
    running = proxy(policy, env={"KEY": pem})
    seen = statuses_under_load([running], api, lambda: len(set(api.accepted)) >= 3)
    assert seen == {(200, b"order")}
    assert running.dummy("SHOP").startswith("ghs_")
    cloned = running.run("git", "clone", url, tmp_path / "clone")
    assert (tmp_path / "clone/README").exists(), cloned.stderr
    assert api.asked[0] == (7, {"repositories": ["shop"]})

    lines, origin.routes["/key"] = pem.splitlines(), lambda _: Reply(pem)
    echoed = running.request("GET", origin.url("api.test", "/key")).text
    assert len(echoed) == len(pem)
    assert [line for line in lines[1:-1] if line in echoed] == []
    count = len(api.accepted)
    for text in (pem, "".join(lines[1:-1]), lines[15]):
        assert me(running, api, text).refusal == "leak"
    assert len(api.accepted) == count
    written = everything_written(running.stop())
    assert [line for line in [*lines[1:-1], *api.tokens] if line in written] == []


def test_a_registry_gets_the_current_token(proxy, origin):
    server = OauthServer(origin, lifetime=1, revokes=True)
    page = Reply("<html></html>", headers={"content-type": "text/html"})
    origin.routes["/simple/*"] = lambda asked: page if server.accepts(asked) else Reply("", 401)
    index = origin.url("index.test", "/simple/")
    policy = {
        "registries": {"pypi": {"url": index, "credential": "SHOP"}},
        "credentials": {"SHOP": server.binding(hosts=None)},
    }
    running = proxy(policy, env=server.env)
    running.wait_for_record("credential", action="renewed")
    assert running.request("GET", f"{index}gear/").status == 200
    assert server.accepted[0] in server.tokens[1:]
