"""Much ordinary work at once: all of it is served, and all of it is on the record."""

import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from egress.records import MAX_HOSTS
from tests.load.accounts import assert_accounted, attempts
from tests.load.stalls import SlowOrigin, stalled_download, stalled_upload
from tests.load.traffic import fetch_many, visit
from tests.support.waiting import wait_for

pytestmark = pytest.mark.timeout(900)


def test_a_thousand_connections_stay_open_and_each_has_a_request_under_way(proxy, origin):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    gateway = proxy({"allow": [f"api.test:{origin.port}"]})
    context, host = gateway.context(), f"Host: api.test:{origin.port}"
    with ExitStack() as stack:
        clients = []
        for number in range(1000):
            tunnel = gateway.tunnel("api.test", origin.port)
            client = stack.enter_context(context.wrap_socket(tunnel, server_hostname="api.test"))
            client.sendall(f"GET /stall?n={number} HTTP/1.1\r\n{host}\r\n\r\n".encode())
            clients.append(client)
        wait_for(lambda: len(origin.requests) == 1000)
        origin.release(1000)
        assert {client.recv(12) for client in clients} == {b"HTTP/1.1 200"}
    assert_accounted(gateway.stop().folder, origin.requests)


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_each_of_many_requests_has_its_record_and_its_outcome(proxy, make_origin, version):
    count, origin = 5000, make_origin(http2=version == "2")
    gateway = proxy({"allow": [f"api.test:{origin.port}"]})
    url = origin.url("api.test", f"/item?n=[1-{count}]")
    assert fetch_many(gateway, url, f"--http{version}") == {200: count}
    assert_accounted(gateway.stop().folder, origin.requests)
    assert len(origin.requests) == len(gateway.records("response", status=200)) == count


def test_a_hundred_thousand_messages_arrive_in_order_and_the_last_is_still_scanned(proxy, origin):
    policy = {"allow": [f"api.test:{origin.port}"], "credentials": {"KEY": {"hosts": ["b.test"]}}}
    gateway = proxy(policy, env={"KEY": "real-" + "k3Jw9" * 6})
    messages = [f'{{"step": {number}}}' for number in range(100_000)]
    with gateway.websocket(origin.url("api.test", "/feed", "wss"), ping_interval=None) as socket:
        with ThreadPoolExecutor(1) as pool:
            echoes = pool.submit(lambda: [socket.recv(120) for _ in messages])
            for message in messages:
                socket.send(message)
        assert echoes.result() == messages
        socket.send(gateway.dummy("KEY"))
        assert gateway.wait_for_record("response")["reason"] == "leak"
    assert origin.requests[0].messages == messages
    assert_accounted(gateway.stop().folder, origin.requests)


def test_twenty_thousand_host_names_are_each_decided_and_counted(proxy, origin):
    names = [f"host{number}.{'other' if number % 16 else 'ours'}.test" for number in range(20_000)]
    ours = names[::16]
    allow = [f"*.ours.test:{origin.port}", f"http://*.ours.test:{origin.plain_port}"]
    gateway = proxy({"allow": allow}, hosts=names)
    # More names get a certificate than the gateway keeps.
    assert visit(gateway, origin, names, tls_every=50) == {200: 1250, 403: 18_750}
    assert {request.host for request in origin.requests} == set(ours)
    assert_accounted(gateway.stop().folder, origin.requests)
    assert attempts(gateway.records("request", decision="deny")) == 18_750
    hosts = gateway.records("end")[0]["totals"]["hosts"]
    assert len(hosts) == MAX_HOSTS + 1
    assert sum(host["requests"] for host in hosts.values()) == len(ours)


@pytest.mark.parametrize("transfer", [stalled_download, stalled_upload])
@pytest.mark.parametrize("version", ["1.1", "2"])
def test_a_fast_sender_waits_for_a_slow_reader_and_nothing_is_lost(proxy, ca, transfer, version):
    with SlowOrigin(ca, http2=version == "2") as origin:
        gateway = proxy({"allow": [f"api.test:{origin.port}"]})
        # The kernel's buffers on four sockets take most of this.
        assert transfer(gateway, origin, version, 80 * 2**20) < 56 * 2**20
        assert [request.version for request in origin.requests] == [f"HTTP/{version}"]
        assert_accounted(gateway.stop().folder, origin.requests)
