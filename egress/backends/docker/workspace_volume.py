"""The workspace in a volume, for an engine that cannot be given the host's copy.

The volume does not carry its run's label, so no cleanup takes it. A note in the store says where it
is, and it stays for as long as a pull is owed.
"""

import json
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from egress.audit.folder import RunFolder, runs_directory, writing_state
from egress.backends.docker.engine import CONFINED, DockerEngine, explained
from egress.backends.docker.images.catalog import Images, python
from egress.backends.docker.volumes import (
    create_volume,
    engine_volumes,
    remove_volume,
    volume_mount,
)
from egress.errors import EgressError
from egress.notices import say
from egress.sandbox.commands import STDOUT
from egress.sandbox.mounts import WORKSPACE
from egress.sandbox.run_folders import VOLUME_NOTE, WORKSPACE_NOTE
from egress.sandbox.run_lock import HOLDER_LABEL, RunLock, this_holder
from egress.workspace import mirror_notes
from egress.workspace.changes import Home, Store, write_json
from egress.workspace.mirror_notes import is_pull_owed

if TYPE_CHECKING:
    from egress.workspace.mirror import Mirror

VOLUME_LABEL = "egress.workspace"
"""Its value is the run folder or the named sandbox that the volume belongs to."""
HOME_LINK = "volume-of"
"""In a run lock's folder: a link to that place."""
MEMORY = 2**31


class OnAnotherEngine(EgressError):
    """A dead run has left something that only the engine it ran on can finish."""


class Note(Struct, frozen=True, kw_only=True):
    """The content of volume.json, in the store."""

    name: str
    engine: str
    address: str
    owner: str
    limit: int
    lasts: bool
    """Whether the volume is kept for a next start."""
    run_lock: str
    """That of the latest run to use it."""


class WorkspaceVolume:
    """For the process that holds the run, or that has taken over its lock."""

    def __init__(self, engine: DockerEngine, home: Home, run_lock: RunLock, note: Note) -> None:
        self._engine, self._home, self._run_lock, self.note = engine, home, run_lock, note

    @classmethod
    def fill(
        cls, engine: DockerEngine, home: Home, run_lock: RunLock, owner: str, limit: int
    ) -> "WorkspaceVolume":
        """Makes the volume if it is not there, and sends what it lacks of the copy."""
        earlier, about = read_note(home), engine.about
        kept = earlier.name if earlier and engine.volume(earlier.name) else None
        note = Note(
            name=kept or f"egress-workspace-{os.urandom(8).hex()}",
            engine=about.id,
            address=about.address,
            run_lock=str(run_lock.path),
            owner=owner,
            limit=limit,
            lasts=not isinstance(home, RunFolder),
        )
        with writing_state():
            (run_lock.path / HOME_LINK).symlink_to(home.path.absolute())
            write_json(_note_file(home), note)
        if not kept:
            labels = {VOLUME_LABEL: str(home.path.absolute()), HOLDER_LABEL: this_holder()}
            create_volume(engine, note.name, labels)
        volume = cls(engine, home, run_lock, note)
        volume.mirror.push()
        return volume

    def where_the_work_is(self) -> str | None:
        """For a run that could not be cleaned up after."""
        if not is_pull_owed(Store(self._home)):
            return None
        home, note = self._home.path, self.note
        ref = home.name if note.lasts or home.parent == runs_directory() else shlex.quote(str(home))
        return (
            f"The workspace's changes are safe in the volume {note.name} at {note.address}. "
            f"`egress diff {ref}`, `egress clean` or the next run on that engine brings them back."
        )

    def finish(self) -> None:
        """Once the workload is dead: brings its work into the copy."""
        engine, note, store = self._engine, self.note, Store(self._home)
        if is_pull_owed(store):
            if engine.volume(note.name):
                self._pull_last()
            elif note.engine == engine.about.id:
                mirror_notes.give_up(store, f"the volume {note.name} was deleted")
            else:
                raise OnAnotherEngine(
                    f"the workspace's latest changes are in the volume {note.name} of the engine "
                    f"that was at {note.address}, and the one at {engine.about.address} is "
                    "another. Point DOCKER_HOST at the first, and try again. To give those "
                    f"changes up, delete {_note_file(self._home)}."
                )
        if note.lasts:
            return
        notes = mirror_notes.read_notes(store)
        if (notes.has_work_left() or notes.lost) and engine.volume(note.name):
            say(
                f"Some of the workspace could not be brought back, and stays at {note.address} "
                f"until you run `docker volume rm {note.name}`."
            )
        else:
            remove_volume(engine, note.name)
        # The link first: with it and no note, a second cleanup would give the volume up.
        (self._run_lock.path / HOME_LINK).unlink(missing_ok=True)
        _note_file(self._home).unlink(missing_ok=True)

    def _pull_last(self) -> None:
        from egress.workspace.mirror import FolderLost

        try:
            self.mirror.pull(final=True)
        except FolderLost:
            mirror_notes.give_up(Store(self._home), f"the volume {self.note.name} was replaced")

    @property
    def mirror(self) -> "Mirror":
        from egress.workspace.mirror import Mirror

        return Mirror(Store(self._home), self._connect, self.note.limit)

    @contextmanager
    def _connect(self) -> Iterator[tuple[Iterator[bytes], Callable[[bytes], None]]]:
        engine = self._engine
        host = {
            "Mounts": [volume_mount(self.note.name, WORKSPACE, writable=True)],
            "NetworkMode": "none",
            "CapAdd": ["CHOWN", "DAC_OVERRIDE", "FOWNER"],
            "ReadonlyRootfs": True,
            "Memory": MEMORY,
        }
        container = engine.create(
            None,
            image=Images(engine).gateway(),
            Cmd=python("mirror", WORKSPACE, self.note.owner),
            User="0:0",
            Labels=self._run_lock.labels("mirror"),
            OpenStdin=True,
            StdinOnce=True,
            host=CONFINED | host,
        )
        try:
            with closing(engine.attach(container)) as streams:
                with explained("reach the workspace's volume"):
                    engine.api.start(container)
                yield (piece for stream, piece in streams if stream == STDOUT), streams.write
        finally:
            engine.remove(container)


def read_note(home: Home) -> Note | None:
    file = _note_file(home)
    try:
        return msgspec.convert(json.loads(file.read_bytes()), Note)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, msgspec.ValidationError) as error:
        raise EgressError(
            f"{file} is damaged ({error}). Restore it from a copy, or delete it. "
            f"`docker volume ls -f label={VOLUME_LABEL}={home.path}` lists the workspace's volume."
        ) from None


def has_volume(run_lock: Path) -> bool:
    return (run_lock / HOME_LINK).is_symlink()


def lock_of_unpulled(home: Home) -> Path | None:
    """That of the run whose work is still in the volume. Its folder is made anew if it is gone."""
    if not ((note := read_note(home)) and is_pull_owed(Store(home))):
        return None
    lock = Path(note.run_lock)
    with writing_state(), suppress(FileExistsError):
        lock.mkdir(mode=0o700, parents=True)
        (lock / HOME_LINK).symlink_to(home.path.absolute())
        if not note.lasts:
            (lock / WORKSPACE_NOTE).symlink_to(home.path.absolute())
    return lock


def finish_for(engine: DockerEngine, run_lock: RunLock) -> None:
    """Finishes the volume of that run, if it has one. Its workload is dead."""
    if not has_volume(run_lock.path):
        return
    home = RunFolder((run_lock.path / HOME_LINK).readlink())
    if not (note := read_note(home)):
        mirror_notes.give_up(Store(home), "they were given up")
        remove_volumes_of(engine, home)
    elif note.run_lock == str(run_lock.path):
        WorkspaceVolume(engine, home, run_lock, note).finish()


def give_up(engine: DockerEngine, home: Home) -> None:
    """For a sandbox that is being removed. Work on another engine is not given up unseen."""
    with suppress(EgressError):  # The note is damaged, which is no reason to keep the sandbox.
        note = read_note(home)
        if note and is_pull_owed(Store(home)) and note.engine != engine.about.id:
            return
    _note_file(home).unlink(missing_ok=True)


def remove_volumes_of(engine: DockerEngine, home: Home) -> None:
    """With whatever they hold."""
    for volume in engine_volumes(engine, f"{VOLUME_LABEL}={home.path.absolute()}"):
        if volume["Labels"].get(HOLDER_LABEL) == this_holder():
            remove_volume(engine, volume["Name"])


def _note_file(home: Home) -> Path:
    return Store(home).path / VOLUME_NOTE
