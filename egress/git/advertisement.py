"""The server's list of refs before a push, changed so that git sends a pack that stands alone."""

from collections.abc import Iterable

from egress.git.wire import MAX_PACKET, Packets, packet
from egress.policy.decision import Refused
from egress.policy.route import Download


class NoThin(Download):
    """Adds the `no-thin` capability: gitprotocol-capabilities(5).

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
