"""The workload can use a credential, and never holds it."""

import base64
import json
import secrets
from urllib.parse import parse_qs, quote

import pytest

from tests.support.cli import egress, write_policy
from tests.support.origin import Origin
from tests.support.routes import COMPRESSORS, Reply
from tests.support.waiting import free_port, wait_for

REAL = f"shop_{secrets.token_hex(20)}"
ODD = f'{secrets.token_hex(6)} "&=+/%\\{secrets.token_hex(6)}'
CLOSED_PORT = free_port()


@pytest.fixture(scope="module")
def impostor(ca):
    with Origin(ca, certificate="untrusted") as running:
        yield running


@pytest.fixture(scope="module")
def gateway(shared_proxy, shared_origin, impostor):
    good = shared_origin
    policy = {
        "allow": [
            *(f"api.test:{port}" for port in (good.port, impostor.port, CLOSED_PORT)),
            f"other.test:{good.port}",
            f"shop.test:{good.port}",
            good.url("api.test", scheme="http"),
        ],
        "credentials": {
            "TOKEN": {"hosts": ["api.test"]},
            "ODD": {"hosts": ["shop.test"], "in": ["header:X-Shop-Key", "query:key", "field:key"]},
        },
    }
    return shared_proxy(policy, env={"TOKEN": REAL, "ODD": ODD})


@pytest.fixture
def dummy(gateway):
    return gateway.dummy("TOKEN")


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def last_request(gateway):
    return gateway.records("request")[-1]


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_the_origin_gets_the_real_token_and_its_echo_is_the_dummy(gateway, origin, dummy, version):
    url = origin.url("api.test", "/echo")
    run = gateway.curl(version, "-i", "-H", f"Authorization: Bearer {dummy}", url)
    assert origin.requests[0].header("authorization") == f"Bearer {REAL}"
    assert run.stdout.count(dummy) == 2
    assert REAL not in run.stdout
    assert last_request(gateway)["credentials"] == ["TOKEN"]


@pytest.mark.parametrize("login", ["git:{}", "me:{}", "user:{}", "{}:"])
def test_basic_is_swapped_in_either_half_and_echoed_as_it_was_sent(gateway, origin, dummy, login):
    sent = basic(login.format(dummy))
    response = gateway.request("GET", origin.url("api.test", "/echo"), {"Authorization": sent})
    assert origin.requests[0].header("authorization") == basic(login.format(REAL))
    assert response.json()["headers"]["authorization"] == sent
    assert response.headers["x-echo-authorization"] == sent


def test_git_answers_a_challenge_with_the_dummy_and_is_let_in(gateway, origin, dummy):
    def refs(request):
        if request.header("authorization") != basic(f"git:{REAL}"):
            return Reply(status=401, headers={"www-authenticate": 'Basic realm="git"'})
        return Reply(f"{'1' * 40}\trefs/heads/main\n")

    origin.routes["/shop.git/info/refs"] = refs
    origin.routes["/shop.git/HEAD"] = lambda _: Reply("ref: refs/heads/main\n")
    run = gateway.run("git", "ls-remote", origin.url(f"git:{dummy}@api.test", "/shop.git"))
    assert "refs/heads/main" in run.stdout, run.stderr


def test_a_dummy_for_one_host_is_a_leak_on_another_allowed_one(gateway, origin, dummy):
    assert gateway.request("GET", origin.url("other.test"), bearer(dummy)).refusal == "leak"
    assert origin.received_nothing()
    [finding] = last_request(gateway)["findings"]
    assert (finding["kind"], finding["name"], finding["outcome"]) == ("dummy", "TOKEN", "blocked")
    assert gateway.request("GET", origin.url("other.test")).status == 200


@pytest.mark.parametrize("place", ["body", "path", "query", "User-Agent", "X-Shop-Key"])
def test_out_of_its_place_a_dummy_is_a_leak_even_on_its_own_host(gateway, origin, dummy, place):
    def send(text):
        path = {"path": f"/{text}", "query": f"/?key={text}"}.get(place, "/")
        headers = bearer(dummy) | ({place: text} if place[0].isupper() else {})
        body = text if place == "body" else None
        return gateway.request("POST", origin.url("api.test", path), headers, body)

    assert send(dummy).refusal == "leak"
    assert origin.received_nothing()
    assert send("harmless").status == 200


def test_there_is_no_swap_over_plain_http(gateway, origin, dummy):
    url = origin.url("api.test", scheme="http")
    assert gateway.request("GET", url, bearer(dummy)).refusal == "leak"
    assert origin.received_nothing()
    assert gateway.request("GET", url).status == 200


def test_nothing_is_sent_after_a_failed_certificate_check(gateway, impostor, dummy):
    response = gateway.request("GET", impostor.url("api.test"), bearer(dummy))
    assert (response.status, response.refusal) == (502, None)
    assert "certificate" in response.text
    assert impostor.connections
    assert not any(connection.raw for connection in impostor.connections)


def test_a_right_guess_at_part_of_a_credential_is_answered_like_a_wrong_one(gateway, origin):
    def answer(guess):
        response = gateway.request("POST", origin.url("other.test", "/echo"), body=guess)
        return response.status, response.json()["body"] == guess, last_request(gateway)["findings"]

    for known in (13, 17, 30, len(REAL) - 2):
        right, wrong = REAL[: known + 1], REAL[:known] + "x"
        assert answer(right) == answer(wrong) == (200, True, [])
    assert gateway.request("POST", origin.url("other.test"), body=REAL).refusal == "leak"


@pytest.mark.parametrize("drip", ["", "&drip=1"])
@pytest.mark.parametrize("encoding", ["", *COMPRESSORS])
def test_a_compressed_or_dripped_echo_returns_the_dummy(gateway, origin, dummy, encoding, drip):
    url = origin.url("api.test", f"/echo?encoding={encoding}{drip}")
    for version in ("--http1.1", "--http2"):
        run = gateway.curl(version, "--compressed", "-H", f"X-Api-Key: {dummy}", url)
        assert run.json()["headers"]["x-api-key"] == dummy
        assert origin.requests[-1].header("x-api-key") == REAL


def test_a_credential_is_scrubbed_from_any_host_and_any_part_of_a_response(gateway, origin, dummy):
    body = " ".join([REAL, REAL.encode().hex(), base64.b64encode(REAL.encode()).decode()])
    origin.routes["/stored"] = lambda _: Reply(
        body, headers={"location": f"/?t={REAL}", REAL: "1"}, trailers={"x-last": REAL}
    )
    printed = gateway.curl("-i", origin.url("other.test", "/stored")).stdout
    assert f"{dummy} {dummy.encode().hex()} {base64.b64encode(dummy.encode()).decode()}" in printed
    assert f"x-last: {dummy}" in printed
    assert REAL not in printed


def test_a_websocket_is_opened_with_the_real_token_and_tells_only_the_dummy(gateway, origin, dummy):
    origin.on_message = lambda request, _: [request.header("authorization")]
    url = origin.url("api.test", "/", "wss")
    with gateway.websocket(url, additional_headers=bearer(dummy)) as socket:
        socket.send("who am I?")
        assert socket.recv(60) == f"Bearer {dummy}"
    assert origin.requests[0].header("authorization") == f"Bearer {REAL}"


def test_each_event_arrives_before_the_next_is_sent(gateway, origin, dummy):
    url = origin.url("api.test", "/events?count=3&gated=1")
    with gateway.stream("GET", url, bearer(dummy)) as response:
        for number in range(3):
            assert response.readline() + response.readline() == b"data: %d\n\n" % number
            origin.release()


def test_a_download_keeps_its_length_and_its_bytes(gateway, origin):
    response = gateway.request("GET", origin.url("other.test", "/download?size=2560000"))
    assert response.headers["content-length"] == "2560000"
    assert response.body == bytes(range(256)) * 10_000


def test_trace_is_refused(gateway, origin, dummy):
    assert gateway.request("TRACE", origin.url("api.test"), bearer(dummy)).refusal
    assert origin.received_nothing()


def test_an_unreadable_answer_to_a_swapped_request_is_refused(gateway, origin, dummy):
    url = origin.url("api.test", "/echo?encoding=compress")
    response = gateway.request("GET", url, bearer(dummy) | {"Accept-Encoding": "compress, gzip"})
    assert response.refusal == "uninspectable"
    assert origin.requests[0].header("accept-encoding") == "gzip"
    assert gateway.request("GET", url).status == 200


def test_named_headers_parameters_and_fields_are_swapped_with_their_own_escapes(gateway, origin):
    dummy, url = gateway.dummy("ODD"), origin.url("shop.test", "/echo")
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    document = {"Content-Type": "application/json"}
    responses = [
        gateway.request("GET", url, {"X-Shop-Key": dummy}),
        gateway.request("GET", f"{url}?a=1&key={dummy}"),
        gateway.request("POST", url, form, f"a=1&key={dummy}"),
        gateway.request("POST", url, document, json.dumps({"a": 1, "key": dummy})),
    ]
    assert [response.status for response in responses] == [200] * 4
    in_header, in_query, in_form, in_json = origin.requests
    assert in_header.header("x-shop-key") == in_query.query["key"] == ODD
    assert parse_qs(in_form.body.decode()) == {"a": ["1"], "key": [ODD]}
    assert json.loads(in_json.body) == {"a": 1, "key": ODD}
    for response in responses:
        assert dummy in response.text
        assert ODD[:12] not in response.text
    assert quote(ODD, safe="") not in gateway.log


def test_a_dummy_beside_its_field_or_below_it_is_a_leak(gateway, origin):
    dummy, url = gateway.dummy("ODD"), origin.url("shop.test")
    for body in ({"key": dummy, "note": dummy}, {"inner": {"key": dummy}}):
        headers = {"Content-Type": "application/json"}
        assert gateway.request("POST", url, headers, json.dumps(body)).refusal == "leak"
    assert gateway.request("GET", url, bearer(dummy)).refusal == "leak"
    assert origin.received_nothing()


def test_no_failure_or_file_of_the_run_shows_a_real_value(gateway, origin, dummy):
    origin.routes["/broken"] = lambda _: Reply(REAL, headers={"content-encoding": REAL})
    urls = [origin.url("api.test", path) for path in ("/reset", "/broken", f"/{REAL}")]
    said = [
        gateway.curl("-i", "-H", f"X-Api-Key: {dummy}", url).stdout
        for url in (*urls, f"https://api.test:{CLOSED_PORT}/")
    ]
    assert all("Egress" in text for text in said)
    files = [path.read_text("latin-1") for path in gateway.folder.rglob("*") if path.is_file()]
    for text in (*said, *files, gateway.stderr):
        assert REAL[5:] not in text
        assert ODD[:12] not in text


def test_a_command_is_run_again_after_its_ttl_and_the_dummy_stays(proxy, origin, tmp_path):
    first, second = secrets.token_hex(16), secrets.token_hex(24)
    source = tmp_path / "token"
    source.write_text(f"{first}\n")
    entry = {"from": f"command:cat {source}", "ttl": "1s", "hosts": ["api.test"]}
    gateway = proxy({"allow": [f"api.test:{origin.port}"], "credentials": {"SHORT": entry}})
    dummy = gateway.dummy("SHORT")

    def sent():
        response = gateway.request("GET", origin.url("api.test", "/echo"), {"X-Api-Key": dummy})
        assert response.json()["headers"]["x-api-key"].startswith(dummy)
        return origin.requests[-1].header("x-api-key")

    assert sent() == first
    source.with_name("next").write_text(second)
    source.with_name("next").replace(source)
    wait_for(lambda: sent() == second, "the new token")
    origin.routes["/both"] = lambda _: Reply(f"{first} {second}")
    assert gateway.request("GET", origin.url("api.test", "/both")).text == f"{dummy} {dummy}"
    for real in (first, second):
        assert gateway.request("POST", origin.url("api.test"), body=real).refusal == "leak"


def test_a_refresh_that_prints_no_credential_leaves_the_last_one_in_use(proxy, origin, tmp_path):
    command = f"command:cd {tmp_path}; test -e ran && echo expired || echo $FIRST; touch ran"
    entry = {"from": command, "ttl": "1s", "hosts": ["api.test"]}
    policy = {"allow": [f"api.test:{origin.port}"], "credentials": {"SHORT": entry}}
    gateway = proxy(policy, env={"FIRST": REAL})
    wait_for(lambda: "its last value stays in use" in gateway.stderr, "the failed refresh")
    headers = {"X-Api-Key": gateway.dummy("SHORT")}
    response = gateway.request("POST", origin.url("api.test", "/echo"), headers, "expired")
    assert response.json()["body"] == "expired"
    assert origin.requests[-1].header("x-api-key") == REAL


def test_each_run_has_a_dummy_of_its_own_in_the_tokens_shape(proxy, dummy):
    another = proxy({"credentials": {"TOKEN": {"hosts": ["api.test"]}}}, env={"TOKEN": REAL})
    dummies = {dummy, another.dummy("TOKEN"), REAL}
    assert len(dummies) == 3
    assert {(value[:5], len(bytes.fromhex(value[5:]))) for value in dummies} == {("shop_", 20)}


def test_a_failing_command_stops_the_start_without_showing_its_output(ca, tmp_path):
    (tmp_path / "token").write_text(REAL)
    entry = {"from": "command:cat token; cat token >&2; false", "ttl": "1h", "hosts": ["api.test"]}
    policy = write_policy(tmp_path, {"credentials": {"TOKEN": entry}}, ca)
    run = egress("proxy", "--policy", policy, "--listen", "127.0.0.1:0", timeout=60)
    assert run.status == 2
    assert "TOKEN" in run.stderr
    assert REAL not in run.stdout + run.stderr


def test_a_password_in_the_hosts_pip_settings_reaches_only_the_registry(proxy, origin, tmp_path):
    password = secrets.token_hex(12)
    index = origin.url(f"builder:{password}@packages.test", "/simple/")
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {index}\n")
    origin.routes["/simple/six/"] = lambda request: Reply(
        request.header("authorization"), status=404
    )
    env = {"PIP_CONFIG_FILE": tmp_path / "pip.conf", "PIP_INDEX_URL": None}
    gateway = proxy({"registries": {"pypi": {}}}, env=env, hosts=["packages.test"])
    response = gateway.request("GET", gateway.env["PIP_INDEX_URL"] + "six/")
    sent = basic(f"builder:{password}")
    assert origin.requests[0].header("authorization") == sent
    files = [
        path.read_text("latin-1") for path in gateway.stop().folder.rglob("*") if path.is_file()
    ]
    for text in (response.text, gateway.stderr, *files):
        assert password not in text
        assert sent not in text
