"""One spelling for each file, for guards that compare paths."""

import os
import unicodedata
from contextlib import suppress
from pathlib import Path


def real_path(path: str | Path) -> Path:
    """With no link on the way, and each name as its folder lists it.

    On a Mac's disk, /users/ann is /Users/ann, and `resolve` leaves each as it was written.
    """
    root, *names = Path(os.path.realpath(path)).parts
    real = Path(root)
    for name in names:
        real /= _as_listed(real, name)
    return real


def _as_listed(folder: Path, name: str) -> str:
    if name.isascii() and (
        name == name.swapcase() or not os.path.lexists(folder / name.swapcase())
    ):
        return name  # Which spares nearly every listing where case matters.
    with suppress(OSError):
        listed = os.listdir(folder)  # noqa: PTH208 (only the names)
        if name not in listed and os.path.lexists(folder / name):
            return next((each for each in listed if _folded(each) == _folded(name)), name)
    return name


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()
