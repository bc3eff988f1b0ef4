"""JavaScript's lock files, one module for each client."""

import re
from collections.abc import Iterator
from pathlib import Path

from egress.registries.lockfiles import LockEntry, UnknownFormat
from egress.registries.npm.locks.bun import read_bun
from egress.registries.npm.locks.package_lock import read_package_lock
from egress.registries.npm.locks.pnpm import read_pnpm
from egress.registries.npm.locks.yarn import read_yarn, read_yarn_1

_BUN = re.compile(r'"workspaces"\s*:\s*\{\s*""\s*:')
_PNPM = re.compile(r"^lockfileVersion:", re.MULTILINE)
_YARN = re.compile(r"^__metadata:", re.MULTILINE)
_YARN_1 = re.compile(r'^# yarn lockfile v1|^[ \t]+version "', re.MULTILINE)


def read_npm(text: str, path: Path) -> Iterator[LockEntry]:
    if text.lstrip().startswith("{"):
        return read_bun(text) if _BUN.search(text) else read_package_lock(text, path)
    for mark, read in ((_PNPM, read_pnpm), (_YARN, read_yarn), (_YARN_1, read_yarn_1)):
        if mark.search(text):
            return read(text)
    raise UnknownFormat
