"""Asks the server whether one commit is an ancestor of others, which a pack may not show.

A fetch gets what its wants have and its haves lack. So it gets no object exactly if the wanted
commit is an ancestor of one of the haves. See gitprotocol-pack(5).
"""

from collections.abc import Sequence

from msgspec import structs

from egress.git.wire import FLUSH, Packets, packet
from egress.policy.decision import Refused
from egress.policy.headers import header
from egress.policy.request import Request
from egress.policy.route import OwnRequest

MAX_HAVES = 1000
_PACK_HEAD = 12
_MOST_HEARD = 2**20
"""Of a pack that is not empty. Up to here it is read, so that the request ends in order."""


class IsAncestor(OwnRequest):
    def __init__(self, push: Request, ancestor: str, commits: Sequence[str]) -> None:
        self.answer: bool | None = None
        """None if the server did not say."""
        sha256 = " object-format=sha256" if len(ancestor) == 64 else ""
        want = f"want {ancestor} multi_ack_detailed side-band-64k no-progress{sha256}\n"
        haves = [f"have {commit}\n" for commit in commits[:MAX_HAVES]]
        lines = b"".join(packet(line.encode()) for line in [*haves, "done\n"])
        self.body = packet(want.encode()) + FLUSH + lines
        headers = [(b"Content-Length", b"%d" % len(self.body))]
        if login := header(push.headers, b"authorization"):
            headers.append((b"Authorization", login))
        path = push.path.removesuffix("git-receive-pack") + "git-upload-pack"
        self.request = structs.replace(push, path=path, headers=tuple(headers))
        self._packets = Packets()
        self._pack = b""
        self._heard = 0

    def feed(self, chunk: bytes) -> bool:
        self._heard += len(chunk)
        if len(self._pack) < _PACK_HEAD:
            try:
                self._read(chunk)
            except Refused:
                return False
        return self._heard <= _MOST_HEARD

    def _read(self, chunk: bytes) -> None:
        self._packets.add(chunk)
        while len(self._pack) < _PACK_HEAD and (line := self._packets.take()) is not None:
            if isinstance(line, bytes) and line.startswith(b"\1"):
                self._pack += line[1:]
        if len(self._pack) >= _PACK_HEAD and self._pack.startswith(b"PACK"):
            self.answer = not any(self._pack[8:_PACK_HEAD])
