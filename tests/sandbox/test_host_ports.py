"""Both ends of `sandbox.host_ports`. The tests stand in for the gateway."""

import os
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from egress.errors import EgressError
from egress.in_container.channels import MOST_CHANNELS
from egress.in_container.host_ports import MOST_CONNECTIONS, socket_paths
from egress.sandbox.host_ports import serve_host_ports
from tests.sandbox.local_program import LocalProgram


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as short_path:
        yield short_path


@pytest.fixture
def servers():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        a.settimeout(30)
        yield {server.getsockname()[1]: server for server in (a, b)}


def dial(folder, port):
    gateway = socket.socket(socket.AF_UNIX)
    gateway.settimeout(30)
    gateway.connect(socket_paths(folder, [port])[port])
    return gateway


def read_all(connection):
    with connection.makefile("rb") as reader:
        return reader.read()


def test_the_host_dials_only_a_listed_port_whatever_is_asked_for(folder, servers):
    listed, other = servers
    with closing(LocalProgram("host_ports", folder, listed, other)) as program:
        serve_host_ports(program, [listed])
        with dial(folder, other) as gateway:
            assert gateway.recv(1) == b""
        with dial(folder, listed) as gateway, servers[listed].accept()[0] as served:
            served.sendall(b"ok")
            assert gateway.recv(2) == b"ok"
    servers[other].setblocking(False)
    with pytest.raises(BlockingIOError):
        servers[other].accept()


def test_a_large_exchange_arrives_whole_after_a_half_close(folder, servers):
    port, body = next(iter(servers)), os.urandom(5 * 2**20)

    def reverse():
        with servers[port].accept()[0] as served:
            served.sendall(read_all(served)[::-1])

    with closing(LocalProgram("host_ports", folder, port)) as program, ThreadPoolExecutor() as pool:
        serve_host_ports(program, [port])
        pool.submit(reverse)
        with dial(folder, port) as gateway:
            gateway.sendall(body)
            gateway.shutdown(socket.SHUT_WR)
            assert read_all(gateway)[::-1] == body


def test_more_connections_than_the_bound_wait_their_turn_and_all_are_served(folder):
    with ExitStack() as held:
        server = held.enter_context(socket.create_server(("127.0.0.1", 0), backlog=2048))
        server.settimeout(60)
        port = server.getsockname()[1]
        serve_host_ports(
            held.enter_context(closing(LocalProgram("host_ports", folder, port))), [port]
        )
        count = MOST_CHANNELS + 10
        gateways = [held.enter_context(dial(folder, port)) for _ in range(count)]
        for gateway in gateways:
            gateway.shutdown(socket.SHUT_WR)
        served = [held.enter_context(server.accept()[0]) for _ in range(MOST_CONNECTIONS)]
        server.settimeout(0.3)
        with pytest.raises(TimeoutError):
            server.accept()
        server.settimeout(60)
        for number in range(count):
            with served[number] if number < len(served) else server.accept()[0] as connection:
                connection.sendall(b"ok")
        assert {read_all(gateway) for gateway in gateways} == {b"ok"}


def test_closing_the_pipe_ends_the_program_and_its_connections(folder, servers):
    port = next(iter(servers))
    program = LocalProgram("host_ports", folder, port)
    serve_host_ports(program, [port])
    with dial(folder, port) as gateway, servers[port].accept()[0] as served:
        program.close()
        assert (program.process.returncode, gateway.recv(1), served.recv(1)) == (0, b"", b"")


def test_a_program_that_cannot_listen_is_an_error_with_its_cause(folder):
    with pytest.raises(EgressError, match=r"host's ports did not start.*No such file"):
        serve_host_ports(LocalProgram("host_ports", f"{folder}/missing", 80), [80])
