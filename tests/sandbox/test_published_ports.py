"""Both ends of a published port. The host's own loopback stands in for the workload's."""

import socket
from contextlib import closing, suppress

import pytest

from egress.errors import EgressError
from egress.policy.model import PublishedPort
from egress.sandbox import published_ports
from egress.sandbox.published_ports import PublishedPorts, WorkloadLoopback
from tests.sandbox.local_program import LocalProgram
from tests.support.waiting import free_port


@pytest.fixture
def published(monkeypatch):
    monkeypatch.setattr(published_ports, "MOST_CONNECTIONS", 2)
    with closing(PublishedPorts(lambda: WorkloadLoopback(LocalProgram("loopback")))) as published:
        yield published


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        yield server


@pytest.fixture
def port(server):
    return PublishedPort(free_port(), server.getsockname()[1])


def connect(port):
    return socket.create_connection(("127.0.0.1", port.host_port), timeout=30)


def is_open(port):
    try:
        connect(port).close()
    except ConnectionRefusedError:
        return False
    return True


def test_a_port_opens_only_after_its_record(published, port):
    open_when_recorded = []
    published.add(port, lambda: open_when_recorded.append(is_open(port)))
    published.add(port, lambda: open_when_recorded.append("again"))
    assert (open_when_recorded, is_open(port), published.ports) == ([False], True, (port,))


def test_a_port_of_the_start_is_shut_until_it_is_opened(published, port):
    published.reserve([port])
    assert (is_open(port), published.ports) == (False, ())
    published.open_reserved()
    assert is_open(port)


def test_with_no_record_there_is_no_port(published, port):
    def fail():
        raise EgressError("the log is full")

    with pytest.raises(EgressError, match="full"):
        published.add(port, fail)
    assert not is_open(port)
    published.add(port, lambda: None)
    assert is_open(port)


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_port_that_is_taken_on_either_address_is_not_recorded(published, port, address):
    family, records = socket.AF_INET6 if ":" in address else socket.AF_INET, []
    with (
        socket.create_server((address, port.host_port), family=family),
        pytest.raises(EgressError, match=f"is using it. .* {port.host_port + 1}:{port.port}"),
    ):
        published.add(port, lambda: records.append(port))
    assert (records, is_open(port)) == ([], False)


def test_one_host_port_leads_to_one_port(published, port):
    published.add(port, lambda: None)
    with pytest.raises(EgressError, match=f"already leads to the sandbox's port {port.port}"):
        published.add(PublishedPort(port.host_port, 1), lambda: None)


def test_a_connection_past_the_bound_waits_its_turn(published, port, server):
    published.add(port, lambda: None)
    first, first_served = connect(port), server.accept()[0]
    with first, first_served, connect(port), server.accept()[0], connect(port) as third:
        third.sendall(b"third")
        server.settimeout(0.3)
        with pytest.raises(TimeoutError):
            server.accept()
        first.close()
        first_served.close()
        server.settimeout(30)
        with server.accept()[0] as served:
            assert served.recv(10) == b"third"


def test_closing_ends_the_port_and_its_connections(published, port, server):
    published.add(port, lambda: None)
    with connect(port) as client, server.accept()[0] as served:
        served.sendall(b"the server speaks first")
        assert client.recv(100) == b"the server speaks first"
        published.close()
        assert (client.recv(1), served.recv(1), is_open(port)) == (b"", b"", False)
    with pytest.raises(EgressError, match="has ended"):
        published.add(port, lambda: None)


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"GET / HTTP/1.1\r\nAccept: text/html,*/*\r\n\r\n", b"HTTP/1.1 502"),
        (b"GET / HTTP/1.1\r\nAccept: */*\r\n\r\n", b""),
        (b"", b""),
    ],
)
def test_with_no_server_only_a_browser_gets_an_answer(published, port, server, sent, answer):
    server.close()
    published.add(port, lambda: None)
    with connect(port) as client:
        client.sendall(sent)
        assert client.recv(12) == answer


def test_a_server_on_the_ipv6_loopback_alone_is_reached(published):
    with socket.create_server(("::1", 0), family=socket.AF_INET6) as server:
        port = PublishedPort(free_port(), server.getsockname()[1])
        published.add(port, lambda: None)
        with connect(port) as client, server.accept()[0] as served:
            client.sendall(b"asked")
            client.shutdown(socket.SHUT_WR)
            assert (served.recv(10), served.recv(10)) == (b"asked", b"")
            served.sendall(b"answered")
            assert client.recv(10) == b"answered"


def test_a_client_that_does_not_read_holds_up_only_itself(published, port, server):
    published.add(port, lambda: None)
    with connect(port) as slow, server.accept()[0] as flooding:
        flooding.settimeout(0.5)
        with pytest.raises(TimeoutError):
            flooding.sendall(bytes(2**27))
        with connect(port) as other, server.accept()[0] as served:
            served.sendall(b"through")
            assert other.recv(10) == b"through"
        slow.close()
        flooding.settimeout(30)
        with pytest.raises(ConnectionError):
            flooding.sendall(bytes(2**27))


def test_a_browser_is_not_told_to_wait_once_the_relay_has_died(port):
    program = LocalProgram("loopback")
    with closing(PublishedPorts(lambda: WorkloadLoopback(program))) as published:
        published.add(port, lambda: None)
        program.process.kill()
        program.process.wait()
        with connect(port) as client, suppress(ConnectionError):
            client.sendall(b"GET / HTTP/1.1\r\nAccept: text/html\r\n\r\n")
            assert client.recv(12) == b""
