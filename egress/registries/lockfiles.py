"""Lock files, read into the versions and hashes that they pin.

A format is told by its content, since users rename these files. Entries that no registry serves
(git, a folder, a direct URL) pin nothing.
"""

import json
import tomllib
from pathlib import Path

from egress.errors import EgressError
from egress.policy.model import Pin
from egress.registries import ecosystem_of
from egress.registries.lock_entries import ExtraIndex, Lock, Locked, Skipped, UnknownFormat, text_of


def read_lock(ecosystem: str, path: Path) -> Lock:
    try:
        return read_lock_or_say_why(ecosystem, path)
    except ValueError as error:
        raise EgressError(f"{path}: {error}") from None


def read_lock_or_say_why(ecosystem: str, path: Path) -> Lock:
    """Raises ValueError with the cause alone."""
    kind = ecosystem_of(ecosystem)
    if not (read := kind.lock_reader()):
        raise ValueError(f"{ecosystem} has no lock file; list `packages` instead")
    try:
        if not (text := text_of(path)).strip():
            raise ValueError("the lock file is empty")
        entries = list(dict.fromkeys(read(text, path)))
    except OSError as error:
        cause = f"cannot read {error.filename}: {error.strerror}"
    except UnknownFormat:
        cause = f"not a lock file that Egress knows for {ecosystem}; use {kind.lock_formats}"
    except KeyError as error:
        cause = f"an entry has no {error}; write the lock file again with its own tool"
    except (TypeError, AttributeError, RecursionError):
        cause = "an entry has the wrong shape; write the lock file again with its own tool"
    except (json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
        cause = f"the lock file is broken: {error}"
    else:
        return Lock(
            tuple(entry for entry in entries if isinstance(entry, Locked)),
            tuple(entry for entry in entries if isinstance(entry, Skipped)),
            tuple(entry.url for entry in entries if isinstance(entry, ExtraIndex)),
        )
    raise ValueError(cause)


def read_lockfile(ecosystem: str, path: Path) -> tuple[Pin, ...]:
    return tuple(dict.fromkeys(each.pin for each in read_lock(ecosystem, path).locked))
