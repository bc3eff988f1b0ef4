import random
import socket
from contextlib import suppress

import pytest

from egress.policy.hosts import (
    is_address,
    parse_host,
    parse_pattern,
    pattern_covers,
    patterns_for,
    patterns_overlap,
    split_authority,
)


@pytest.mark.parametrize(
    ("spelling", "host"),
    [
        ("EXAMPLE.com.", "example.com"),
        ("Bücher.example", "xn--bcher-kva.example"),
        ("bu\u0308cher.example".encode(), "xn--bcher-kva.example"),
        ("XN--BCHER-KVA.example", "xn--bcher-kva.example"),
        ("faß.example", "xn--fa-hia.example"),
        ("\uff45xample\u3002com", "example.com"),
        ("_service.bücher.example", "_service.xn--bcher-kva.example"),
        ("[2001:DB8:0::1]", "2001:db8::1"),
    ],
)
def test_spellings_of_a_host_are_one_host(spelling, host):
    assert parse_host(spelling) == host


@pytest.mark.parametrize(
    "spelling",
    ["2130706433", "0x7f.1", "0177.0.0.1", "127.1", "[::ffff:127.0.0.1]", "\uff1127.0.0.1."],
)
def test_numbers_are_addresses_not_names(spelling):
    assert parse_host(spelling) == "127.0.0.1"
    assert is_address(parse_host(spelling))


@pytest.mark.parametrize(
    "text",
    [
        *("", ".", "a..test", "a.test..", "a.test\0.b.test", "a.test b", "a.test\n", "u@a.test"),
        *("a.test/b", "a.test\\b", "a%2etest", "a.test\uff0fb", "[a.test]", "[fe80::1%eth0]"),
        *("1.2.3.4.0", "256.1.1.1", "4294967296", "08.1.1.1", "a.1", "x" * 64, "a." * 127 + "a"),
        b"\xff.test",
    ],
)
def test_what_is_no_host_is_an_error(text):
    with pytest.raises(ValueError, match="host|address"):  # noqa: RUF043
        parse_host(text)


def test_an_authority_is_split_at_its_port():
    assert split_authority(b"A.test:8443") == ("a.test", 8443)
    assert split_authority(b"[2001:db8::1]:443") == ("2001:db8::1", 443)
    assert split_authority(b"[2001:db8::1]") == ("2001:db8::1", None)


@pytest.mark.parametrize("port", ["", "0", "65536", "+443", "4_43", " 443", "\u0664", "443:1"])
def test_a_port_is_plain_digits_in_range(port):
    with pytest.raises(ValueError, match=r"port|brackets"):
        split_authority(f"a.test:{port}".encode())


def test_whatever_the_c_library_takes_for_an_address_is_that_address():
    chance, compared = random.Random(1), 0
    for _ in range(5000):
        numbers = (chance.choice([0, 8, 127, 255, 256, 70000]) for _ in range(chance.randint(1, 5)))
        text = ".".join(chance.choice(["%d", "0%o", "0x%x", "0%d"]) % n for n in numbers)
        ours = theirs = None
        with suppress(OSError):
            theirs = socket.inet_ntoa(socket.inet_aton(text))
        with suppress(ValueError):
            ours = parse_host(text)
        assert ours == theirs, text
        compared += ours is not None
    assert compared > 500


def test_parsing_a_host_again_changes_nothing():
    chance, parsed = random.Random(2), 0
    for _ in range(5000):
        text = "".join(chance.choices("aZ0x1..-_:ßİ\u3002\u00ad\u2100[]", k=chance.randint(1, 6)))
        try:
            host = parse_host(text)
        except ValueError:
            continue
        assert host.isascii()
        assert parse_host(host) == host
        parsed += 1
    assert parsed > 300


def test_the_index_keys_and_overlap_agree_with_matching():
    hosts = ["test", "a.test", "ba.test", "b.a.test", "c.b.a.test", "x.ba.test", "x.c.b.a.test"]
    patterns = [parse_pattern(start + host) for host in hosts[:5] for start in ("", ".", "*.")]
    for one in patterns:
        covered = {host for host in hosts if pattern_covers(one, host)}
        assert covered == {host for host in hosts if one in patterns_for(host)}
        for other in patterns:
            shared = any(pattern_covers(other, host) for host in covered)
            assert patterns_overlap(one, other) == shared, (one, other)


@pytest.mark.parametrize(("name", "limit"), [("x" * 64 + ".test", 63), ("ab." * 102 + "com", 253)])
def test_a_name_that_is_too_long_is_told_its_limit(name, limit):
    with pytest.raises(ValueError, match=f"at most {limit} characters"):
        parse_host(name)
