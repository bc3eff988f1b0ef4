"""Our end of an exec's WebSocket, against wsproto as the API server."""

import json
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from wsproto.connection import Connection, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Ping, Pong

from egress.backends.kubernetes import streams as module
from egress.backends.kubernetes.checker import Checker
from egress.backends.kubernetes.streams import Streams
from egress.errors import EgressError


class Server:
    def __init__(self):
        self.socket, self._near = socket.socketpair()
        self.socket.settimeout(60)
        self.frames = Connection(ConnectionType.SERVER)

    def connect(self):
        self.streams = Streams(self._near)
        return self.streams

    def send(self, *events):
        messages = (BytesMessage(each) if isinstance(each, bytes) else each for each in events)
        self.socket.sendall(b"".join(map(self.frames.send, messages)))

    def events(self):
        while data := self.socket.recv(65536):
            self.frames.receive_data(data)
            yield from self.frames.events()


@pytest.fixture
def server():
    server = Server()
    with server.socket:
        yield server
        server.streams.close()


@pytest.mark.parametrize("seed", range(20))
def test_lines_arrive_whole_however_the_messages_and_the_bytes_are_cut(server, seed):
    chance, streams = random.Random(seed), server.connect()
    lines = [chance.randbytes(chance.choice([0, 9, 3000])).hex().encode() + b"\n" for _ in "abcdef"]
    left, wire = b"".join(lines), b""
    while left:
        size = chance.choice([0, 1, 100, 5000])
        message, left = b"\1" + left[:size], left[size:]
        cut = chance.randrange(len(message) + 1)
        events = [BytesMessage(message[:cut], message_finished=False), Ping()]
        events += [BytesMessage(message[cut:]), BytesMessage(b"\2noise\n"), BytesMessage(b"")]
        wire += b"".join(map(server.frames.send, events))

    def trickle():
        step = chance.choice([3, 100, 70000])
        for start in range(0, len(wire), step):
            server.socket.sendall(wire[start : start + step])
        server.send(b"\1no end", CloseConnection(1000))

    threading.Thread(target=trickle).start()
    assert list(streams.lines()) == lines
    assert streams.last_error == "noise"


def test_a_large_write_and_a_large_read_pass_each_other(server):
    streams, data = server.connect(), random.Random(1).randbytes(3_000_000)

    def answer_then_read():
        server.send(b"\1" + data)
        got, is_start = bytearray(), True
        for message in server.events():
            got += message.data[is_start:]
            is_start = (is_start and not message.data) or message.message_finished
            if len(got) == len(data):
                server.socket.shutdown(socket.SHUT_WR)
                break
        return got

    with ThreadPoolExecutor() as pool:
        pool.submit(streams.write, data)
        heard = pool.submit(answer_then_read)
        assert b"".join(streams.output()) == data == heard.result()


def test_closing_frees_a_writer_that_is_stuck_and_a_reader(server):
    streams = server.connect()
    with ThreadPoolExecutor() as pool:
        writing, reading = (
            pool.submit(streams.write, bytes(10**7)),
            pool.submit(list, streams.output()),
        )
        server.socket.recv(1)
        streams.close()
        assert reading.result(60) == []
        assert isinstance(writing.exception(60), OSError)


def test_a_process_that_could_not_start_has_the_clusters_word_as_its_error(server):
    streams = server.connect()
    server.send(
        b"\3" + json.dumps({"message": "exec format error"}).encode(), CloseConnection(1000)
    )
    assert (list(streams.output()), streams.last_error) == ([], "exec format error")


def test_a_quiet_connection_is_pinged_and_a_ping_is_answered(server, monkeypatch):
    monkeypatch.setattr(module, "PING_SECONDS", 0.01)
    streams = server.connect()
    server.send(Ping(b"hello"), b"\1x")
    assert next(streams.output()) == b"x"
    events = server.events()
    assert next(each for each in events if isinstance(each, Pong)).payload == b"hello"
    assert isinstance(next(events), Ping)


def test_a_self_check_that_dies_is_an_error_with_its_last_words(server):
    checker = Checker("canary", server.connect())
    server.send(b"\1true\n", b"\2Traceback\nOSError: no room\n", CloseConnection(1000))
    assert checker.ask("heard", "x") is True
    with pytest.raises(EgressError, match=r"canary's pod gave no answer \(OSError: no room\)"):
        checker.answer()
    checker.close()
