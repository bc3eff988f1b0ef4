"""The server's answers in a push: its list of refs, and its report. See gitprotocol-pack(5)."""

from collections.abc import Iterable

from egress.git.push import PushUpload
from egress.git.wire import FLUSH, MAX_PACKET, Packets, packet, side_band
from egress.policy.decision import Refused
from egress.policy.route import Download

_LONGEST_REASON = 4000


class NoThin(Download):
    """Adds the `no-thin` capability to the list of refs, so that git sends a self-contained pack.

    A thin pack's deltas copy from objects that only the server has, so they cannot be scanned.
    """

    rewrites = True

    def __init__(self) -> None:
        self._packets = Packets()
        self._done = False

    def feed(self, chunk: bytes) -> bytes:
        if self._done:
            return chunk
        self._packets.add(chunk)
        out = bytearray()
        try:
            while not self._done and (line := self._packets.take()) is not None:
                out += b"%04x" % line if isinstance(line, int) else packet(self._changed(line))
        except Refused:
            # Not git's: a page to sign in on, say. The client will make of it what it can.
            self._done = True
        return bytes(out + self._packets.rest() if self._done else out)

    def finish(self) -> Iterable[bytes]:
        return (self._packets.rest(),)

    def _changed(self, line: bytes) -> bytes:
        ref, separator, capabilities = line.partition(b"\0")
        self._done = bool(separator)
        changed = ref + b"\0no-thin " + capabilities
        needed = self._done and b"no-thin" not in capabilities.split()
        return changed if needed and len(changed) + 4 <= MAX_PACKET else line


class Report(Download):
    """Notes what the server says of each ref, and changes nothing."""

    # So that the gateway undoes any Content-Encoding.
    rewrites = True

    def __init__(self, push: PushUpload) -> None:
        self.accepted: dict[bytes, bool] = {}
        self._push = push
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
                    if self.accepted[name] and self._push.rules:
                        self._push.rules.accepted(command)


def rejection(push: PushUpload, reason: str) -> bytes:
    """A report that rejects every ref: the only refusal of a push whose reason git prints."""
    text = " ".join(reason.split()).encode()[:_LONGEST_REASON]
    lines = [b"unpack ok\n", *(b"ng %s %s\n" % (name, text) for name in push.commands)]
    report = b"".join(packet(line[: MAX_PACKET - 4]) for line in lines) + FLUSH
    return side_band(report) + FLUSH if push.side_band else report
