"""What a mirrored copy lacks: a pull that is owed, one that was given up, and skipped paths."""

import json
import os

import msgspec
from msgspec import Struct

from egress.errors import EgressError
from egress.workspace.changes import SPECIAL, Store, write_json
from egress.workspace.tree import locked, remove


class Notes(Struct):
    is_owed: bool = False
    lost: str = ""
    """Why the workload's later changes never came."""
    skipped: dict[str, str] = {}
    """What the latest pull left on the engine's side, and why."""

    def has_work_left(self) -> bool:
        return any(why != SPECIAL for why in self.skipped.values())


def read_notes(store: Store) -> Notes:
    path = store.mirror / "notes.json"
    try:
        return msgspec.convert(json.loads(path.read_bytes()), Notes)
    except FileNotFoundError:
        return Notes()
    except (OSError, ValueError) as error:
        raise EgressError(
            f"Cannot tell whether the workspace's changes have all come back: {path} is unreadable "
            f"({error}). Remove it to go on with those that are in {store.copy}."
        ) from None


def write_notes(store: Store, notes: Notes) -> None:
    write_json(store.mirror / "notes.json", notes)


def is_pull_owed(store: Store) -> bool:
    """From a push until a final pull: the workload may have changes that the copy lacks."""
    return read_notes(store).is_owed


def give_up(store: Store, why: str) -> None:
    """Settles for the copy as it is. `why` is a clause, such as "the pod was evicted"."""
    if not is_pull_owed(store):
        return
    try:
        with locked(store.mirror):
            if (notes := read_notes(store)).is_owed:
                write_notes(store, Notes(lost=why or "no reason is known", skipped=notes.skipped))
    except OSError as error:
        raise EgressError(
            f"Cannot write in {store.mirror}: {error.strerror}. Mend that, and try again."
        ) from None


def note_loss_told(store: Store) -> None:
    if os.path.lexists(store.mirror) and read_notes(store).lost:
        with locked(store.mirror):
            write_notes(store, msgspec.structs.replace(read_notes(store), lost=""))


def forget(store: Store) -> None:
    """For a copy that is no longer mirrored."""
    remove(store.mirror)
