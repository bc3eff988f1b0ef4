"""Sends the edits that were made in the copy. Nothing that the workload changed is replaced."""

from collections.abc import Iterable

from egress.in_container.mirror_tree import parents
from egress.in_container.mirror_wire import CARRIED, FOLDER, NOTHING, Entry
from egress.workspace.mirror_far import Step
from egress.workspace.mirror_state import Alike, Sides, is_within


class Push:
    def __init__(self, sides: Sides, skipped: Iterable[bytes]) -> None:
        self._sides, self._known = sides, sides.state.paths
        self._left_alone = set(skipped)
        for side in (sides.here, sides.there):
            self._left_alone |= {path for path, entry in side.items() if entry.kind not in CARRIED}
        self.contested: set[bytes] = set()
        """What both sides have changed."""
        self.failed: dict[bytes, str] = {}
        self.paths = self._to_send()

    def run(self) -> None:
        sides = self._sides
        steps = self._steps(self.paths)
        if not steps and sides.state.is_filled:
            return
        is_new = not sides.state.is_filled
        for step, answer, digest in sides.far.change(steps, sides.copy, is_new=is_new):
            if not isinstance(answer, Entry):
                self._note_failure(step.path, answer)
            elif step.after == NOTHING:
                self._known.pop(step.path, None)
            else:
                self._known[step.path] = Alike(step.after, answer, digest)

    def _to_send(self) -> set[bytes]:
        sides, chosen = self._sides, set()
        edited = filter(sides.is_edited_here, sorted(sides.here.keys() | self._known.keys()))
        unsure = sides.state.sending
        paths = [path for path in unsure.union(edited) if not is_within(path, self._left_alone)]
        sides.read_hashes(filter(sides.may_be_edited_there, paths))
        for path in paths:
            here, there = sides.here.get(path, NOTHING), sides.there.get(path, NOTHING)
            if here == there == NOTHING:
                self._known.pop(path, None)
            elif path in unsure or there == NOTHING or not sides.is_edited_there(path):
                chosen.add(path)
            elif sides.has_same_content(path) and here.mode == there.mode:
                sides.note_alike(path, here)
            elif here.kind == there.kind == FOLDER and not sides.state.is_filled:
                chosen.add(path)  # The engine has made it, on the way to a mount.
            else:
                self.contested.add(path)
        # What was edited here needs its folders, even if the workload has deleted them.
        for folder in {up for path in chosen if path in sides.here for up in parents(path)}:
            if folder not in sides.there:
                chosen.add(folder)
            elif sides.there[folder].kind != FOLDER and folder not in chosen:
                self.contested.add(folder)
        return {path for path in chosen if not is_within(path, self.contested)}

    def _steps(self, paths: set[bytes]) -> list[Step]:
        removals, writes = [], []
        for path in sorted(paths):
            before, after = (s.get(path, NOTHING) for s in (self._sides.there, self._sides.here))
            changes_kind = (before.kind == FOLDER) != (after.kind == FOLDER)
            if before != NOTHING and (after == NOTHING or changes_kind):
                removals.append(Step(path, before, NOTHING))
                before = NOTHING
            if after != NOTHING:
                writes.append(Step(path, before, after))
        return [*reversed(removals), *writes]

    def _note_failure(self, path: bytes, why: str) -> None:
        if why and not is_within(path, self.contested):
            self.failed[path] = why
        # No pull could settle a folder that is kept by something which no pull brings.
        elif not any(each.startswith(path + b"/") for each in self._left_alone):
            self.contested.add(path)
