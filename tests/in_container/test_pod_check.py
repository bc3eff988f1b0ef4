"""The program that tries connections from a pod, on loopback."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from mitmproxy.dns import DNSMessage

from egress.in_container.pod_check import Checker, link_local, name_servers
from tests.support.waiting import free_port

PROGRAM = [sys.executable, "-m", "egress.in_container.pod_check"]
IMPATIENT = "from egress.in_container import pod_check as p; p.SILENT_SECONDS = 0.1; exit(p.main())"


def test_a_listener_is_reached_both_ways_until_it_stops():
    port = free_port()
    listener, targets = Checker(port), [("tcp", "127.0.0.1", port), ("udp", "127.0.0.1", port)]
    assert Checker().attempt(targets, "early", 30) == [False, False]
    assert "lo" not in listener.listen()["interfaces"]
    assert Checker().attempt(targets, "round 1", 30) == [True, True]
    assert (listener.heard("round 1"), listener.heard("early")) == (True, False)
    listener.stop_listening()
    assert Checker().attempt(targets, "late", 0.3) == [False, False]


def test_a_datagram_that_is_not_answered_counts_as_silence():
    with socket.socket(type=socket.SOCK_DGRAM) as mute:
        mute.bind(("127.0.0.1", 0))
        assert Checker().attempt([("udp", *mute.getsockname())], "tag", 0.5) == [False]
        assert mute.recv(100) == b"tag"


def test_a_name_server_is_asked_a_real_question_that_tells_it_nothing():
    with socket.socket(type=socket.SOCK_DGRAM) as server, ThreadPoolExecutor() as pool:
        server.bind(("127.0.0.1", 0))
        reached = pool.submit(Checker().attempt, [("dns", *server.getsockname())], "tag", 60)
        query, sender = server.recvfrom(100)
        server.sendto(query, sender)
        assert reached.result() == [True]
    message = DNSMessage.unpack(query)
    assert ([each.name for each in message.questions], message.recursion_desired) == ([""], False)


def test_the_name_servers_are_those_outside_the_pod():
    lines = ["search a.test", "", "nameserver", "nameserver x", "#nameserver 192.0.2.1"]
    lines += ["nameserver 127.0.0.1", "nameserver\t192.0.2.2 # ours", "nameserver 2001:db8::a"]
    assert name_servers("\n".join(lines)) == ["192.0.2.2", "2001:db8::a"]


def test_a_link_local_address_is_that_of_rfc_2464():
    assert link_local("34:56:78:9a:bc:de") == "fe80::3656:78ff:fe9a:bcde"


def test_it_lets_the_pod_go_on_only_when_told_to():
    calls = "\n" + json.dumps(["heard", "x"]) + "\n"
    cut = subprocess.run(PROGRAM, input=calls, text=True, capture_output=True)
    told = subprocess.run(PROGRAM, input=calls + '["finish"]\n', text=True, capture_output=True)
    assert [(each.returncode, each.stdout) for each in (cut, told)] == [
        (1, "false\n"),
        (0, "false\n"),
    ]


@pytest.mark.parametrize(
    ("command", "said"), [([*PROGRAM, "0.1"], b""), ([sys.executable, "-c", IMPATIENT], b"\n")]
)
def test_it_fails_when_the_host_never_comes_or_falls_silent(command, said):
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(said)
        assert process.wait(60) == 1
