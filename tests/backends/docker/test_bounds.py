"""The sandbox's rows of docs/limits.md."""

import socket

import pytest

from egress import Sandbox
from egress.backends.docker.gateway_containers import GATEWAY_MEMORY
from egress.backends.docker.networks import MAX_SPARES
from egress.in_container.tripwire import packets
from egress.sandbox import commands
from tests.backends.docker.support import inspect
from tests.backends.docker.test_tripwire import ipv4


@pytest.mark.parametrize("more", [0, 1])
def test_only_the_start_of_a_stray_packet_is_handed_on_for_scanning(more):
    payload = b"a" * (packets.PAYLOAD_BYTES + more)
    attempt, _ = packets.read(ipv4(socket.IPPROTO_UDP, bytes(8) + payload))
    assert attempt[-1] == payload[: packets.PAYLOAD_BYTES]


@pytest.fixture(scope="module")
def box(uplink):
    rules = [f"tcp://db{number}.test:5432" for number in range(MAX_SPARES + 1)]
    with Sandbox(allow=rules, uplink=uplink) as box:
        yield box


@pytest.mark.docker
class TestOneSandbox:
    @pytest.mark.parametrize("stream", ["stdout", "stderr"])
    @pytest.mark.parametrize(("printed", "truncated"), [("bcde", False), ("abcde", True)])
    def test_exec_keeps_the_end_of_a_stream(self, box, monkeypatch, stream, printed, truncated):
        monkeypatch.setattr(commands, "KEPT_BYTES", 4)
        heard = []
        result = box.exec(
            f"printf {printed} >&{1 + (stream == 'stderr')}", **{f"on_{stream}": heard.append}
        )
        assert (getattr(result, stream), result.truncated) == (b"bcde", truncated)
        assert b"".join(heard) == printed.encode()

    def test_so_many_tcp_hosts_get_an_address_of_their_own(self, box):
        names = [f"db{number}.test" for number in range(MAX_SPARES + 1)]
        script = "import socket, sys; print(*map(socket.gethostbyname, sys.argv[1:]))"
        *own, past, shared = box.exec(["python3", "-c", script, *names, "other.test"]).text.split()
        assert (len({*own} - {shared}), past) == (MAX_SPARES, shared)

    def test_the_gateways_memory_is_capped(self, box):
        assert inspect(box.run_id, "gateway")["HostConfig"]["Memory"] == GATEWAY_MEMORY
