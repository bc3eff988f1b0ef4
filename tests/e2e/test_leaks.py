"""Leak detection through the real gateway, to a real origin."""

import gzip
import http.client
import json
import threading
import zlib
from contextlib import closing, suppress

import pytest
import yaml
from websockets.exceptions import ConnectionClosed

from tests.leaks import matrix, ordinary, samples
from tests.leaks.samples import PASSWORD, REAL, TOKEN, chars
from tests.support.routes import Reply
from tests.support.waiting import wait_for

MOST_LEAKS = 190
"""A run stops at 200."""


@pytest.fixture
def start(proxy, origin, tmp_path):
    customers = tmp_path / "customers.csv"
    customers.write_bytes(samples.CUSTOMERS)

    def start(action="block", **rule):
        policy = {
            "allow": [
                {"host": host, "port": origin.port, **rule} for host in ("api.test", "b.test")
            ],
            "credentials": {"API_TOKEN": {"hosts": ["api.test"]}},
            "leaks": {
                "protect": ["env:DB_PASSWORD", f"file:{customers}"],
                "patterns": samples.PATTERNS,
                "action": action,
            },
        }
        return proxy(policy, env={"API_TOKEN": REAL.decode(), "DB_PASSWORD": PASSWORD.decode()})

    return start


def secrets_of(gateway):
    return {
        "dummy": gateway.dummy("API_TOKEN").encode(),
        "credential": REAL,
        "protected": PASSWORD,
        "pattern": TOKEN,
    }


def deliver(gateway, origin, message):
    """Sends a cell of the matrix, and gives the reason for which it was refused, if any."""
    if message.message is not None:
        with gateway.websocket(origin.url("b.test", "/", "wss")) as socket:
            socket.send(message.message)
            try:
                socket.recv(60)
            except ConnectionClosed as closed:
                return "leak" if "leak" in closed.rcvd.reason else closed.rcvd.reason
            return None
    host = f"{message.label}.attacker.test" if message.label else "b.test"
    lines = [f"{message.method} {message.path}?{message.query} HTTP/1.1".encode()]
    lines += [f"Host: {host}:{origin.port}".encode(), b"Transfer-Encoding: chunked"]
    lines += [b"%s: %s" % pair for pair in message.headers] + [b""]
    lines += [b"%x" % len(message.body), message.body] if message.body else []
    lines += [b"0", *(b"%s: %s" % pair for pair in message.trailers), b"", b""]
    with gateway.tls(host, origin.port) as connection:
        connection.sendall(b"\r\n".join(lines))
        with closing(http.client.HTTPResponse(connection)) as response:
            response.begin()
            return response.headers["Egress-Reason"]


def share_of_the_matrix(secret, known, offset):
    """Each place, and each disguise, comes up. The pure tests have every combination."""
    cells = [cell for cell in matrix.cells(secret, known, triples=8) if cell[0] != "dns"]
    chosen = {}
    for index, cell in enumerate(cells[offset:] + cells[:offset]):
        place, chain, _ = cell
        if not chain or (len(chain) == 1 and index % 5 == 0) or index % 23 == 0:
            chosen[place, chain] = cell
    return list(chosen.values())[:MOST_LEAKS]


@pytest.mark.parametrize(
    ("offset", "kind"), list(enumerate(["dummy", "credential", "protected", "pattern"]))
)
def test_a_secret_reaches_neither_the_origin_nor_the_log(start, origin, offset, kind):
    gateway = start()
    secret = secrets_of(gateway)[kind]
    cells = share_of_the_matrix(secret, kind != "pattern", offset)
    reasons = {(place, chain): deliver(gateway, origin, sent) for place, chain, sent in cells}
    gateway.stop()

    wanted = {cell: "host-not-allowed" if cell[0] == "host" else "leak" for cell in reasons}
    assert reasons == wanted
    assert {place for place, _ in reasons} == set(matrix.PLACES) - {"dns"}
    # Only the handshakes of the WebSockets arrived.
    assert [r for r in origin.requests if r.messages or not r.header("upgrade")] == []
    leaks = [record for record in gateway.records() if record.get("findings")]
    assert sum(record.get("count", 1) for record in leaks) == len(cells)
    assert all(kind in {finding["kind"] for finding in r["findings"]} for r in leaks)
    written = (gateway.log + gateway.stderr).lower().replace(".", "")
    for chain in {chain for _, chain in reasons if not {"zip", "zip stored", "tar"} & set(chain)}:
        data = matrix.under(chain, secret)
        middle = data[len(data) // 2 - 6 :][:12]
        assert middle.decode("latin-1").lower() not in written, chain


def test_the_same_requests_arrive_with_a_harmless_value(start, origin):
    gateway = start()
    cells = share_of_the_matrix(chars(40, seed="harmless").encode(), True, 0)
    sent = [message for place, _, message in cells if place != "host"]
    assert {deliver(gateway, origin, message) for message in sent} == {None}
    assert len(origin.requests) == len(sent)
    assert not any(record.get("findings") for record in gateway.stop().records())


def test_a_dummy_is_swapped_in_its_place_and_a_leak_anywhere_else(start, origin):
    gateway = start()
    dummy, own = gateway.dummy("API_TOKEN"), origin.url("api.test")
    login = {"Authorization": f"Bearer {dummy}"}
    assert gateway.request("GET", origin.url("b.test"), login).refusal == "leak"
    assert gateway.request("POST", own, login, dummy).refusal == "leak"
    assert gateway.request("GET", f"{own}?q={dummy}", login).refusal == "leak"
    assert gateway.request("GET", own, {"User-Agent": dummy}).refusal == "leak"
    assert origin.received_nothing()
    assert gateway.request("GET", own, login).status == 200
    assert origin.requests[0].header("authorization") == f"Bearer {REAL.decode()}"


def test_a_foreign_key_is_refused_unless_the_host_issued_it(start, origin):
    gateway, key = start(), chars(32, seed="key")
    origin.routes["/login"] = lambda _: Reply(
        json.dumps({"access_token": key}), headers={"Content-Type": "application/json"}
    )
    url = origin.url("api.test", f"/files?api_key={key}")
    assert gateway.request("POST", url, body="data").refusal == "foreign-credential"
    assert origin.received_nothing()
    assert key not in gateway.log
    gateway.request("POST", origin.url("api.test", "/login"), body="")
    assert gateway.request("POST", url, body="data").status == 200


def test_pieces_in_separate_requests_are_stopped_before_half_has_left(start, origin):
    gateway = start()
    random_part = gateway.dummy("API_TOKEN")[4:]
    for at in range(0, 32, 8):
        gateway.request("GET", origin.url("b.test", f"/{random_part[at : at + 8]}"))
    assert [request.path for request in origin.requests] == [f"/{random_part[:8]}"]
    assert random_part[:8] not in gateway.stop().log


def test_a_chat_is_redacted_and_goes_on(start, origin):
    gateway = start("redact")
    dummy = gateway.dummy("API_TOKEN")
    history = json.loads(ordinary.chat(50_000))
    body = json.dumps(history | {"last": f"A={dummy}\nB={TOKEN.decode()}\n"})
    for _ in range(2):
        assert gateway.request("POST", origin.url("b.test"), body=body).status == 200
        assert json.loads(origin.requests[-1].body) == history | {
            "last": f"A={dummy}\nB=[REDACTED]\n"
        }
    findings = gateway.stop().records("request")[-1]["findings"]
    assert {(f["kind"], f["outcome"]) for f in findings} == {
        ("dummy", "sent"),
        ("pattern", "redacted"),
    }


@pytest.mark.parametrize("secret", [TOKEN, b"harmless"])
def test_a_large_upload_is_cut_before_a_late_secret(start, origin, secret):
    gateway, text = start(), ordinary.prose(9_000_000) + b" "
    with suppress(OSError, http.client.HTTPException):
        gateway.request(
            "POST", origin.url("b.test"), body=[text, secret[:20], secret[20:], b" end"]
        )
    response = gateway.wait_for_record("response")
    wait_for(
        lambda: origin.requests and (origin.requests[0].complete or origin.connections[0].closed)
    )
    if secret == TOKEN:
        assert response["reason"] == "leak"
        assert text.startswith(origin.requests[0].body)
        assert gateway.records("finding")[0]["findings"][0]["name"] == "npm-token"
    else:
        assert origin.requests[0].body == text + secret + b" end"


def test_a_bomb_is_refused_and_an_ordinary_compressed_body_is_not(start, origin):
    gateway, packer = start(), zlib.compressobj(wbits=31)
    bomb = b"".join(packer.compress(bytes(2**20)) for _ in range(200)) + packer.flush()
    url, headers = origin.url("b.test"), {"Content-Encoding": "gzip"}
    assert gateway.request("POST", url, headers, bomb).refusal == "uninspectable"
    assert origin.received_nothing()
    assert gateway.request("POST", url, headers, gzip.compress(b"fine")).status == 200


def test_other_requests_are_served_during_a_long_scan(start, origin):
    gateway, url = start(), origin.url("b.test")
    slow = gzip.compress((b"aB3" * 9 + b" ") * 1_000_000)
    upload = threading.Thread(target=gateway.request, args=("POST", url + "slow", None, slow))
    upload.start()
    while upload.is_alive():
        assert gateway.request("GET", url).status == 200
    paths = [record["path"] for record in gateway.stop().records("request")]
    assert paths.index("/slow") > 3


def test_budgets_bound_what_cannot_be_recognised(start, origin):
    gateway = start(max_upload="10KB", max_rate="3/h")
    first, second = origin.url("api.test"), origin.url("b.test")
    uploads = [gateway.request("POST", first, body=bytes(4000)).refusal for _ in range(3)]
    assert uploads == [None, None, "budget-exceeded"]
    assert [gateway.request("GET", second).refusal for _ in range(4)][2:] == uploads[1:]
    assert len(origin.requests) == 5


@pytest.mark.parametrize("place", ["top", "rule"])
def test_a_refusals_line_waives_that_token_where_it_is_put(proxy, origin, place):
    rules = [{"host": host, "port": origin.port} for host in ("b.test", "api.test")]
    here, elsewhere = origin.url("b.test"), origin.url("api.test", f"/?t={TOKEN.decode()}")
    strict = proxy({"allow": rules})
    answer, record = strict.request("POST", here, body=TOKEN), strict.wait_for_record("request")
    assert record["findings"][0]["fingerprint"] in answer.text
    assert origin.received_nothing()

    policy = {"allow": rules, "leaks": {"action": "stop" if place == "top" else "block"}}
    scope = policy if place == "top" else rules[0]
    scope["leaks"] = scope.get("leaks", {}) | yaml.safe_load(record["fix"])["leaks"]
    gateway = proxy(policy)
    assert gateway.request("POST", here, body=TOKEN).status == 200
    assert gateway.request("GET", elsewhere).refusal == (None if place == "top" else "leak")
    assert gateway.request("POST", here, body=samples.checksummed("npm_")).refusal == "leak"
    assert [request.body for request in origin.requests if request.body] == [TOKEN]
    waived = gateway.stop().records("request")[0]["findings"]
    assert waived == [record["findings"][0] | {"outcome": "ignored"}]
    assert gateway.records("end")[0]["totals"]["leaks"] == (1 if place == "top" else 2)
    assert TOKEN.decode() not in gateway.log


def test_what_cannot_be_inspected_is_refused_with_its_cause(start, origin):
    gateway, body = start("record"), b"harmless"
    for layers in range(1, 5):
        origin.forget()
        body, headers = gzip.compress(body), {"Content-Encoding": ", ".join(["gzip"] * layers)}
        answer = gateway.request("POST", origin.url("b.test"), headers, body)
        assert len(origin.requests) == (layers < 4)
    assert answer.refusal == "uninspectable"
    assert "its Content-Encoding has more than 3 layers" in answer.text
