"""What a pack's commits and trees tell: each commit's ancestors, and where a file belongs."""

import re
from collections import deque
from contextlib import suppress
from graphlib import TopologicalSorter
from typing import NamedTuple

from egress.git.objects import Kind, Objects
from egress.policy.decision import Refused
from egress.policy.parts import Location

MAX_LOCATED = 500_000
MAX_PATH = 1024
_MAX_WALKS = 8
"""git sends commits, then trees, then files, so one walk does for all the files."""
_SHORT_ID = 12


class _Commit(NamedTuple):
    tree: bytes
    parents: tuple[bytes, ...]


class _TreeEntry(NamedTuple):
    commit: bytes
    folder: "_TreeEntry | None"
    name: bytes


class History:
    def __init__(self, objects: Objects, id_size: int) -> None:
        self._objects = objects
        self._commits: dict[bytes, _Commit] = {}
        self._entries: dict[bytes, _TreeEntry] = {}
        self._stale = False
        self._walks = 0
        # As git reads it: a `parent` line further down is only text.
        self._head = re.compile(
            rb"tree ([0-9a-f]{%d})\n((?:parent [0-9a-f]{%d}\n)*)" % (2 * id_size, 2 * id_size)
        )
        self._tree_entry = re.compile(rb"[0-7]{1,7} ([^\0]+)\0(.{%d})" % id_size, re.DOTALL)

    def add(self, kind: Kind, object_id: bytes, start: bytes) -> None:
        """`start` is the first piece of its content."""
        self._stale |= kind in (Kind.COMMIT, Kind.TREE)
        if kind is Kind.COMMIT and (head := self._head.match(start)):
            tree, *parents = (bytes.fromhex(x.decode()) for x in (head[1], *head[2].split()[1::2]))
            self._commits[object_id] = _Commit(tree, tuple(parents))

    def beyond(self, new: str, old: str) -> list[str] | None:
        """The commits outside the pack at which the ancestry of `new` goes on, nearest first.

        None if the pack itself shows that `old` is an ancestor.
        """
        wanted, queue = bytes.fromhex(old), deque([bytes.fromhex(new)])
        seen, outside = set(queue), []
        while queue:
            if (commit := queue.popleft()) == wanted:
                return None
            if commit not in self._commits:
                outside.append(commit.hex())
                continue
            queue += (parent for parent in self._commits[commit].parents if parent not in seen)
            seen.update(self._commits[commit].parents)
        return outside

    def location(self, kind: Kind, object_id: bytes) -> Location:
        short = object_id.hex()[:_SHORT_ID]
        if kind is Kind.COMMIT:
            return Location(f"the message or the header of commit {short}", object_id.hex())
        if kind is Kind.TAG:
            return Location(f"the annotated tag {short}")
        self.walk()
        if not (entry := self._entries.get(object_id)):
            return Location(f"the {kind.name.lower()} {short}")
        path, commit = _path(entry), entry.commit.hex()
        what = f"a file's name in {path or '.'}/" if kind is Kind.TREE else path
        return Location(f"{what}, in commit {commit[:_SHORT_ID]}", commit, path or None)

    def walk(self) -> None:
        """Finds, for each object, the oldest commit in the pack that has it."""
        if not self._stale or self._walks >= _MAX_WALKS:
            return
        self._stale, self._walks, self._entries = False, self._walks + 1, {}
        parents = {each: commit.parents for each, commit in self._commits.items()}
        for each in TopologicalSorter(parents).static_order():
            if commit := self._commits.get(each):
                # A location is a help, so a tree that is no longer kept refuses nothing.
                with suppress(Refused):
                    self._walk_tree(commit.tree, _TreeEntry(each, None, b""))

    def _walk_tree(self, root: bytes, top: _TreeEntry) -> None:
        todo = [(root, top)]
        while todo and len(self._entries) < MAX_LOCATED:
            object_id, entry = todo.pop()
            if self._entries.setdefault(object_id, entry) is not entry:
                continue
            number = self._objects.numbers.get(object_id)
            if number is None or self._objects.kind(number) is not Kind.TREE:
                continue
            content, at = self._objects.content(number), 0
            while len(todo) < MAX_LOCATED and (found := self._tree_entry.match(content, at)):
                at = found.end()
                if found[2] not in self._entries:
                    todo.append((found[2], _TreeEntry(top.commit, entry, found[1])))


def _path(entry: _TreeEntry) -> str:
    """Its end, in whole names: a secret that was cut could no longer be masked."""
    names: list[bytes] = []
    size = 0
    while entry.folder:
        if (size := size + len(entry.name) + 1) > MAX_PATH:
            names.append(b"...")
            break
        names.append(entry.name)
        entry = entry.folder
    return b"/".join(reversed(names)).decode(errors="backslashreplace")
