"""Keeps the image's own files at the paths where the workload's container will have mounts.

usage: python -m egress.in_container.pod.survey TARGET [PATH]...

TARGET becomes a JSON object with the content of each that can be read, a character for a byte.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path

LARGEST = 2**22
"""Some twenty times a usual bundle of certificates."""


def main(target: str, *paths: str) -> None:
    found = {}
    for path in map(Path, paths):
        with suppress(OSError):
            if path.is_file() and path.stat().st_size <= LARGEST:
                found[str(path)] = path.read_bytes().decode("latin-1")
    Path(target).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
