"""A push: its commands and its pack. See gitprotocol-pack(5)."""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto

from egress.git.pack import Pack
from egress.git.refs import Command, ListedRefs
from egress.git.repository import is_ref
from egress.git.upload import GitUpload
from egress.git.wire import AGENT, FLUSH, MAX_REF, malformed, packet, ref_too_long, unreadable
from egress.policy.decision import Decision, Refused
from egress.policy.headers import header
from egress.policy.parts import Location, OwnRequest, PartEnd
from egress.policy.request import Request

MAX_COMMAND_BYTES = 4 * 2**20

_ID = rb"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_COMMAND = re.compile(rb"(%s) (%s) ([^\n]+)\n?" % (_ID, _ID))
_SHALLOW = re.compile(rb"shallow %s\n?" % _ID)
_REPORTS = {b"report-status", b"report-status-v2"}
_SIDE_BANDS = {b"side-band", b"side-band-64k"}
_SHA256 = b"object-format=sha256"
_PASSED = {*_REPORTS, *_SIDE_BANDS, _SHA256, b"object-format=sha1", b"atomic", b"quiet"}


class _Part(Enum):
    COMMANDS = auto()
    CERTIFICATE = auto()
    OPTIONS = auto()
    PACK = auto()


class PushUpload(GitUpload):
    """The server gets only the commands that were judged, so it cannot read them differently.

    Push options are dropped: with them, forges merge into other branches and make repositories
    public. A certificate repeats them, and goes too. With no `rules`, since an `allow` rule does
    not speak of refs, the push is only read, and goes on as it came.
    """

    def __init__(self, request: Request, rules: ListedRefs | None) -> None:
        super().__init__(request)
        self._as_it_came = rules is None
        self.rules = rules
        self.keeps_length = self._as_it_came and not header(request.headers, b"content-encoding")
        self.ignore = rules.listing.ignore if rules else ()
        self.commands: dict[bytes, Command] = {}
        """By the ref's name."""
        self.dropped: set[str] = set()
        self.complete = False
        self._refusal: Decision | None = None
        self._part = _Part.COMMANDS
        self._capabilities: set[bytes] = set()
        self._shallow: list[bytes] = []
        self._size = 0
        self._pack: Pack | None = None

    @property
    def side_band(self) -> bool:
        return bool(self._capabilities & _SIDE_BANDS)

    @property
    def wants_report(self) -> bool:
        return bool(self.commands and self._capabilities & _REPORTS)

    def feed(self, chunk: bytes) -> Iterator[bytes | PartEnd]:
        try:
            yield from super().feed(chunk)
        except Refused:
            if not self._refusal:
                raise
        # Only now, so that what a forbidden push carries is scanned too.
        if self._refusal:
            raise Refused(self._refusal)

    def release(self) -> bytes:
        if self._refusal:
            return b""
        if self._pack:
            self._out += self._pack.release()
        return super().release()

    def finish(self) -> bytes:
        if self._refusal:
            raise Refused(self._refusal)
        if self._part is not _Part.PACK:
            raise malformed("it ends before its commands do")
        if self._pack:
            self._pack.finish()
            self._out += self._pack.release()
            self._pack.close()
        rest = super().finish()
        self.complete = True
        return rest

    def location(self) -> Location | None:
        return self._pack.location() if self._pack else Location()

    def explain(self, refusal: Decision, fingerprints: Sequence[str]) -> Decision:
        return self.rules.listing.with_waiver(refusal, fingerprints) if self.rules else refusal

    def own_requests(self) -> Iterable[OwnRequest]:
        pack, rules = self._pack, self.rules
        return rules.own_requests(self.commands.values(), pack.history) if pack and rules else ()

    def close(self) -> None:
        if self._pack:
            self._pack.close()

    def _read(self, data: bytes) -> Iterator[bytes | PartEnd]:
        if self._part is not _Part.PACK:
            self._packets.add(data)
            lines: list[bytes] = []
            try:
                rest = self._read_lines(lines)
            except Refused:
                yield b"\n".join(lines)
                raise
            if self._as_it_came:
                self._out += data[: len(data) - len(rest)]
            data = rest
            yield b"\n".join([*lines, b""])
            if self._pack_is_next:
                yield PartEnd()
        if not data:
            return
        if not self._pack:
            raise malformed("data follows commands that need no pack")
        yield from self._pack.feed(data)

    @property
    def _pack_is_next(self) -> bool:
        return self._part is _Part.PACK

    def _read_lines(self, lines: list[bytes]) -> bytes:
        """Gives what follows the lines, once they have ended."""
        while self._part is not _Part.PACK:
            line = self._packets.take()
            if line is None:
                return b""
            if isinstance(line, int):
                self._end_part(line)
                continue
            lines.append(line)
            self._size += len(line) + 4
            if self._size > MAX_COMMAND_BYTES:
                raise unreadable(
                    f"it names too many refs, over {MAX_COMMAND_BYTES >> 20} MiB of them; "
                    "push them in several parts"
                )
            self._read_line(line)
        if self._as_it_came:
            self.dropped.clear()
        return self._packets.rest()

    def _read_line(self, line: bytes) -> None:
        if self._part is _Part.OPTIONS:
            self.dropped.add("push options")
        elif self._part is _Part.CERTIFICATE:
            if line == b"push-cert-end\n":
                self._part = _Part.COMMANDS
            elif _COMMAND.fullmatch(line):
                self._add_command(line)
        elif _SHALLOW.fullmatch(line):
            self._shallow.append(line)
        else:
            line, _, capabilities = line.partition(b"\0")
            self._capabilities.update(capabilities.split())
            if line == b"push-cert":
                self._part = _Part.CERTIFICATE
                self.dropped.add("push certificate")
            else:
                self._add_command(line)

    def _add_command(self, line: bytes) -> None:
        match = _COMMAND.fullmatch(line)
        if not match or not len(match[1]) == len(match[2]) == 2 * self._id_size:
            raise malformed("a command is not two object ids and a ref")
        command = Command(match[1].decode(), match[2].decode(), match[3])
        if not is_ref(command.ref):
            raise malformed("a ref's name is not one that git allows")
        if command.name in self.commands:
            # The server's report goes by name, so it could not be told which one it took.
            raise malformed("it names a ref twice")
        self.commands[command.name] = command

    def _end_part(self, mark: int) -> None:
        if mark != 0 or self._part is _Part.CERTIFICATE:
            raise malformed("its commands do not end as they should")
        if self._part is _Part.OPTIONS:
            self._part = _Part.PACK
            return
        self._part = _Part.OPTIONS if b"push-options" in self._capabilities else _Part.PACK
        # Only now: git prints a refusal only if it has a line for each ref.
        longest = max(self.commands, key=len, default=b"")
        if len(longest) > MAX_REF:
            self._refusal = ref_too_long(longest).decision
        elif self.rules:
            self._refusal = self.rules.judge(self.commands.values())
        if not self._as_it_came:
            self._out += b"".join(map(packet, self._lines())) + FLUSH
        if not all(command.deletes for command in self.commands.values()):
            self._pack = Pack(self._id_size)

    def _lines(self) -> Iterator[bytes]:
        yield from self._shallow
        passed = self._capabilities & _PASSED
        if not passed & _REPORTS:
            # Without a report, the log could not say what was accepted.
            passed.add(b"report-status")
        capabilities = b"\0 " + b" ".join([*sorted(passed), b"agent=" + AGENT])
        for command in self.commands.values():
            yield f"{command.old} {command.new} ".encode() + command.name + capabilities
            capabilities = b""

    @property
    def _id_size(self) -> int:
        return 32 if _SHA256 in self._capabilities else 20
