"""What a named sandbox's container brings from one start to the next: an image, and volumes."""

import hashlib
import json
import os
import posixpath
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from egress.audit.folder import writing_state
from egress.backends.docker.engine import DockerEngine
from egress.backends.docker.images import kept
from egress.backends.docker.volumes import create_volume, engine_volumes, remove_volume
from egress.errors import EgressError
from egress.registries.machines import ImageFiles
from egress.sandbox.accounts import Account
from egress.sandbox.image_contents import FileEntry
from egress.sandbox.named import NamedSandbox
from egress.sandbox.run_lock import HOLDER_LABEL, LABEL, is_held, this_holder
from egress.workspace.changes import write_json

MOST_LAYERS = 80
"""An image may have 125, and each makes finding a file slower."""
FLAT_LAYERS = 2
"""A flattened image has its files, and on some engines an empty layer for its settings."""
VOLUME_LABEL = "egress.sandbox"


class Notes(Struct, kw_only=True):
    """The content of container.json, in the sandbox's folder."""

    key: str
    """In the names of its images and volumes. A later sandbox of the same name has another."""
    account: Account | None = None
    base_size: int = 0
    """These two are those of the first start."""
    flat_size: int = 0
    """The image's, when it last had no deleted files in its layers."""
    originals: dict[str, dict[str, bytes]] = {}
    """The files that a start rewrote: by path and the hash of what it wrote, what was there."""


class Expected(Struct, frozen=True):
    """What the engine should have, once the latest start's container has been kept."""

    number: int = 0
    volumes: tuple[str, ...] = ()


class KeptFiles:
    """For whoever has claimed the sandbox."""

    def __init__(self, engine: DockerEngine, sandbox: NamedSandbox) -> None:
        self._engine, self._sandbox = engine, sandbox
        self._file = sandbox.path / "container.json"
        self._expected = sandbox.path / "container-expected.json"
        self.growth_note = sandbox.path / "growth"
        self._notes = self._read(self._file, Notes) or Notes(
            key=f"{sandbox.name}-{os.urandom(6).hex()}"
        )
        self._number = 0
        self._image: Mapping[str, Any] = {}
        self.volumes: list[str] = []

    def image(self, notify: Callable[[str], None]) -> dict[str, Any] | None:
        """The one to go on from. None if no container of the sandbox has run yet."""
        engine, key, name = self._engine, self._notes.key, self._sandbox.name
        if not self._file.exists() and not self._expected.exists():
            return None
        for container in kept.containers_of(engine, key):
            labels = container["Labels"]
            is_anothers = labels.get(HOLDER_LABEL, this_holder()) != this_holder()
            is_live = is_held(lock := Path(labels[LABEL])) or (is_anothers and not lock.exists())
            if container["State"] == "running" and is_live:
                raise EgressError(f"{name} is running from a copy of its folder. Stop that first.")
            kept.keep_and_remove(engine, container)
        self._number = kept.latest_number(engine, key)
        expected = self._read(self._expected, Expected) or Expected()
        gone = [f"the volume {each}" for each in expected.volumes if not engine.volume(each)]
        if expected.number and not self._number:
            gone.insert(0, f"the image {kept.tag_of(key, expected.number)}")
        if gone:
            raise EgressError(
                f"the sandbox {name} kept its files in {' and '.join(gone)}, which this Docker "
                "engine does not have. If you have changed engines, go back to the first. If it "
                f"was pruned, delete {self._expected} to go on without those files (/workspace is "
                f"not among them), or remove the sandbox with `egress rm {name}`."
            )
        if self._number < expected.number:
            notify(
                f"the container of {name}'s last start was deleted before its files were kept. "
                "Outside /workspace, they are as they were before that start."
            )
        return engine.image(kept.tag_of(key, self._number)) if self._number else None

    @property
    def resumes(self) -> bool:
        return self._number > 0

    @property
    def account(self) -> Account | None:
        """The one whose files the image holds."""
        return self._notes.account if self.resumes else None

    @property
    def next_tag(self) -> str:
        return kept.tag_of(self._notes.key, self._number + 1)

    def begin(self, image: Mapping[str, Any], account: Account) -> None:
        """Before anything is made that has the key in its name."""
        self._image, notes = image, self._notes
        if not self.resumes:
            notes.account, notes.originals = account, {}
            notes.base_size = notes.flat_size = image["Size"]
        elif len(image["RootFS"]["Layers"]) <= FLAT_LAYERS:
            notes.flat_size = image["Size"]
        else:
            return
        self._save()

    @property
    def layers_size(self) -> int:
        """What the earlier starts added to the image."""
        return max(int(self._image["Size"]) - self._notes.base_size, 0)

    def labels(self, disk: int, *, full: bool) -> dict[str, str]:
        """For the container. Only a flattening gives back the room of a deleted file."""
        stacked = self._image["Size"] - self._notes.flat_size
        layers = len(self._image["RootFS"]["Layers"])
        due = full or stacked > disk / 4 or layers >= MOST_LAYERS
        return {kept.KEEP_AS: self.next_tag, kept.FLATTEN: "yes" if due else ""}

    def volume_mounts(self, taken: Iterable[str]) -> list[dict[str, Any]]:
        """For the image's VOLUMEs, which no commit holds. The engine fills them."""
        declared = (self._image.get("Config") or {}).get("Volumes") or ()
        targets = {posixpath.normpath(f"/{path.lstrip('/')}") for path in declared} - set(taken)
        key = self._notes.key
        names = {f"egress-{key}-{_digest(path.encode())[:12]}": path for path in sorted(targets)}
        self.volumes = list(names)
        for name in names:
            if not self._engine.volume(name):
                create_volume(self._engine, name, {VOLUME_LABEL: key})
        return [{"Type": "volume", "Source": n, "Target": target} for n, target in names.items()]

    def note_start(self) -> None:
        with writing_state():
            write_json(self._expected, Expected(self._number + 1, tuple(self.volumes)))

    def rewritten_files(
        self, content: ImageFiles, rewrite: Callable[[ImageFiles], dict[str, FileEntry]]
    ) -> dict[str, FileEntry]:
        """As if no earlier start had rewritten any. Those that this one leaves alone go back."""
        files = rewrite(image := Unrewritten(content, self._notes.originals))
        restored = {path: FileEntry(text, 0o644) for path, text in image.restored().items()}
        for path, entry in files.items():
            known = self._notes.originals.setdefault(path, {})
            if (written := _digest(entry.content or b"")) not in known or path not in restored:
                known[written] = image.read(path).get(path, b"")
                self._save()
        return restored | files

    def remove(self) -> None:
        engine, key = self._engine, self._notes.key
        with kept.turn_of(key):
            for container in kept.containers_of(engine, key):
                engine.remove(container["Id"])
            kept.remove_images(engine, key)
            kept.remove_untagged(engine, key)
        for volume in engine_volumes(engine, f"{VOLUME_LABEL}={key}"):
            remove_volume(engine, volume["Name"])

    def _save(self) -> None:
        with writing_state():
            write_json(self._file, self._notes)

    def _read[T](self, file: Path, type: type[T]) -> T | None:
        try:
            return msgspec.convert(json.loads(file.read_bytes()), type)
        except FileNotFoundError:
            return None
        except (ValueError, msgspec.ValidationError) as error:
            raise EgressError(
                f"{file} is damaged ({error}). Restore it from a copy, or delete it. "
                f"`docker images {kept.REPOSITORY}` lists the images that hold sandboxes' files."
            ) from None


class Unrewritten:
    """An image's files, with each that is still as a start rewrote it given as it was before."""

    def __init__(self, image: ImageFiles, originals: Mapping[str, Mapping[str, bytes]]) -> None:
        self.env, self._image, self._originals = image.env, image, originals
        self._read: dict[str, dict[str, bytes]] = {}

    def read(self, path: str) -> dict[str, bytes]:
        if path not in self._read:
            self._read[path] = {
                name: self._originals.get(name, {}).get(_digest(content), content)
                for name, content in self._image.read(path).items()
            }
        return self._read[path]

    def restored(self) -> dict[str, bytes]:
        """What undoes the rewriting."""
        now = {path: self._image.read(path).get(path) for path in self._originals}
        return {
            path: self._originals[path][_digest(content)]
            for path, content in now.items()
            if content is not None and _digest(content) in self._originals[path]
        }


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
