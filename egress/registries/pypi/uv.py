"""How uv.lock spells an index's URL. To uv, one with a final slash is another index."""

import re
from pathlib import Path

from egress.policy.model import Policy, Registry
from egress.text_files import read_bytes

_MAX_LOCK_BYTES = 64 << 20


def with_final_slash(registry: Registry, policy: Policy) -> Registry:
    """A project's own file may decide this much: either spelling is the same approved URL."""
    if registry.ecosystem != "pypi" or not registry.url:
        return registry
    url = re.escape(registry.url.rstrip("/").encode())
    spelling = re.compile(rb"""registry *= *["']%s(/?)["']""" % url)
    sandbox = policy.sandbox
    folders = [sandbox.workspace, *(mount.source for mount in sandbox.mounts), "."]
    projects = [
        path
        for pattern in ("uv.lock", "*/uv.lock")
        for folder in filter(None, folders)
        for path in sorted(Path(folder).glob(pattern))
    ]
    for path in (*map(Path, registry.lockfiles), *projects):
        if match := spelling.search(_content(path)):
            return registry.with_options({"final_slash": bool(match[1])})
    return registry


def _content(path: Path) -> bytes:
    try:
        return read_bytes(path, _MAX_LOCK_BYTES) if path.is_file() else b""
    except (ValueError, OSError):
        return b""
