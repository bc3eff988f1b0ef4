"""A folder of the host, as `SOURCE:TARGET[:ro|:rw]`."""

import os
import posixpath
from pathlib import Path

from egress.policy.model import Mount


def read_mount(text: str, base: Path) -> Mount:
    rest, _, mode = text.rpartition(":")
    source, _, target = (rest if mode in ("ro", "rw") else text).rpartition(":")
    if not source or not target.startswith("/"):
        raise ValueError("write SOURCE:/TARGET, with :rw at the end to make it writable")
    target = posixpath.normpath("/" + target.lstrip("/"))
    if target == "/":
        raise ValueError("its target cannot be /")
    return Mount(host_path(source, base), target, writable=mode == "rw")


def host_path(text: str, base: Path) -> str:
    """Absolute, with `~` expanded. Links are not followed: whoever opens it checks those."""
    try:
        return os.path.normpath(base.absolute() / Path(text).expanduser())
    except RuntimeError:
        raise ValueError("there is no such user's home folder") from None
