"""Which refs a push to a listed repository may change, and which it may rewrite."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct, structs

from egress.git.history import History
from egress.git.repository import TAGS, Listing, Right, short_ref
from egress.git.wire import FLUSH, Packets, packet
from egress.policy.decision import Decision, Refused
from egress.policy.headers import header
from egress.policy.parts import OwnRequest
from egress.policy.request import Request

MAX_CREATED = 100_000
MAX_HAVES = 1000
_PACK_HEAD = 12
_MOST_HEARD = 2**20
"""Of a pack that is not empty. Up to here it is read, so that the request ends in order."""

CreatedRefs = set[tuple[str, bytes]]
"""Each repository and ref that the run itself created. Rewriting one erases nobody else's work."""


class Command(Struct, frozen=True):
    old: str
    new: str
    name: bytes

    @property
    def ref(self) -> str:
        return self.name.decode(errors="replace")

    @property
    def creates(self) -> bool:
        return not (self.old.strip("0") or self.deletes)

    @property
    def deletes(self) -> bool:
        return not self.new.strip("0")


class ListedRefs:
    """The server changes a ref only if it is at the command's `old`, so `old` can be believed."""

    def __init__(self, request: Request, listing: Listing, created: CreatedRefs) -> None:
        self._request = request
        self.listing = listing
        self._created = created

    def judge(self, commands: Iterable[Command]) -> Decision | None:
        """A refusal by the refs' names, before the pack has come."""
        for command in commands:
            right: Right = "delete" if command.deletes else "push"
            if not self.listing.may(right, command.ref):
                return self.listing.lacks(right, command.ref)
            if command.ref.startswith(TAGS) and self._must_move_forward(command):
                # As git has it: a tag does not move without force, in any direction.
                return self._not_forced(command, "and this push would move the tag")
        return None

    def own_requests(self, commands: Iterable[Command], history: History) -> Iterator[OwnRequest]:
        """What to ask the server once the pack has come. Raises Refused."""
        for command in filter(self._must_move_forward, commands):
            if (beyond := history.beyond(command.new, command.old)) is None:
                continue
            # The pack leaves out what the server has, such as the commits of a merged branch.
            check = _IsAncestor(self._request, command.old, beyond)
            if beyond:
                yield check
            if check.answer:
                continue
            if beyond and check.answer is None:
                why = "and the server did not say whether this push is a fast-forward"
            else:
                why = "and this push is not a fast-forward: it would erase commits"
            raise Refused(self._not_forced(command, why))

    def accepted(self, command: Command) -> None:
        """The server has reported that it made this change."""
        if command.deletes:
            self._created.discard((self.listing.url, command.name))
        elif command.creates and len(self._created) < MAX_CREATED:
            self._created.add((self.listing.url, command.name))

    def _must_move_forward(self, command: Command) -> bool:
        return not (
            command.creates
            or command.deletes
            or command.old == command.new
            or (self.listing.url, command.name) in self._created
            or self.listing.may("force", command.ref)
        )

    def _not_forced(self, command: Command, why: str) -> Decision:
        message = f"{command.ref} in {self.listing.url} was not created by this run, {why}"
        refs = [short_ref(command.ref)]
        return self.listing.refusal(message, push=refs, force=refs)


class _IsAncestor(OwnRequest):
    """Asks the server whether one commit is an ancestor of others, which a pack may not show.

    A fetch gets what its wants have and its haves lack. So it gets no object exactly if the wanted
    commit is an ancestor of one of the haves. See gitprotocol-pack(5).
    """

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
