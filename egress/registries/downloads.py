"""What reads a registry's responses: files are hashed, and indexes are filtered."""

import hashlib
from collections.abc import Callable, Iterable

from egress.policy.decision import Reason, Refused, refuse
from egress.policy.route import Download
from egress.registries.hashes import algorithms_of
from egress.registries.package_rules import Objection

_HELD_BYTES = 64 * 1024
_MAX_INDEX_BYTES = 64 * 1024 * 1024
_VERSIONS_SHOWN = 3


class HashedFile(Download):
    """Keeps the end of a file back until its hash is known to be one of those expected."""

    def __init__(self, filename: str, expected: tuple[str, ...], authority: str) -> None:
        self._filename = filename
        self._expected = expected
        self._authority = authority
        self._hashers = {name: hashlib.new(name) for name in algorithms_of(expected) | {"sha256"}}
        self._held = b""
        self.sha256: str | None = None
        """Set once the whole file has passed."""

    def feed(self, chunk: bytes) -> bytes:
        for hasher in self._hashers.values():
            hasher.update(chunk)
        if not self._expected:
            return chunk
        data = self._held + chunk
        self._held = data[-_HELD_BYTES:]
        return data[:-_HELD_BYTES]

    def finish(self) -> Iterable[bytes]:
        digests = {name: hasher.hexdigest() for name, hasher in self._hashers.items()}
        found = {f"{name}:{digest}" for name, digest in digests.items()}
        if self._expected and found.isdisjoint(self._expected):
            raise refuse(
                Reason.HASH_MISMATCH,
                f"{self._filename} does not have the hash that {self._authority} gives: "
                f"its SHA-256 is {digests['sha256']}",
            )
        self.sha256 = digests["sha256"]
        return (self._held,) if self._held else ()


class IndexFilter(Download):
    """Learns a package's files from its index, and leaves out those that would be refused."""

    rewrites = True

    def __init__(self, name: str) -> None:
        self.name = name
        self.content_type: bytes | None = None
        """Set when the client gets another form than the registry sent."""
        self.complete = False
        """Whether all of the index has been read."""
        self._hidden: dict[str, dict[str, None]] = {}

    def hide(self, what: str, objection: Objection) -> None:
        self._hidden.setdefault(objection.cause, {})[what] = None

    def notice(self) -> str | None:
        parts = []
        for cause, hidden in self._hidden.items():
            shown = ", ".join(list(hidden)[-_VERSIONS_SHOWN:])
            if len(hidden) > _VERSIONS_SHOWN:
                shown += f" and {len(hidden) - _VERSIONS_SHOWN} more"
            parts.append(f"{shown} ({'it' if len(hidden) == 1 else 'each'} {cause})")
        return f"hidden from the index of {self.name}: {'; '.join(parts)}" if parts else None

    def unreadable(self, why: object) -> Refused:
        return refuse(Reason.UNINSPECTABLE, f"the index of {self.name} cannot be read: {why}")


class WholeIndexFilter(IndexFilter):
    """For an index that is small enough to be read in one piece.

    `rewrite` gets the body and this filter, and raises ValueError if the body is not an index.
    """

    def __init__(self, name: str, rewrite: Callable[[bytes, IndexFilter], bytes]) -> None:
        super().__init__(name)
        self._rewrite = rewrite
        self._body = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        self._body += chunk
        if len(self._body) > _MAX_INDEX_BYTES:
            raise self.unreadable(f"it is larger than {_MAX_INDEX_BYTES >> 20} MiB")
        return b""

    def finish(self) -> Iterable[bytes]:
        body, self._body = bytes(self._body), bytearray()
        try:
            filtered = self._rewrite(body, self)
        except (ValueError, RecursionError) as error:
            raise self.unreadable(error) from None
        self.complete = True
        return (filtered,)
