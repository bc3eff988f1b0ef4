"""The report that answers a push: the server's, or the gateway's own. See gitprotocol-pack(5)."""

from collections.abc import Callable, Iterable

from egress.git.push import Command, PushUpload
from egress.git.wire import FLUSH, MAX_PACKET, Packets, packet, side_band
from egress.policy.decision import Refused
from egress.policy.route import Download

_LONGEST_REASON = 4000


class Report(Download):
    """Notes what the server says of each ref, and changes nothing."""

    # So that the gateway undoes any Content-Encoding.
    rewrites = True

    def __init__(self, push: PushUpload, on_accepted: Callable[[Command], None]) -> None:
        self.accepted: dict[bytes, bool] = {}
        self._push = push
        self._on_accepted = on_accepted
        self._outer = Packets()
        self._inner = Packets()
        self._broken = False

    def feed(self, chunk: bytes) -> bytes:
        if not self._broken:
            try:
                self._read(chunk)
            except Refused:
                self._broken = True
        return chunk

    def finish(self) -> Iterable[bytes]:
        return ()

    def _read(self, chunk: bytes) -> None:
        if self._push.side_band:
            self._outer.add(chunk)
            while (band := self._outer.take()) is not None:
                if isinstance(band, bytes) and band.startswith(b"\1"):
                    self._inner.add(band[1:])
        else:
            self._inner.add(chunk)
        while (line := self._inner.take()) is not None:
            if isinstance(line, bytes) and line.startswith((b"ok ", b"ng ")):
                name = line[3:].rstrip(b"\n").partition(b" ")[0]
                if command := self._push.commands.get(name):
                    self.accepted[name] = line.startswith(b"ok ")
                    if self.accepted[name]:
                        self._on_accepted(command)


def rejection(push: PushUpload, reason: str) -> bytes:
    """A report that rejects every ref: the only refusal of a push whose reason git prints."""
    text = " ".join(reason.split()).encode()[:_LONGEST_REASON]
    lines = [b"unpack ok\n", *(b"ng %s %s\n" % (name, text) for name in push.commands)]
    report = b"".join(packet(line[: MAX_PACKET - 4]) for line in lines) + FLUSH
    return side_band(report) + FLUSH if push.side_band else report
