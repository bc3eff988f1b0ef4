"""The real command, in a pseudo-terminal of 80 by 24."""

import fcntl
import os
import select
import struct
import subprocess
import termios
import time
from contextlib import contextmanager

import pyte
import pytest

from egress.terminal.watch.app import SETTLE_SECONDS
from tests.support.cli import EGRESS, egress, environment, write_policy
from tests.support.named import removing_sandboxes

UP = "\x1b[A"


class Terminal:
    def __init__(self, descriptor, process):
        self.process, self._descriptor = process, descriptor
        self._screen = pyte.Screen(80, 24)
        self._stream = pyte.ByteStream(self._screen)
        self.written = b""

    @property
    def text(self):
        return " ".join(" ".join(self._screen.display).replace("│", " ").split())

    def until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, "\n".join(self._screen.display)
            if select.select([self._descriptor], [], [], 0.05)[0]:
                self.written += (output := os.read(self._descriptor, 2**16))
                self._stream.feed(output)

    def shows(self, *words):
        self.until(lambda: all(each in self.text for each in words))

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    def decide(self, key):
        """As a person does: not in the instant in which the view changed."""
        time.sleep(SETTLE_SECONDS + 0.1)
        self.type(key)


@contextmanager
def at_a_terminal(*arguments):
    ours, theirs = os.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    settings = termios.tcgetattr(theirs)
    env = environment({"TERM": "xterm-256color", "COLUMNS": None, "LINES": None})
    command = ["setsid", "--ctty", *EGRESS, *map(str, arguments)]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    terminal = Terminal(ours, process)
    try:
        yield terminal
        terminal.until(lambda: process.poll() is not None)
        assert termios.tcgetattr(theirs) == settings
    finally:
        process.terminate()
        os.close(ours)
        os.close(theirs)
        process.wait(60)


@pytest.mark.parametrize("leaving", ["Ctrl-C", "SIGTERM"])
def test_a_refusal_is_allowed_for_good_and_its_line_is_printed_on_leaving(proxy, origin, leaving):
    gateway = proxy({}, hosts=["docs.test"])
    url, rule = origin.url("docs.test"), f"docs.test:{origin.port}"
    with at_a_terminal("watch") as terminal:
        terminal.shows("● live", "q quit")
        assert gateway.request("GET", url).refusal
        terminal.shows("1 refused")
        terminal.type(UP)
        terminal.shows(f"Allow {rule}?")
        terminal.type("\x1b[200~rog\x1b[201~")  # Pasted text is no key.
        assert (gateway.request("GET", url).refusal, origin.received_nothing()) == (
            "host-not-allowed",
            True,
        )
        terminal.decide("g")
        terminal.shows(f"allow: [{rule}]")
        assert gateway.request("GET", url).status == 200
        if leaving == "SIGTERM":
            terminal.process.terminate()
        else:
            terminal.type("\x03")
        said = f"{gateway.policy}:".encode()
        terminal.until(lambda: said in terminal.written.rpartition(b"\x1b[?1049l")[2])
        terminal.until(lambda: terminal.written.endswith(f"allow: [{rule}]\r\n".encode()))
    assert (terminal.process.returncode, len(gateway.records("grant"))) == (0, 1)


def test_approve_once_lets_one_request_or_one_connection_out(proxy, origin):
    gateway = proxy({}, hosts=["docs.test", "raw.test"])
    said = egress("approve", gateway.folder, origin.url("docs.test"), "--once").stderr
    assert "for one request" in said
    assert [gateway.request("GET", origin.url("docs.test")).status for _ in "12"] == [200, 403]
    rule = f"tcp://raw.test:{origin.plain_port}"
    assert egress("approve", gateway.folder, rule, "--once").status == 0
    for _ in range(2):
        with gateway.tunnel("raw.test", origin.plain_port) as tunnel:
            tunnel.sendall(f"GET / HTTP/1.1\r\nHost: raw.test:{origin.plain_port}\r\n\r\n".encode())
            tunnel.recv(100)
    assert [request.host for request in origin.requests] == ["docs.test", "raw.test"]


@pytest.mark.docker
def test_a_named_sandbox_is_answered_from_the_view_and_followed_to_its_next_start(
    tmp_path, ca, portal, origin
):
    portal.serve(origin)
    policy = write_policy(tmp_path, {}, ca, portal.address, ["docs.test"])
    name = f"watched-{os.urandom(4).hex()}"
    start = ["run", "--name", name, "--ask", "--ask-timeout", "5m"]
    fetch = ["--", "curl", "-s", "-w", "=%{http_code}", "https://docs.test/"]
    with removing_sandboxes():  # noqa: SIM117 - one terminal after the other
        with at_a_terminal(*start, "--policy", policy, "--uplink", portal.network, *fetch) as run:
            run.shows("Press Ctrl-]")
            with at_a_terminal("watch", name) as view:
                view.shows(name, "left of 8h", "Question:", "Allow docs.test?")
                assert origin.received_nothing()
                view.decide("g")
                run.shows("answered elsewhere: allowed for this run", "ok=200")
                run.until(lambda: run.process.poll() is not None)
                view.shows("ended: exited 0, waiting for a new start", "Give --policy again")
                origin.forget()

                assert egress(*start, "--detach", *fetch).status == 0
                view.shows("has started again", "Question:", "0 requests")
                assert origin.received_nothing()
                view.decide("o")
                view.shows("1 request", "ended: exited 0")
                assert len(origin.requests) == 1
                view.type("q")
                view.until(lambda: b"to keep what you allowed for good" in view.written)
