import random

import pytest

from egress.policy.limits import MAX_HEADER_BYTES, MAX_HEADERS, MAX_URL_BYTES
from egress.policy.normalise import normalise, request_for
from egress.policy.request import RawRequest
from tests.policy.deciding import judge

HOST = (b"Host", b"a.test")


def raw(*headers, **changes):
    head = {"method": b"GET", "target": b"/", "tls": True, "has_body": False}
    names = {"tunnel": b"a.test:443", "sni": b"a.test"}
    return RawRequest(**(head | names | {"headers": headers or (HOST,)} | changes))


def test_names_that_agree_in_any_spelling_give_one_request():
    request, refusal = normalise(raw((b"host", b"A.Test.:443"), target=b"/@s%2fn?q=%20"))
    assert refusal is None
    assert request.url == "https://a.test/@s%2fn?q=%20"
    assert request.names == (b"A.Test.:443",)


def test_a_client_that_ignores_the_proxy_is_placed_by_the_port_it_dialled():
    request, refusal = normalise(raw(tunnel=None, dialled_port=8443))
    assert (request.authority, refusal) == ("a.test:8443", None)


@pytest.mark.parametrize(
    "request_",
    [
        raw((b"Host", b"b.test")),
        raw((b"Host", b"a.test:8443")),
        raw(sni=b"b.test"),
        raw(authority=b"b.test"),
        raw(tunnel=b"192.0.2.1:443"),
        raw((b"Host", b"a.test:444"), tunnel=None, dialled_port=443),
        raw((b"Host", b"b.test"), tunnel=None, sni=None, tls=False, authority=b"a.test"),
    ],
)
def test_the_connect_target_sni_host_and_authority_must_agree(request_):
    assert normalise(request_)[1].reason == "host-mismatch"


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (raw(HOST, HOST), "more than one Host"),
        (raw((b"Host", b"user@a.test")), "Host header is not valid"),
        (raw(sni=b"a.test\0.b.test"), "TLS server name is not valid"),
        (raw((b"A", b"b"), tunnel=None, sni=None), "names no host"),
        (raw(method=b"trace"), "TRACE"),
        (raw(HOST, (b"X-HTTP-Method-Override", b"TRACE")), "TRACE"),
        (raw(method=b"CONNECT"), "tunnel"),
        (raw(method=b"GET /x"), "method"),
        (raw(target=b"@b.test/"), "start with /"),
        (raw(target=b"/a HTTP/1.1\r\n"), "control"),
        (raw(target=b"/admin#/../public"), "#"),
        (raw(HOST, (b"Upgrade", b"websocket"), method=b"POST"), "WebSocket"),
        (raw(HOST, (b"Content-Length", b"1"), (b"Transfer-Encoding", b"chunked")), "both"),
        (raw(HOST, (b"Content-Length", b"1"), (b"content-length", b"2")), "more than one"),
        (raw(HOST, (b"Content-Length", b"+1")), "not a number"),
        (raw(HOST, (b"Transfer-Encoding", b"gzip, chunked")), "chunked"),
        (raw(HOST, (b"Transfer-Encoding ", b"chunked")), "name"),
        (raw(HOST, (b"", b"a")), "name"),
        (raw(HOST, (b"A", b"b\r\nC: d")), "control"),
        (raw(target=b"/" * (MAX_URL_BYTES + 1)), "64 KiB"),
        (raw(HOST, (b"A", b"b" * MAX_HEADER_BYTES)), "256 KiB"),
        (raw(HOST, *[(b"A", b"b")] * MAX_HEADERS), "500 headers"),
        (raw(target=b"/a;b//c\\d/../e%2f..%2f%252e%252e/f%3bg%5c%c0%ae/h%3fi"), "too many ways"),
        (raw(target=b"/?" + b"_method=PUT&" * 20), "too many times"),
    ],
)
def test_a_malformed_request_is_refused_with_its_cause(request_, cause):
    _, refusal = normalise(request_)
    assert refusal.reason == "malformed-request"
    assert cause in refusal.message


def test_malformed_comes_before_mismatch():
    assert normalise(raw(sni=b"b.test", method=b"TRACE"))[1].reason == "malformed-request"


def test_a_url_inside_a_path_is_not_too_ambiguous():
    assert request_for("GET", "https://a.test/web/1;x/https://b.test/a%2Fb%253Fc%3Fd").port == 443


def test_a_url_becomes_what_a_client_would_send():
    request = request_for("GET", "WSS://Bücher.example:8443?q=é b#part")
    assert request.protocol == "wss"
    assert request.url == "https://xn--bcher-kva.example:8443/?q=%C3%A9%20b"
    with pytest.raises(ValueError, match="starts with"):
        request_for("GET", "ftp://a.test/")


def test_no_bytes_make_normalising_or_deciding_raise():
    rules = judge(allow=["a.test/a", {"host": "a.test", "paths": "/*/b*"}], deny=["a.test/*/a"])
    pieces = [b"a", b"/", b"..", b"%", b"%2f", b"%00", b"\xff", b"\\", b";", b"?", b"*", b"%C4%B0"]
    chance, decided = random.Random(5), 0

    def noise():
        return b"".join(chance.choices([*pieces, b":", b"["], k=chance.randint(0, 6)))

    for _ in range(4000):
        name = chance.choice([b"X-Original-URL", b"X-HTTP-Method", b"Host", b"Accept", noise()])
        request, refusal = normalise(raw((name, noise()), target=b"/" + noise()))
        decision = refusal or rules.route(request).decision
        assert decision.allowed or decision.message
        decided += refusal is None
    assert decided > 1000
