"""What both sides of a mirror had when they were last alike, and which has changed since."""

import os
from collections.abc import Container, Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct

from egress.errors import EgressError
from egress.in_container import mirror_wire as wire
from egress.in_container.mirror_tree import Tree, parents, tick
from egress.in_container.mirror_wire import CARRIED, FILE, NOTHING, Entry
from egress.workspace.changes import SETTLED_SECONDS, Store
from egress.workspace.mirror_far import Far, Identity, Listing


class Alike(Struct, array_like=True, gc=False):
    here: Entry
    there: Entry
    digest: bytes = b""
    is_settled: bool = True
    """Whether the far file is sure to get another stamp when it next changes."""
    was_pulled: bool = False
    """It then counts against the disk limit."""


class State(Struct):
    identity: Identity
    paths: dict[bytes, Alike] = {}
    arriving: set[bytes] = set()
    """The paths that a pull is writing. What the copy has there is no edit of the host's."""
    sending: set[bytes] = set()
    """The paths that a push is writing while no workload runs. What is there is not its work."""
    is_filled: bool = False

    def is_of(self, listing: Listing) -> bool:
        """A folder from which all was deleted keeps its mark and its birth. A new one has not."""
        old, new = self.identity, listing.identity
        if (any(old.mark) and old.mark == new.mark) or (old.birth and old[1:] == new[1:]):
            return True
        if old == new and listing.entries:
            return True
        files = ((path, each) for path, each in self.paths.items() if each.there.kind == FILE)
        return any(listing.entries.get(path) == each.there for path, each in files)


def read_state(store: Store) -> State | None:
    path = store.mirror / "state"
    try:
        return msgspec.msgpack.decode(path.read_bytes(), type=State)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise EgressError(
            f"Cannot tell what has changed in the workspace: {path} is damaged ({error}). The "
            f"files that came back earlier are in {store.copy}, and the rest on the engine."
        ) from None


def write_state(store: Store, state: State) -> None:
    with (draft := store.mirror / "state.draft").open("wb") as file:
        file.write(msgspec.msgpack.encode(state))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(store.mirror / "state")


def is_within(path: bytes, tops: Container[bytes]) -> bool:
    return bool(tops) and (path in tops or any(each in tops for each in parents(path)))


def _shape(entry: Entry) -> tuple[int, int, int, bytes]:
    return entry.kind, entry.mode, entry.size, entry.target


class Sides:
    """Both sides as they are now, beside the state. A stamp that has moved is no change yet."""

    def __init__(
        self, state: State, copy: Tree, far: Far, listing: Listing, *, is_final: bool = False
    ) -> None:
        self.state, self.copy, self.far = state, copy, far
        self.here, self.there = copy.scan(), listing.entries
        self.digests: dict[bytes, bytes] = {}
        """Of the far files that have been read."""
        self._time, self._is_final = listing.time, is_final

    def is_edited_here(self, path: bytes) -> bool:
        now, known = self.here.get(path, NOTHING), self.state.paths.get(path)
        if not known or now == known.here:
            return not known and now != NOTHING
        if (*_shape(now), now.mtime) != (*_shape(known.here), known.here.mtime):
            return True
        if self._digest_here(path) != known.digest:
            return True
        known.here = self.here[path]
        return False

    def may_be_edited_there(self, path: bytes) -> bool:
        known = self.state.paths.get(path)
        return not known or not known.is_settled or self.there.get(path) != known.there

    def read_hashes(self, paths: Iterable[bytes]) -> None:
        """Of the far files that may still be as they were, or be as the copy has them."""
        asked = {}
        for path in paths:
            entry, known = self.there.get(path, NOTHING), self.state.paths.get(path)
            others = (self.here.get(path, NOTHING), known.there if known else NOTHING)
            if entry.kind == FILE and any(o.kind == FILE and o.size == entry.size for o in others):
                asked[path] = entry
        for path, (entry, digest) in self.far.hashes(asked).items():
            self.there[path], self.digests[path] = entry, digest

    def is_edited_there(self, path: bytes) -> bool:
        """In more than its time. Needs `read_hashes`."""
        if not (known := self.state.paths.get(path)):
            return path in self.there
        return self.may_be_edited_there(path) and (
            _shape(self.there.get(path, NOTHING)) != _shape(known.there)
            or self.digests.get(path, b"") != known.digest
        )

    def has_same_content(self, path: bytes) -> bool:
        """On both sides, whatever the modes and the times. Needs `read_hashes`."""
        here, there = self.here.get(path, NOTHING), self.there.get(path, NOTHING)
        if (here.kind, here.size, here.target) != (there.kind, there.size, there.target):
            return False
        if here.kind != FILE:
            return here.kind in CARRIED
        return path in self.digests and self.digests[path] == self._digest_here(path)

    def note_alike(self, path: bytes, here: Entry, *, was_pulled: bool = False) -> None:
        there, known = self.there[path], self.state.paths.get(path)
        # Only a living workload can have a file mapped.
        wait = tick(there.ctime) if self._is_final else SETTLED_SECONDS
        is_settled = there.kind != FILE or self._time - there.ctime > wait * 10**9
        was_pulled = was_pulled or bool(known and known.was_pulled)
        digest = self.digests.get(path, b"")
        self.state.paths[path] = Alike(here, there, digest, is_settled, was_pulled)

    def _digest_here(self, path: bytes) -> bytes | None:
        known = self.state.paths.get(path)
        if known and known.here == self.here[path]:
            return known.digest
        with suppress(OSError), self.copy.reading(path) as (file, entry):
            self.here[path] = entry
            return wire.digest_of(file, entry.size)
        return None
