"""Checks a log's chain, its signatures and its policy file. docs/audit-log.md has the rules."""

import re
from collections import deque
from collections.abc import Iterator
from hashlib import sha256
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from msgspec import Struct

from egress.audit.attached import captures_match, changes_match, sha256_of
from egress.audit.folder import RunFolder
from egress.audit.keyring import Keys
from egress.audit.keys import claimed_key, is_signed, is_vouched
from egress.audit.published import published_by
from egress.audit.reader import DAMAGED, Lines, is_live, parsed, read_records
from egress.policy.model import PublishedPort
from egress.records import (
    FIRST_PREV,
    SIGNATURE_MARK,
    EndRecord,
    GrantRecord,
    Record,
    ResponseRecord,
    SignedRecord,
    StartRecord,
)

Status = Literal["intact", "cut-short", "running", "altered", "untrusted"]

# cause: (status, what to tell the auditor)
CAUSES: dict[str, tuple[Status, str]] = {
    "sealed": ("intact", "all {line:,} lines are signed, and policy.yaml is the one enforced"),
    "not-sealed": (
        "cut-short",
        "signed up to line {signed}, and it has no end record: the run was killed, its disk "
        "filled up, or the log's tail was removed",
    ),
    "empty": ("cut-short", "signed up to line 0: the log has no whole record"),
    "live": ("running", "the log is not sealed yet; it is signed up to line {signed}"),
    "line-changed": ("altered", "line {line} was changed"),
    "line-missing": ("altered", "a record is missing at line {line}"),
    "lines-out-of-order": ("altered", "line {line} is out of order: lines were swapped or added"),
    "chain-rewritten": (
        "altered",
        "the signature on line {line} does not match: that line was changed, or the chain was "
        "rewritten after line {signed}",
    ),
    "added-after-end": ("altered", "line {line} was added after the end record"),
    "converted": (
        "altered",
        "from line {line} on it was saved with other line ends or in another encoding; "
        "copy the original byte for byte",
    ),
    "policy-changed": ("altered", "policy.yaml is not the policy that was enforced"),
    "policy-missing": ("altered", "policy.yaml is missing from the run folder"),
    "capture-changed": ("altered", "a body in captures/ was changed or removed"),
    "changes-changed": ("altered", "the changes in workspace/ are not those that the run left"),
    "other-key": (
        "untrusted",
        "it is signed with another key than the trusted one; if someone else made the run, "
        "give their public key with --key, or to `egress key --trust`",
    ),
    "no-key": (
        "untrusted",
        "there is no key to check it with; give the public key of whoever made the run with --key",
    ),
}

_SIGNATURES_HELD = 1024
_PORTS_HELD = 1024
_TEXT_AFTER_SIGNATURE = re.compile(re.escape(SIGNATURE_MARK) + rb'[^"]{88}"\}.', re.DOTALL)


class Verdict(Struct, frozen=True):
    ok: bool
    status: Status
    cause: str
    message: str
    line: int | None
    """The first bad line."""
    signed_up_to: int
    """The last line that a good signature covers."""
    run: str
    mode: str | None
    proves_containment: bool
    key: str | None
    """The fingerprint of the trusted key; of several, the one that vouched for the run."""
    published: tuple[PublishedPort, ...] = ()
    """What passed through these is not in the log."""
    weaker: tuple[str, ...] = ()
    """What the platform could not keep."""
    signer: str | None = None
    """The name under which the key that vouched for the run is trusted."""
    absent: tuple[str, ...] = ()
    """Of `captures` and `changes`, what the log has hashes of and the folder lacks."""

    def person(self, start: StartRecord) -> str:
        """Whose run it is. A key's name is proof, and the `start` record only its owner's word."""
        if self.status in ("altered", "untrusted") or not self.signed_up_to:
            return f"{start.user or 'unknown'} (unverified)"
        return self.signer or start.user or "unknown"

    def __str__(self) -> str:
        return f"{self.status.replace('-', ' ')}: {self.message}"


class _Fault(Exception):
    def __init__(self, cause: str, line: int | None = None) -> None:
        self.cause, self.line = cause, line


def verify(folder: RunFolder, trusted: Keys) -> Verdict:
    check = Verification(folder, trusted)
    deque(check, maxlen=0)
    return check.verdict


class Verification:
    """Yields every line with its record, and then has a `verdict` on exactly those bytes."""

    verdict: Verdict

    def __init__(self, folder: RunFolder, trusted: Keys) -> None:
        self._folder, self._trusted = folder, trusted
        self._start = StartRecord()
        self._key: Ed25519PublicKey | None = None
        self._signer = next(iter(trusted)) if len(trusted) == 1 else None
        """The fingerprint of the key that it is checked against."""
        self._end = EndRecord()
        self._captured: set[str] = set()
        self._absent: list[str] = []
        self._unchecked: list[tuple[int, bytes]] = []
        self._signed = 0
        self._published: deque[PublishedPort] = deque(maxlen=_PORTS_HELD)
        self._distrust: str | None = None
        """Why the signer is not trusted. The log is still held to the key that it names."""

    def __iter__(self) -> Iterator[tuple[bytes, Record]]:
        live = is_live(self._folder.log)
        with self._folder.log.open("rb") as file:
            lines = Lines(file)
            remaining = parsed(lines)
            number, prev, sealed = 0, FIRST_PREV, False
            try:
                for line, record in remaining:
                    yield line, record
                    number += 1
                    if isinstance(record, (StartRecord, GrantRecord)):
                        self._published += published_by(record)
                    elif isinstance(record, ResponseRecord) and record.capture:
                        self._captured.update(record.capture.hashes)
                    elif isinstance(record, EndRecord):
                        self._end = record
                    if number == 1:
                        self._check_start(line, record)
                    elif sealed or record.prev != prev or record.seq != number - 1:
                        following, after = next(remaining, (b"", None))
                        if after is not None:
                            yield following, after
                        raise self._diagnose(number, prev, line, record, after, sealed)
                    elif record.signature or isinstance(record, SignedRecord):
                        sealed = isinstance(record, EndRecord)
                        self._unchecked.append((number, line))
                        if len(self._unchecked) >= _SIGNATURES_HELD:
                            self._check_signatures()
                    prev = sha256(line).hexdigest()
                self._check_signatures()
                self._check_the_rest(number, lines.rest, sealed, live)
                self.verdict = self._verdict("sealed", None, number)
            except _Fault as fault:
                self.verdict = self._verdict(fault.cause, fault.line, number)
                yield from remaining

    def _check_start(self, line: bytes, start: Record) -> None:
        self._start = start if isinstance(start, StartRecord) else StartRecord(run=start.run)
        if line.endswith((b"\r", b"\r\0")) or line.startswith((b"\xef\xbb\xbf{", b"\xff\xfe{")):
            raise _Fault("converted", 1)
        if not isinstance(start, StartRecord):
            if start.seq <= 0:
                raise _Fault("line-changed", 1)
            raise _Fault("lines-out-of-order" if self._has(0) else "line-missing", 1)
        if (key := start.key) is None:
            raise _Fault("line-changed", 1)
        if trusted := self._trusted.get(key["signer"]):
            if not is_vouched(start.run, key, trusted.key):
                raise _Fault("line-changed", 1)
            self._signer = key["signer"]
        else:
            self._distrust = "other-key" if self._trusted else "no-key"
        self._key = claimed_key(key)
        if not self._is_signed(line):
            raise _Fault("line-changed", 1)
        self._signed = 1

    def _diagnose(
        self,
        number: int,
        prev: str,
        line: bytes,
        record: Record,
        after: Record | None,
        sealed: bool,
    ) -> _Fault:
        """Line `number` does not follow from the one before. Which of the two is wrong?"""
        self._check_signatures(chained_up_to=number - 2)
        if sealed:
            return _Fault("added-after-end", number)
        if record is DAMAGED or record.prev == prev:
            return _Fault("line-changed", number)
        if record.seq != number - 1:
            # A later line that comes first is a swap if the one after it goes back.
            moved = record.seq < number - 1 or (after is not None and 0 <= after.seq < record.seq)
            return _Fault(
                "lines-out-of-order" if moved or self._has(number - 1) else "line-missing", number
            )
        if isinstance(record, SignedRecord):
            own_fault = not self._is_signed(line)
        else:
            own_fault = after is not None and after.prev != sha256(line).hexdigest()
        return _Fault("line-changed", number if own_fault else number - 1)

    def _has(self, seq: int) -> bool:
        return any(record.seq == seq for record in read_records(self._folder.log))

    def _check_signatures(self, chained_up_to: int | None = None) -> None:
        """A signature covers the whole chain before it, so a good last one settles them all."""
        held, self._unchecked = self._unchecked, []
        if held and self._is_signed(held[-1][1]):
            self._signed = held[-1][0]
            return
        for number, line in held:
            if not self._is_signed(line):
                unchained = chained_up_to is not None and number > chained_up_to
                alone = unchained or number == self._signed + 1
                raise _Fault("line-changed" if alone else "chain-rewritten", number)
            self._signed = number

    def _is_signed(self, line: bytes) -> bool:
        head, mark, tail = line.rpartition(SIGNATURE_MARK)
        if self._key is None or not mark or not tail.endswith(b'"}'):
            return False
        return is_signed(self._key, tail[:-2].decode("latin-1"), head + b"}")

    def _check_the_rest(self, number: int, rest: bytes, sealed: bool, live: bool) -> None:
        if sealed and rest:
            raise _Fault("added-after-end", number + 1)
        if _TEXT_AFTER_SIGNATURE.search(rest):
            raise _Fault("line-changed", number + 1)
        if number == 0:
            raise _Fault("empty")
        if not self._folder.policy.is_file():
            raise _Fault("policy-missing")
        if not policy_matches(self._folder, self._start):
            raise _Fault("policy-changed")
        self._check_attached(sealed and not live)
        if not sealed:
            raise _Fault("live" if live else "not-sealed")

    def _check_attached(self, all_written: bool) -> None:
        folder, changes = self._folder, self._end.changes_sha256
        if self._captured and not folder.captures.exists():
            self._absent.append("captures")
        elif not captures_match(folder, self._captured, all_written=all_written):
            raise _Fault("capture-changed")
        if changes and not folder.changes.exists():
            self._absent.append("changes")
        elif changes and not changes_match(folder, changes):
            raise _Fault("changes-changed")

    def _verdict(self, cause: str, line: int | None, lines: int) -> Verdict:
        if self._distrust and CAUSES[cause][0] != "altered":
            cause = self._distrust
        status, message = CAUSES[cause]
        ok, is_vouched_for = status == "intact", self._signed and not self._distrust
        return Verdict(
            ok=ok,
            status=status,
            cause=cause,
            message=message.format(line=line or lines, signed=self._signed),
            line=line,
            signed_up_to=0 if self._distrust else self._signed,
            run=self._start.run or self._folder.path.name,
            mode=self._start.mode or None,
            proves_containment=ok and _was_isolated(self._start),
            key=self._signer,
            signer=self._trusted[self._signer].name if self._signer and is_vouched_for else None,
            absent=tuple(self._absent),
            published=tuple(dict.fromkeys(self._published)),
            weaker=self._start.weaker,
        )


def policy_matches(folder: RunFolder, start: StartRecord) -> bool:
    return sha256_of(folder.policy) == start.policy_sha256


def _was_isolated(start: StartRecord) -> bool:
    """Only in a sandbox that passed its self-check was the gateway the one way out."""
    return start.mode == "sandbox" and set((start.self_check or {}).values()) == {True}
