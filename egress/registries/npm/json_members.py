"""Splits a JSON object into its members as it arrives, so that only one is in memory at a time."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

MAX_MEMBER = 8 * 2**20

_SPACE = re.compile(r"[ \t\r\n]*")
_DECODER = json.JSONDecoder()


class Member(NamedTuple):
    nested: bool
    """Whether it is a member of the one object that is split too."""
    key: str
    value: Any
    text: str
    """`"key": value`, as it was written."""


class JsonMembers:
    """The object under the top-level key `split` is given member by member too."""

    def __init__(self, split: str) -> None:
        self._split = split
        self._decode = codecs.getincrementaldecoder("utf-8-sig")("replace").decode
        self._pieces: list[str] = []
        self._size = 0
        self._retry_at = 0
        self._depth = 0
        self._expected = "{"
        """The marks that may come next. A quote starts a member."""

    def feed(self, chunk: bytes) -> Iterator[Member]:
        """Raises ValueError."""
        self._pieces.append(self._decode(chunk))
        self._size += len(self._pieces[-1])
        # Waiting for twice as much keeps a long member from being parsed over and over.
        if self._size >= self._retry_at:
            yield from self._members()
            if self._size > MAX_MEMBER:
                raise ValueError(f"it is not JSON, or one entry is over {MAX_MEMBER >> 20} MiB")

    def finish(self) -> Iterator[Member]:
        yield from self._members()
        if self._expected or self._size:
            raise ValueError("it is not one whole JSON object")

    def _members(self) -> Iterator[Member]:
        text, at = "".join(self._pieces), 0
        while (at := _skip(text, at)) < len(text):
            mark = text[at]
            if mark not in self._expected:
                raise ValueError("it is not a JSON object")
            if mark != '"':
                at += 1
                self._pass(mark)
                continue
            try:
                member, at = self._member(text, at)
            except (json.JSONDecodeError, IndexError):
                break  # Cut short or broken: only what follows can tell.
            except RecursionError:
                raise ValueError("it is nested too deeply") from None
            if member:
                yield member
        self._pieces, self._size = [text[at:]], len(text) - at
        self._retry_at = min(2 * self._size, MAX_MEMBER)

    def _pass(self, mark: str) -> None:
        if mark == "{":
            self._depth += 1
            self._expected = '"}'
        elif mark == "}":
            self._depth -= 1
            self._expected = ",}" if self._depth else ""
        else:
            self._expected = '"'

    def _member(self, text: str, start: int) -> tuple[Member | None, int]:
        key, at = _DECODER.raw_decode(text, start)
        at = _skip(text, at)
        if text[at] != ":":
            raise ValueError("it is not a JSON object")
        at = _skip(text, at + 1)
        if self._depth == 1 and key == self._split:
            self._expected = "{"
            return None, at
        value, end = _DECODER.raw_decode(text, at)
        if text[_skip(text, end)] not in ",}":
            raise IndexError  # A number may go on in the next chunk.
        self._expected = ",}"
        return Member(self._depth == 2, key, value, text[start:end]), end


def _skip(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    assert space
    return space.end()
