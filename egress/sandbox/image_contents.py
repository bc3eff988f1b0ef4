"""An image's files, as any back end can read them, and the files that are added to them."""

from collections.abc import Callable
from typing import NamedTuple, Protocol


class FileEntry(NamedTuple):
    content: bytes | None
    """None for a folder."""
    mode: int
    uid: int = 0
    gid: int = 0


class ImageContents(Protocol):
    def read(self, path: str) -> dict[str, bytes]:
        """The file, or the files below a folder; {} if there is none."""

    def has(self, path: str) -> bool: ...

    def resolve(self, path: str) -> str | None:
        """The path itself, or if it is a link, where that leads. None if nothing is there."""

    def remembered[T](self, kind: str, key: str, type: type[T], find: Callable[[], T]) -> T:
        """What `find` gives, which may be kept for the next run of this image."""
