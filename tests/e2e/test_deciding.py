"""Requests through the real gateway. Each answer is compared with what `explain` says."""

import http.client
import json
import socket
from contextlib import closing, suppress

import pytest
from click.testing import CliRunner
from websockets.exceptions import InvalidStatus

from egress.cli import main
from tests.support.proxy import TIMEOUT

UNICODE = "xn--bcher-kva.test"


@pytest.fixture(scope="module")
def gateway(shared_proxy, shared_origin):
    port = shared_origin.port
    policy = {
        "allow": [
            *(f"{host}:{port}" for host in ("example.com", "bücher.test", "localhost")),
            f"http://example.com:{shared_origin.plain_port}",
            f"https://paths.test:{port}/public",
            {"host": "read.test", "port": port, "methods": ["GET"]},
        ],
        "deny": [{"host": "example.com", "paths": ["/admin/**"]}],
    }
    # Each name leads to the server, so only the rules keep a request from it.
    hosts = [UNICODE, "www.example.com", "notexample.com", "example.com.attacker.test"]
    return shared_proxy(policy, hosts=hosts)


def explained(gateway, *arguments):
    result = CliRunner().invoke(
        main, ["explain", "--policy", str(gateway.policy), "--json", *arguments]
    )
    answer = json.loads(result.stdout)
    assert result.exit_code == (1 if answer["reason"] else 0)
    return answer


def send(connection, method, target, headers, body=None):
    """With the target and the headers exactly as given."""
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers)]
    lines += [f"Content-Length: {len(body)}"] if body else []
    connection.sendall("\r\n".join(lines).encode() + b"\r\n\r\n" + (body or b""))
    with closing(http.client.HTTPResponse(connection, method=method)) as response:
        response.begin()
        response.read()
        return response.status, response.headers["Egress-Reason"]


def check(gateway, origin, line, reason, headers=None, body=None):
    """The client, the origin, the log and `explain` all agree on the request."""
    method, url = ("GET", *line.split())[-2:]
    host, slash, path = url.partition("/")
    headers = {"Host": f"{host}:{origin.port}"} | (headers or {})
    with gateway.tls(host, origin.port) as connection:
        answer = send(connection, method, slash + path, headers.items(), body)
    assert answer == (403 if reason else 200, reason)
    if reason:
        assert origin.received_nothing()
    else:
        assert [request.target for request in origin.requests] == [slash + path]
    flags = [f"--header={name}: {value}" for name, value in headers.items()]
    flags += ["--body"] if body else []
    said = explained(gateway, method, origin.url(host, slash + path), *flags)
    assert said["reason"] == reason
    fields = ("decision", "reason", "rule", "source", "host", "port", "method", "path")
    assert gateway.wait_for_record("request", **{field: said[field] for field in fields})


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("example.com/", None),
        ("www.example.com/", "host-not-allowed"),
        ("notexample.com/", "host-not-allowed"),
        ("example.com.attacker.test/", "host-not-allowed"),
        (f"{UNICODE}/", None),
        ("paths.test/public/a", None),
        ("paths.test/public/../admin", "path-not-allowed"),
        ("paths.test/public/%2e%2e/admin", "path-not-allowed"),
        ("paths.test/public/..%2fadmin", "path-not-allowed"),
        ("paths.test/public/..;/admin", "path-not-allowed"),
        ("paths.test/admin/../public/a", "path-not-allowed"),
        ("example.com/admin/x", "denied-by-rule"),
        ("example.com//admin/x", "denied-by-rule"),
        ("example.com/%61dmin/x", "denied-by-rule"),
        ("example.com/@scope%2fname", None),
        ("read.test/", None),
        ("DELETE read.test/", "method-not-allowed"),
        ("read.test/q?_method=DELETE", "method-not-allowed"),
        ("TRACE example.com/", "malformed-request"),
        ("localhost/", "private-address"),
    ],
)
def test_hosts_paths_and_methods_are_decided_as_explain_says(gateway, origin, line, reason):
    check(gateway, origin, line, reason)


@pytest.mark.parametrize(
    ("line", "headers", "reason"),
    [
        ("example.com/1", {"Host": "EXAMPLE.com."}, None),
        (f"{UNICODE}/2", {"Host": "Bücher.test"}, None),
        ("example.com/3", {"Host": "attacker.test"}, "host-mismatch"),
        ("example.com/4", {"Host": "read.test"}, "host-mismatch"),
        ("example.com/5", {"Host": "attacker.test@example.com"}, "malformed-request"),
        ("example.com/6", {"Host": "example.com attacker.test"}, "malformed-request"),
        ("read.test/7", {"X-HTTP-Method-Override": "DELETE"}, "method-not-allowed"),
    ],
)
def test_headers_do_not_widen_a_rule(gateway, origin, line, headers, reason):
    check(gateway, origin, line, reason, headers)


def test_a_rule_for_get_alone_allows_neither_a_body_nor_a_websocket(gateway, origin):
    check(gateway, origin, "read.test/body", "method-not-allowed", body=b"data")
    url = origin.url("read.test", "/", "wss")
    with pytest.raises(InvalidStatus) as raised:
        gateway.websocket(url)
    assert raised.value.response.headers["Egress-Reason"] == explained(gateway, url)["reason"]
    assert origin.received_nothing()
    check(gateway, origin, "example.com/body", None, body=b"data")


@pytest.mark.parametrize(
    ("host", "reason"),
    [
        ("EXAMPLE.com.", None),
        ("2130706433", "host-not-allowed"),
        ("0x7f.1", "host-not-allowed"),
        ("[::ffff:127.0.0.1]", "host-not-allowed"),
        ("example.com@attacker.test", "malformed-request"),
        ("attacker.test\0.example.com", "malformed-request"),
    ],
)
def test_no_spelling_of_a_host_in_a_url_widens_a_rule(gateway, origin, host, reason):
    url = origin.url(host, "/spelling", "http")
    with socket.create_connection(gateway.address, TIMEOUT) as connection:
        answer = send(connection, "GET", url, [("Host", host)])
    said = explained(gateway, url)
    assert answer == (403 if reason else 200, reason)
    assert said["reason"] == reason
    assert origin.received_nothing() == bool(reason)
    assert (said["host"] == "127.0.0.1") == (reason == "host-not-allowed")


def test_another_port_of_an_allowed_host_is_refused(gateway, make_origin):
    other = make_origin()
    refused = gateway.request("GET", other.url("example.com"))
    assert refused.refusal == explained(gateway, other.url("example.com"))["reason"]
    assert refused.refusal == "port-not-allowed"
    assert other.received_nothing()


def test_the_names_must_agree_on_every_request_of_a_connection(gateway, origin):
    with gateway.tls("example.com", origin.port) as connection:
        assert send(connection, "GET", "/first", [("Host", "example.com")]) == (200, None)
        assert send(connection, "GET", "/second", [("Host", "read.test")]) == (403, "host-mismatch")
    with gateway.tls("example.com", origin.port, sni="read.test") as connection:
        assert send(connection, "GET", "/sni", [("Host", "example.com")]) == (403, "host-mismatch")
    curl = gateway.curl("-i", "--http2", "-H", "Host: read.test", origin.url("example.com", "/h2"))
    assert curl.stdout.count("HTTP/2 403") == 1
    assert "egress-reason: host-mismatch" in curl.stdout
    assert [request.target for request in origin.requests] == ["/first"]


def test_bytes_that_are_not_http_are_not_relayed_after_an_allowed_connect(gateway, origin):
    with gateway.tunnel("example.com", origin.port) as tunnel, suppress(ConnectionError):
        tunnel.sendall(b"SSH-2.0-OpenSSH_9.6\r\n")
        while tunnel.recv(4096):
            pass
    record = gateway.wait_for_record("connection", decision="deny", host="example.com")
    assert record["reason"] == explained(gateway, f"tcp://example.com:{origin.port}")["reason"]
    assert origin.received_nothing()


def test_an_http2_upload_of_unknown_length_reaches_an_http1_origin_as_one_request(
    proxy, make_origin
):
    origin = make_origin(http2=False)
    gateway = proxy({"allow": [f"example.com:{origin.port}"]})
    body = b"0\r\n\r\nGET /admin HTTP/1.1\r\nHost: example.com\r\n\r\n" * 5000
    url = origin.url("example.com", "/upload")
    curl = gateway.curl("--http2", "-T", "-", "-w", " %{http_version}", url, input=body)
    assert curl.stdout == "ok 2"
    [request] = origin.requests
    assert (request.target, request.body) == ("/upload", body)


def test_text_in_an_alpn_name_does_not_reach_the_origin(proxy, origin):
    gateway = proxy({"allow": [f"example.com:{origin.port}"]})
    with gateway.tls("example.com", origin.port, alpn=["in-alpn", "http/1.1"]) as connection:
        assert send(connection, "GET", "/", [("Host", "example.com")]) == (200, None)
    assert (origin.connections[-1].alpn, b"in-alpn" in origin.raw) == ("http/1.1", False)


def test_a_redirect_is_decided_afresh(gateway, origin):
    def followed(host):
        url = origin.url("example.com", f"/redirect?to={origin.url(host, '/next')}")
        return gateway.curl("-L", "-o", "/dev/null", "-w", "%{http_code}", url).stdout

    assert followed("attacker.test") == "403"
    assert [request.path for request in origin.requests] == ["/redirect"]
    assert followed("read.test") == "200"
