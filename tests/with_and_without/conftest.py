"""Each test makes the same exchanges twice, straight and through one shared gateway."""

import secrets
import socket
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.support.origin import Origin
from tests.support.proxy import TIMEOUT, RunningProxy
from tests.with_and_without import differences, servers
from tests.with_and_without.scripted import ScriptedOrigin

REAL = f"shop_{secrets.token_hex(20)}"


class Direct:
    fields = staticmethod(differences.direct)
    token = REAL

    def __init__(self, ca):
        self.ca_file, self.proxy = ca.path, None
        self.context = ca.client_context

    def socket(self, port):
        return socket.create_connection(("127.0.0.1", port), TIMEOUT)

    def connect(self, port, alpn=None):
        """Plain, unless a protocol is given."""
        sock = self.socket(port)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if not alpn:
            return sock
        context = self.context()
        context.set_alpn_protocols([alpn])
        return context.wrap_socket(sock, server_hostname="api.test")

    def curl_flags(self):
        return ["--noproxy", "*", "--connect-to", "::127.0.0.1:", "--cacert", self.ca_file]


class Through(Direct):
    fields = staticmethod(differences.through)

    def __init__(self, gateway):
        self.gateway, self.token = gateway, gateway.dummy("TOKEN")
        self.ca_file, self.proxy = gateway.folder / "ca.pem", gateway.url
        self.context = gateway.context

    def socket(self, port):
        return self.gateway.tunnel("api.test", port)

    def curl_flags(self):
        quiet = "--suppress-connect-headers"
        return ["--noproxy", "", "--proxy", self.proxy, "--cacert", self.ca_file, quiet]


@pytest.fixture(scope="session")
def peers(ca):
    with ExitStack() as stack:
        httpbin = stack.enter_context(servers.httpbin())
        yield SimpleNamespace(
            scripted=stack.enter_context(ScriptedOrigin(ca.server_context("api.test"))),
            plain=stack.enter_context(ScriptedOrigin(None)),
            http2=stack.enter_context(Origin(ca)),
            http1=stack.enter_context(Origin(ca, http2=False)),
            nginx=stack.enter_context(servers.nginx(ca, httpbin)),
        )


@pytest.fixture(scope="session")
def gateway(ca, peers, tmp_path_factory):
    secure = [f"api.test:{each.port}" for each in vars(peers).values() if each is not peers.plain]
    plain = [f"http://api.test:{port}" for port in (peers.plain.port, peers.nginx.plain_port)]
    secure.append(f"www.test:{peers.nginx.port}")
    policy = {"allow": secure + plain, "credentials": {"TOKEN": {"hosts": ["api.test"]}}}
    with RunningProxy(tmp_path_factory.mktemp("with"), ca, policy, env={"TOKEN": REAL}) as running:
        yield running
    assert running.records(decision="deny") == []
    assert [r for r in running.records() if r.get("findings") or r.get("reason")] == []


@pytest.fixture(scope="session")
def ways(ca, gateway):
    return Direct(ca), Through(gateway)
