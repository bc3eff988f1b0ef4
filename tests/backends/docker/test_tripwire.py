"""The tripwire's reading of packets, and its folding of floods."""

import random
import socket
import struct
from ipaddress import ip_network

from egress.backends.docker.networks import free_subnets
from egress.in_container.tripwire import folding, packets

HERE, THERE = socket.inet_aton("198.19.0.2"), socket.inet_aton("203.0.113.9")


def ipv4(protocol, body, fragment=0):
    return struct.pack("!BBHHHBBH", 0x45, 0, 0, 0, fragment, 64, protocol, 0) + HERE + THERE + body


def test_a_syn_is_answered_by_a_reset_that_acknowledges_it():
    syn = struct.pack("!HHIIBBHHH", 5000, 443, 2**32 - 1, 0, 0x50, packets.SYN, 0, 0, 0)
    attempt, answer = packets.read(ipv4(packets.TCP, syn + b"early"))
    assert attempt == ("tcp", "203.0.113.9", 443, b"early")
    assert answer[12:20] == THERE + HERE
    assert struct.unpack_from("!HHIIxB", answer, 20) == (443, 5000, 0, 0, 0x14)
    assert packets.checksum(answer[:20]) == bytes(2)


def test_the_checksum_is_that_of_rfc_1071():
    assert packets.checksum(bytes.fromhex("0001f203f4f5f6f7")).hex() == "220d"


def test_what_the_kernel_says_by_itself_is_no_attempt():
    echo, reply = b"\x08" + bytes(7), bytes(8)
    assert packets.read(ipv4(packets.ICMP, echo))[0] == ("icmp", "203.0.113.9", None, b"")
    assert packets.read(ipv4(packets.ICMP, reply)) is None
    assert packets.read(ipv4(packets.IGMP, echo)) is None
    assert packets.read(ipv4(packets.UDP, echo, fragment=100)) is None


def test_no_bytes_make_the_reader_fail():
    chance = random.Random(1)
    heads = [
        b"",
        b"\x45" + bytes(7),
        b"\x4f" + bytes(7),
        *(bytes([96, *[n] * 6]) for n in (0, 6, 44)),
    ]
    found = [
        packets.read(chance.choice(heads) + chance.randbytes(chance.randrange(90)))
        for _ in range(5000)
    ]
    assert any(found)
    assert all(len(answer) <= 600 for _, answer in filter(None, found))


def test_a_flood_is_reported_in_bounded_lines_and_none_is_uncounted():
    flood = folding.FloodCounter()
    attempts = [("udp", "203.0.113.9", number % 5000, b"") for number in range(20_000)]
    news = sum(map(flood.is_news, attempts))
    counts = flood.end_period()
    assert news + sum(counts.values()) == len(attempts)
    assert news + len(counts) <= folding.IN_FULL + folding.COUNTED + 1
    assert flood.is_news(attempts[-1])


def test_a_packet_with_a_payload_is_reported_however_often_it_comes():
    """A count has no payload, so a leak that is sent again would be logged as a plain refusal."""
    flood = folding.FloodCounter()
    assert all(map(flood.is_news, [("udp", "203.0.113.9", 9, b"the same")] * 3))
    assert flood.end_period() == {}


def test_a_subnet_in_use_is_avoided_but_a_default_route_is_no_obstacle():
    taken = map(ip_network, ["0.0.0.0/0", "128.0.0.0/1", "198.19.0.0/25", "198.19.0.200/32"])
    assert free_subnets(ip_network("198.19.0.0/24"), list(taken)) == [ip_network("198.19.0.128/26")]
