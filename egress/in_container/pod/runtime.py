"""Lays out the pod's volume, with a Python that runs in any image of this architecture.

usage: python -m egress.in_container.pod.runtime VOLUME [PLACED_PATH]...

Each PLACED_PATH gets an empty file, as the kubelet would mount a folder where it finds none.
"""

import os
import sys
from pathlib import Path

from egress.in_container.pod import layout
from egress.in_container.portable_python import copy_python

MODULES = (f"{__package__}.supervisor", f"{__package__}.survey")


def main(volume: str, *placed: str) -> None:
    os.umask(0o022)
    for folder in (layout.SURVEY, layout.CLIENTS, layout.HOME, layout.WORKSPACE):
        Path(volume, folder).mkdir(parents=True, exist_ok=True)
    for path in placed:
        (file := Path(volume, layout.placed(path))).parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    copy_python(Path(volume, layout.RUNTIME), MODULES)
    (last_words := Path(volume, layout.RUNTIME, layout.LAST_WORDS)).parent.mkdir()
    last_words.touch()
    last_words.parent.chmod(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
