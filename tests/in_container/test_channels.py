"""Many connections over one pipe."""

import random
import socket
import struct
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from egress.in_container import channels
from egress.in_container.channels import DATA, OPEN, PIECE, WINDOW, Channels
from tests.support.waiting import wait_for


def over(end, on_open=None):
    made = Channels(iter(lambda: end.recv(5000), b""), end.sendall, on_open)
    threading.Thread(target=made.serve, daemon=True).start()
    return made


@contextmanager
def joined(on_open):
    near, far = socket.socketpair()
    with near, far:
        yield over(near), over(far, on_open), far
        with suppress(OSError):
            far.shutdown(socket.SHUT_RDWR)


def all_of(connection):
    return b"".join(iter(lambda: connection.recv(PIECE), b""))


def answer_at_the_end(label, connection):
    connection.sendall(label.encode() + all_of(connection)[::-1])


def ask(near, label, content):
    with near.open(label) as connection:
        connection.sendall(content)
        connection.shutdown(socket.SHUT_WR)
        return all_of(connection)


def test_channels_side_by_side_each_carry_their_own_bytes_past_a_half_close():
    rng = random.Random(1)
    sizes = [0, 1, PIECE, WINDOW, 3 * WINDOW + 1, *(rng.randrange(10**5) for _ in range(20))]
    sent = {f"n°{n}": rng.randbytes(size) for n, size in enumerate(sizes)}
    with joined(answer_at_the_end) as (near, far, _), ThreadPoolExecutor(len(sent)) as pool:
        answers = list(pool.map(lambda label: ask(near, label, sent[label]), sent))
        wait_for(lambda: not near._open and not far._open)
    assert answers == [label.encode() + content[::-1] for label, content in sent.items()]


def test_a_channel_that_nobody_reads_holds_up_its_own_writer_and_no_other():
    release = threading.Event()

    def on_open(label, connection):
        if label == "slow":
            release.wait()
        answer_at_the_end(label, connection)

    with joined(on_open) as (near, _, _), near.open("slow") as slow:
        slow.settimeout(0.3)
        with pytest.raises(TimeoutError):
            slow.sendall(bytes(8 * WINDOW))
        assert ask(near, "quick", b"ab") == b"quickba"
        release.set()


def test_a_writer_learns_that_the_other_side_has_closed():
    with (
        joined(lambda *_: None) as (near, _, _),
        near.open("") as connection,
        pytest.raises(ConnectionError),
    ):
        connection.sendall(bytes(8 * WINDOW))


def test_the_end_of_the_pipe_ends_each_channel_and_opens_no_more():
    with joined(answer_at_the_end) as (near, _, pipe), near.open("") as connection:
        pipe.shutdown(socket.SHUT_RDWR)
        assert all_of(connection) == b""
        assert near.ended.wait(30)
        with pytest.raises(BrokenPipeError):
            near.open("")


def test_an_end_that_takes_no_channels_or_has_too_many_closes_them(monkeypatch):
    monkeypatch.setattr(channels, "MOST_CHANNELS", 1)
    with joined(answer_at_the_end) as (near, far, _), near.open("first") as first:
        with near.open("second") as second, far.open("back") as back:
            assert all_of(second) == all_of(back) == b""
        first.shutdown(socket.SHUT_WR)
        assert all_of(first) == b"first"


def frame(kind, size, content=b""):
    return struct.pack(">B?II", kind, True, 0, size) + content


def test_an_end_that_overruns_its_window_is_not_read_any_further():
    read, release = [], threading.Event()

    def flood():
        yield frame(OPEN, 0)
        for _ in range(1000):
            read.append(PIECE)
            yield frame(DATA, PIECE, bytes(PIECE))

    Channels(flood(), lambda _: None, lambda *_: release.wait()).serve()
    release.set()
    assert WINDOW < sum(read) < 3 * WINDOW


def test_tiny_frames_that_nobody_reads_take_no_more_memory_than_their_bytes():
    release, held = threading.Event(), []

    def flood():
        yield frame(OPEN, 0)
        yield from [frame(DATA, 2, b"ab") * 100] * 300
        held.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    try:
        Channels(flood(), lambda _: None, lambda *_: release.wait()).serve()
    finally:
        tracemalloc.stop()
        release.set()
    assert held[0] < 5 * 60_000


@pytest.mark.parametrize("seed", range(5))
def test_damaged_frames_end_the_pipe_quietly_and_leave_no_channel(seed):
    rng = random.Random(seed)
    for _ in range(40):
        data = bytearray(frame(OPEN, 2, b"ab") + frame(DATA, 3, b"abc") + frame(2, 9) + frame(3, 0))
        for _ in range(rng.randrange(4)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 4, 5, 255])
        end = Channels([bytes(data)], lambda _: None, answer_at_the_end)
        end.serve()
        wait_for(lambda end=end: not end._open)
