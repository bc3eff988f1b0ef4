"""Keeps the copy and a folder on the engine's side alike, over one pipe.

The far end is in_container/mirror.py. A push or a pull that fails can be repeated by any process.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass

from egress.errors import EgressError
from egress.in_container.mirror_tree import Tree, tick
from egress.in_container.mirror_wire import TOO_LONG, TOO_MANY, UNREADABLE, Damaged, Entry, Wire
from egress.workspace.changes import Store
from egress.workspace.mirror_far import Far, Listing
from egress.workspace.mirror_notes import Notes, read_notes, write_notes
from egress.workspace.mirror_pull import Pull, why_not_carried
from egress.workspace.mirror_push import Push
from egress.workspace.mirror_state import Sides, State, read_state, write_state
from egress.workspace.tree import locked, remove

Connect = Callable[[], AbstractContextManager[tuple[Iterator[bytes], Callable[[bytes], object]]]]
"""Starts the far end, and gives what it writes and a way to write to it."""

_VOLUME_LOST = "the volume that held them is gone"


class _Refused(EgressError):
    """The connection is sound, but the far folder is not fit for what was asked."""


class FolderLost(_Refused):
    """The far folder is not the one that was filled. `give_up` settles for the copy as it is."""


@dataclass(frozen=True)
class Mirror:
    store: Store
    connect: Connect
    limit: int
    """The most bytes of the workload's files that the copy may hold."""

    def push(self) -> None:
        """Before the workload starts, and after a `sync`. A pull is owed from then on."""
        store = self.store
        with self._opened("send the workspace to the sandbox") as copy:
            state, notes = read_state(store), read_notes(store)
            with self._connected(state) as (far, listing):
                if not state or not state.is_of(listing):
                    state, notes = self._begin(state, notes, listing)
                if state.arriving and notes.is_owed:
                    raise _not_pulled("its changes have come back only in part")
                state.identity, state.arriving = listing.identity, set()
                sides = Sides(state, copy, far, listing)
                if not state.is_filled:
                    _refuse_a_part(sides.here)
                push = Push(sides, map(os.fsencode, notes.skipped))
                if push.paths and not notes.is_owed:
                    state.sending = push.paths
                    write_state(store, state)
                push.run()
            state.sending = set()
            state.is_filled |= not push.failed
            write_state(store, state)
            if push.failed:
                path, why = min(push.failed.items())
                raise EgressError(
                    f"Cannot write {os.fsdecode(path)!r} in the sandbox's workspace: {why}. "
                    "Nothing is lost. Check the space on the engine's disk, and try again."
                )
            if push.contested:
                raise _not_pulled(f"{os.fsdecode(min(push.contested))!r} has changed there too")
            if not notes.is_owed:
                write_notes(store, Notes(True, notes.lost, notes.skipped))

    def pull(self, *, final: bool = False) -> None:
        """While the workload is paused, or `final` once it is dead. Only then is none owed."""
        store = self.store
        if not store.mirror.exists():
            return
        with self._opened("bring the workspace's changes back") as copy, ExitStack() as stack:
            state, notes = read_state(store), read_notes(store)
            if not state or not state.is_filled:
                return
            with self._connected(state) as (far, listing):
                if not state.is_of(listing):
                    if not notes.is_owed:
                        return
                    raise FolderLost(
                        "Cannot bring the workspace's changes back: the volume that held them is "
                        f"gone, or this is another engine. Earlier changes are in {store.copy}."
                    )
                sides = Sides(state, copy, far, listing, is_final=final)
                pull = Pull(sides, stack.enter_context(self._stage()), self.limit)
                pull.fetch()
            pull.make_way()
            if paths := pull.paths():
                state.arriving |= paths
                write_state(store, state)
                pull.write()
                # So that no later change in the copy can keep one of the new stamps.
                time.sleep(tick(store.mirror.stat().st_ctime_ns))
            skipped = {os.fsdecode(path): why for path, why in pull.skipped.items()}
            state.identity, state.arriving = listing.identity, set()
            write_state(store, state)
            write_notes(store, Notes(notes.is_owed and not final, notes.lost, skipped))

    def _begin(self, earlier: State | None, notes: Notes, listing: Listing) -> tuple[State, Notes]:
        """For a far folder that is new. Empty files in it are the engine's places to mount on."""
        if earlier and any(entry.size for entry in listing.entries.values()):
            raise _Refused(
                "The volume for the workspace holds files, but is not the one that this sandbox "
                "last used. Use the engine that it last ran on, or remove that volume."
            )
        state, notes = State(listing.identity), Notes(lost=notes.lost or _lost(notes))
        write_notes(self.store, notes)
        write_state(self.store, state)
        return state, notes

    @contextmanager
    def _opened(self, task: str) -> Iterator[Tree]:
        store = self.store
        try:
            info = store.copy.stat()
            owner = (info.st_uid, info.st_gid) if os.geteuid() == 0 else None
            store.mirror.mkdir(mode=0o700, exist_ok=True)
            # Not the store's own lock, which the caller may hold.
            with locked(store.mirror), closing(Tree(store.copy, owner)) as copy:
                yield copy
        except Damaged as error:
            raise EgressError(
                f"Cannot {task}: {error}. Check the connection to the engine, and try again."
            ) from None
        except OSError as error:
            raise EgressError(
                f"Cannot {task}, in {store.path}: {error.strerror or error}. "
                "Mend that, and try again."
            ) from None

    @contextmanager
    def _connected(self, state: State | None) -> Iterator[tuple[Far, Listing]]:
        known = {path: each.there for path, each in state.paths.items()} if state else {}
        with self.connect() as (pieces, write):
            far = Far(Wire(iter(pieces), write))
            try:
                yield far, far.listing(known)
            except _Refused:  # Between two turns. In the middle of one, the far end is deaf.
                far.close()
                raise
            far.close()

    @contextmanager
    def _stage(self) -> Iterator[int]:
        remove(path := self.store.mirror / "incoming")
        path.mkdir()
        stage = os.open(path, os.O_RDONLY)
        try:
            yield stage
        finally:
            os.close(stage)
            remove(path)


def _refuse_a_part(copy: dict[bytes, Entry]) -> None:
    for path, entry in copy.items():
        if entry.kind in (TOO_LONG, TOO_MANY, UNREADABLE):
            raise _Refused(
                f"Cannot send {os.fsdecode(path)!r} to the sandbox: {why_not_carried(entry)}. "
                "Leave it out with sandbox.files.hide, or what git ignores with `ignored: skip`."
            )


def _lost(notes: Notes) -> str:
    return _VOLUME_LOST if notes.is_owed or notes.has_work_left() else ""


def _not_pulled(why: str) -> EgressError:
    return _Refused(
        f"Cannot send all of the workspace to the sandbox: {why}. Nothing was overwritten. "
        "`egress diff` brings the sandbox's changes back; then try again."
    )
