"""Walks a body along the keys that can lead to a tool, a model or a URL, and no others.

So text, schemas and a tool call's arguments are never looked into, whatever they hold.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from egress.calls.models.asked import Asked, Json, name_in
from egress.policy.body import MAX_NAME, unreadable

type Reader = Shape | Callable[[Asked, Any], object]


MAX_REMEMBERED_KEYS = 512
"""For each shape. A conversation uses a few dozen keys, thousands of times."""


class _Remembered(dict[str, "Reader | None"]):
    def __init__(self, find: Callable[[str], Reader | None]) -> None:
        self._find = find

    def __missing__(self, key: str) -> Reader | None:
        found = self._find(key)
        if len(self) < MAX_REMEMBERED_KEYS and len(key) <= MAX_NAME:
            self[key] = found
        return found


class Shape:
    """How to read each key of an object. A list of objects is read as each of them.

    A key is found however a server might spell it: `fileUri`, `file_uri` or `FILEURI`. With two
    spellings in one object, both are read.
    """

    def __init__(self, **readers: Reader) -> None:
        self.readers: dict[str, Reader] = {}
        self._as_spelled = _Remembered(lambda key: self.readers.get(folded(key)))
        self.add(**readers)

    def add(self, **readers: Reader) -> None:
        """For a shape that holds itself."""
        self.readers |= {folded(key): reader for key, reader in readers.items()}

    def read(self, asked: Asked, value: object) -> None:
        """A whole level at a time: a chat has thousands of messages, and any depth may be sent."""
        level: dict[Shape, list[object]] = {self: [value]}
        while level:
            below: dict[Shape, list[object]] = defaultdict(list)
            for shape, values in level.items():
                shape._read_level(asked, _objects_among(values), below)
            level = below

    def _read_level(
        self, asked: Asked, found: list[Json], below: "dict[Shape, list[object]]"
    ) -> None:
        keys = set(chain.from_iterable(found))
        readers = {key: reader for key in keys if (reader := self._as_spelled[key])}
        for each in found if readers else ():
            for key in each:
                if key not in readers or (inner := each[key]) is None:
                    continue
                if isinstance(reader := readers[key], Shape):
                    below[reader].append(inner)
                else:
                    reader(asked, inner)


def _objects_among(values: list[Any]) -> list[Json]:
    """In lists too, at any depth."""
    found: list[Json] = []
    while values:
        found += [each for each in values if type(each) is dict]
        values = list(chain.from_iterable([each for each in values if type(each) is list]))
    return found


def folded(key: str) -> str:
    return key.partition("\0")[0].casefold().replace("_", "").replace("-", "")


def field(found: Json, name: str) -> Any:
    """The one value of a key, or None. Raises Refused if it is spelled in another way too."""
    wanted = folded(name)
    if any(key != name and folded(key) == wanted for key in found):
        raise unreadable(f"its JSON spells the key {name} in another way")
    return found.get(name)


def objects(value: object, what: str) -> Iterator[Json]:
    """Of a list, or the one that stands for a list of one. Raises Refused for anything else."""
    for each in value if isinstance(value, list) else [value]:
        if not isinstance(each, dict):
            raise unreadable(f"{what} in it is not an object")
        yield each


def object_at(found: Json, name: str) -> Json:
    """Empty if there is none. Raises Refused."""
    value = field(found, name)
    if value is not None and not isinstance(value, dict):
        raise unreadable(f"{name} in it is not an object")
    return value or {}


def type_of(tool: Json) -> str | None:
    kind = field(tool, "type")
    return None if kind is None else name_in(kind, "a type")


def each_text(read: Callable[[Asked, Any], object]) -> Callable[[Asked, Any], None]:
    """A reader for a list of values, or for the one that stands for a list of one."""

    def read_each(asked: Asked, value: object) -> None:
        for each in value if isinstance(value, list) else [value]:
            read(asked, each)

    return read_each
