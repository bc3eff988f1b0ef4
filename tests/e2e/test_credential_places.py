"""A credential whose place is a URL's path, or a field of a WebSocket message."""

import json
import secrets

import pytest
from websockets.exceptions import ConnectionClosed

from tests.leaks.samples import chars

BOT = f"{chars(10, '123456789')}:{chars(35)}"
LIVE = f'{secrets.token_hex(12)}"\\{secrets.token_hex(4)}'


@pytest.fixture(scope="module")
def gateway(shared_proxy, shared_origin):
    policy = {
        "allow": [f"{name}.test:{shared_origin.port}" for name in ("bots", "live", "other")],
        "credentials": {
            "BOT": {"hosts": ["bots.test"], "in": ["path:/bot{}/**", "path:/file/bot{}/**"]},
            "LIVE": {"hosts": ["live.test"], "in": ["message:token", "message:d.token"]},
        },
    }
    return shared_proxy(policy, env={"BOT": BOT, "LIVE": LIVE})


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
@pytest.mark.parametrize("path", ["/bot{}/getMe?a=1", "/file/bot{}/a/b.jpg"])
def test_a_dummy_in_its_path_is_swapped_and_echoed_as_it_was(gateway, origin, version, path):
    origin.routes["/bot*"] = origin.routes["/file/*"] = origin.routes["/echo"]
    sent = path.format(gateway.dummy("BOT"))
    run = gateway.curl(version, origin.url("bots.test", sent))
    assert origin.requests[-1].target == path.format(BOT)
    assert run.json()["target"] == sent
    record = gateway.records("request")[-1]
    assert (record["credentials"], record["findings"]) == (["BOT"], [])
    assert BOT[11:] not in gateway.log


def test_a_client_may_escape_the_dummy_in_its_path(gateway, origin):
    path = f"/bot{gateway.dummy('BOT')}/getMe".replace(":", "%3A")
    assert gateway.request("GET", origin.url("bots.test", path)).status == 200
    assert origin.requests[-1].target == f"/bot{BOT}/getMe".replace(":", "%3A")


@pytest.mark.parametrize(
    ("host", "path"),
    [
        ("other.test", "/bot{0}/getMe"),
        ("bots.test", "/notes/{0}"),
        ("bots.test", "/bot{0}x/getMe"),
        ("bots.test", "/bot{0}/send/{0}"),
        ("bots.test", "/bot{0}/send?text={0}"),
        ("bots.test", "/bot{0}/../echo"),
        ("bots.test", "/bot{0}/%2e%2e/echo"),
    ],
)
def test_a_dummy_anywhere_else_in_a_url_is_refused(gateway, origin, host, path):
    assert gateway.request("GET", origin.url(host, path.format(gateway.dummy("BOT")))).refusal
    assert origin.received_nothing()


def test_another_bots_token_in_the_path_is_foreign_and_not_logged(gateway, origin):
    other = f"123456:{chars(35, seed=1)}"
    response = gateway.request("GET", origin.url("bots.test", f"/bot{other}/send"))
    assert response.refusal == "foreign-credential"
    assert origin.received_nothing()
    assert other[7:] not in gateway.log
    assert gateway.request("GET", origin.url("bots.test", "/bots/faq")).status == 200


MESSAGES = [
    lambda token: {"type": "auth", "token": token},
    lambda token: {"token": f"Bearer {token}"},
    lambda token: {"op": 2, "d": {"token": token}},
]


@pytest.mark.parametrize("message", MESSAGES)
def test_a_dummy_in_its_field_is_swapped_and_echoed_as_it_was(gateway, origin, message):
    dummy = gateway.dummy("LIVE")
    with gateway.websocket(origin.url("live.test", scheme="wss")) as socket:
        socket.send(json.dumps(message(dummy)))
        echo = socket.recv(60)
    assert list(map(json.loads, origin.requests[-1].messages)) == [message(LIVE)]
    assert json.loads(echo.replace("*", "")) == message(dummy)
    assert gateway.records("request")[-1]["credentials"] == ["LIVE"]


@pytest.mark.parametrize(
    ("host", "message", "reason"),
    [
        ("other.test", MESSAGES[0], "leak"),
        ("live.test", lambda token: {"text": token}, "leak"),
        ("live.test", lambda token: {"token": token, "text": token}, "leak"),
        ("live.test", lambda token: {"post": {"token": token}}, "leak"),
        ("live.test", lambda _: {"token": chars(30)}, "foreign-credential"),
    ],
)
def test_any_other_message_with_a_token_ends_the_socket(gateway, origin, host, message, reason):
    with gateway.websocket(origin.url(host, scheme="wss")) as socket:
        socket.send(json.dumps(message(gateway.dummy("LIVE"))))
        with pytest.raises(ConnectionClosed, match=reason):
            socket.recv(60)
    assert origin.requests[-1].messages == []
