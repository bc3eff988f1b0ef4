"""Brings the workload's edits into the copy, which is first touched once all of them have come."""

import errno
import os
import unicodedata
from itertools import count

from egress.in_container import mirror_wire as wire
from egress.in_container.mirror_tree import finish_file, new_file, parents
from egress.in_container.mirror_wire import CARRIED, FILE, FOLDER, LINK, NOTHING, Entry
from egress.workspace.changes import BESIDE, SPECIAL, TOO_DEEP, TOO_LARGE, UNREADABLE
from egress.workspace.mirror_far import plain
from egress.workspace.mirror_state import Sides, is_within

SAME_NAME = "this machine's file system takes its name for that of another file"
_NOT_CARRIED = {
    wire.SPECIAL: SPECIAL,
    wire.TOO_DEEP: TOO_DEEP,
    wire.TOO_LONG: "its name or its path is too long",
    wire.TOO_MANY: "the workspace holds too many files",
}
_OF_THE_NAME = (errno.EILSEQ, errno.EINVAL, errno.ENAMETOOLONG, errno.ENOTEMPTY)
"""What a file system says of one path. Any other error stops the pull, which can be repeated."""


def why_not_carried(entry: Entry) -> str:
    return _NOT_CARRIED.get(entry.kind) or f"{UNREADABLE} ({plain(entry.target)})"


class Pull:
    """`fetch`, `make_way` and `write`, in that order. `stage` is an open, empty folder."""

    def __init__(self, sides: Sides, stage: int, limit: int) -> None:
        self._sides, self._known, self._stage = sides, sides.state.paths, stage
        self._limit = limit
        self.skipped = {
            path: why_not_carried(entry)
            for path, entry in sides.there.items()
            if entry.kind not in CARRIED
        }
        self._gone: set[bytes] = set()
        self._new: set[bytes] = set()
        self._retouched: set[bytes] = set()
        """Where only the mode or the time has changed."""
        self._staged: dict[bytes, bytes] = {}
        self._interrupted = set(sides.state.arriving)

    def paths(self) -> set[bytes]:
        return self._gone | self._new | self._retouched

    def fetch(self) -> None:
        self._compare()
        there = self._sides.there
        files = self._within_limit([path for path in self._new if there[path].kind == FILE])
        for path, answer in self._sides.far.files({path: there[path] for path in files}):
            why = self._stage_file(path, answer) if isinstance(answer, Entry) else answer
            if why is not None:
                self.skipped[path] = f"{UNREADABLE} ({why})"
        self._new -= self.skipped.keys()

    def make_way(self) -> None:
        """Where both sides have changed a path, the host's version moves aside, as in a `sync`."""
        sides = self._sides
        kept = {path for path in sides.here.keys() - self._gone if self._is_hosts(path)}
        holders = {folder for path in kept for folder in parents(path)}
        self._gone -= holders
        for path in sorted(self._new & (kept | holders)):
            if path in sides.here and not sides.here[path].kind == sides.there[path].kind == FOLDER:
                self._move_aside(path)
        for path in holders - sides.there.keys():
            if not is_within(path, self.skipped):
                self._known.pop(path, None)

    def write(self) -> None:
        sides = self._sides
        for path in sorted(self._gone, reverse=True):
            if path in sides.here:
                self._remove(path)
            self._known.pop(path, None)
        for path in sorted(self._new | self._retouched):
            if is_within(path, self.skipped):
                continue
            try:
                if why := self._put(path) if path in self._new else self._retouch(path):
                    self.skipped[path] = why
                else:
                    was_pulled = path in self._new or path in self._interrupted
                    sides.note_alike(path, sides.copy.entry(path), was_pulled=was_pulled)
            except OSError as error:
                if error.errno not in _OF_THE_NAME:
                    raise
                self.skipped[path] = f"it cannot be made on this machine ({error.strerror})"

    def _compare(self) -> None:
        sides, arriving = self._sides, self._sides.state.arriving
        for path in (self._known.keys() | arriving) - sides.there.keys():
            if is_within(path, self.skipped):
                continue
            if path in sides.here and self._is_hosts(path):
                del self._known[path]
            else:
                self._gone.add(path)
        paths = [
            path
            for path in sorted(sides.there.keys() - self.skipped.keys())
            if path in arriving or sides.may_be_edited_there(path)
        ]
        sides.read_hashes(paths)
        for path in paths:
            if path not in arriving and not sides.is_edited_there(path) and self._is_hosts(path):
                sides.note_alike(path, self._known[path].here)
            else:
                (self._retouched if sides.has_same_content(path) else self._new).add(path)
        for folder in {up for path in self._new for up in parents(path)}:
            if sides.here.get(folder, NOTHING).kind != FOLDER:
                self._new.add(folder)
        if len(self._known.keys() - self._gone | self._new) > 2 * wire.MAX_ENTRIES:
            raise wire.Damaged("the workspace holds too many files")

    def _is_hosts(self, path: bytes) -> bool:
        return path not in self._sides.state.arriving and self._sides.is_edited_here(path)

    def _within_limit(self, files: list[bytes]) -> list[bytes]:
        """Small files first, so that a huge sparse one cannot use up the limit."""
        there, taken = self._sides.there, []
        held = {path: each.here.size for path, each in self._known.items() if each.was_pulled}
        for path in self._sides.state.arriving:
            held[path] = self._sides.here.get(path, NOTHING).size
        left = self._limit - sum(size for path, size in held.items() if path not in self._gone)
        growth = {path: there[path].size - held.get(path, 0) for path in files}
        for path in sorted(files, key=lambda path: (growth[path] > 0, there[path].size, path)):
            if growth[path] > max(left, 0):
                self.skipped[path] = TOO_LARGE
            else:
                left -= growth[path]
                taken.append(path)
        return taken

    def _stage_file(self, path: bytes, entry: Entry) -> str | None:
        sides = self._sides
        self._staged[path] = name = b"%d" % len(self._staged)
        file = new_file(name, self._stage)
        try:
            sides.digests[path] = sides.far.content(file, entry.size)
            sides.there[path] = entry
            finish_file(file, _reachable(entry), entry.mtime, sides.copy.owner)
        except wire.NotRead as error:
            return plain(error.strerror)
        finally:
            os.close(file)
        return None

    def _move_aside(self, path: bytes) -> None:
        sides = self._sides
        folder, name = sides.copy.parent(path, to_write=True)
        start = path.removesuffix(name)
        for number in count(1):
            end = os.fsencode(BESIDE + f"-{number}" * (number > 1))
            free = name[: wire.MAX_NAME_BYTES - len(end)] + end
            is_named = start + free in sides.there or start + free in self._known
            if not is_named and sides.copy.entry(start + free) == NOTHING:
                break
        os.rename(name, free, src_dir_fd=folder, dst_dir_fd=folder)
        if sides.here.pop(path).kind == FOLDER:
            for below in [each for each in sides.here if each.startswith(path + b"/")]:
                del sides.here[below]

    def _remove(self, path: bytes) -> None:
        self._sides.copy.remove(path, self._sides.here[path])
        del self._sides.here[path]

    def _put(self, path: bytes) -> str | None:
        """Replaces only what the copy has under exactly this name."""
        copy, entry = self._sides.copy, self._sides.there[path]
        before = self._sides.here.get(path)
        if not before and (copy.entry(path) != NOTHING or not self._keeps_name(path)):
            return SAME_NAME
        if before and FOLDER in (before.kind, entry.kind):
            self._remove(path)
        if entry.kind == FOLDER:
            copy.make_folder(path, _reachable(entry))
            return None
        if entry.kind == LINK:
            self._staged[path] = b"%d" % len(self._staged)
            copy.make_link(self._staged[path], self._stage, entry.target)
        folder, name = copy.parent(path, to_write=True)
        os.rename(self._staged[path], name, src_dir_fd=self._stage, dst_dir_fd=folder)
        return None

    def _keeps_name(self, path: bytes) -> bool:
        """HFS+ stores a name in another form, which would pass for the host's own new file."""
        name = os.fsdecode(path.rpartition(b"/")[2])
        if name.isascii() or all(unicodedata.is_normalized(f, name) for f in ("NFC", "NFD")):
            return True
        os.mkdir("trial", dir_fd=self._stage)
        trial = os.open("trial", os.O_RDONLY, dir_fd=self._stage)
        try:
            os.mkdir(name, dir_fd=trial)
            stored = os.listdir(trial)  # noqa: PTH208 - by descriptor
            os.rmdir(name, dir_fd=trial)
        finally:
            os.close(trial)
            os.rmdir("trial", dir_fd=self._stage)
        return stored == [name]

    def _retouch(self, path: bytes) -> str | None:
        copy, here, there = self._sides.copy, self._sides.here[path], self._sides.there[path]
        if there.kind == FOLDER and here.mode != _reachable(there):
            copy.set_folder_mode(path, _reachable(there))
        elif there.kind == FILE and (here.mode, here.mtime) != (_reachable(there), there.mtime):
            with copy.reading(path) as (file, _):
                finish_file(file, _reachable(there), there.mtime, None)
        return None


def _reachable(entry: Entry) -> int:
    """As `tree.permissions` has it, which is all that a list of changes knows of a mode."""
    return entry.mode | (0o700 if entry.kind == FOLDER else 0o400)
