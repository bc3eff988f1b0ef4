"""The sample tokens of a source archive, kept from one run on its folder to the next.

An archive has no history. Once one of its files is edited, only this tells that a token in it came
with the archive, and is not the user's own.
"""

import hashlib
import os
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from egress.audit.folder import runs_directory, writing_state


class KnownSamples:
    def __init__(self, source: Path) -> None:
        self._file = runs_directory().with_name("samples") / _digest(os.fsencode(source))
        self._earlier: set[str] = set()
        with suppress(OSError):
            self._earlier.update(self._file.read_text(errors="replace").split())

    def cover(self, tokens: Set[bytes]) -> bool:
        return bool(tokens) and set(map(_digest, tokens)) <= self._earlier

    def add(self, tokens: Set[bytes]) -> None:
        if new := set(map(_digest, tokens)) - self._earlier:
            with writing_state():
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with self._file.open("a") as file:
                    file.write("".join(f"\n{digest}" for digest in sorted(new)))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
