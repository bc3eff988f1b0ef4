"""Programs that Debian lacks, from conda-forge. Each is installed once, and kept."""

import fcntl
import shutil
from pathlib import Path

from tests.support.cli import execute

KEPT = Path("~/.cache/egress-tests").expanduser()


def conda_program(package, program):
    prefix = KEPT / package.replace("=", "-")
    KEPT.mkdir(parents=True, exist_ok=True)
    with (KEPT / f"{package}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            assert shutil.which("micromamba"), f"install micromamba: the tests need {package}"
            shutil.rmtree(prefix, ignore_errors=True)
            create = ["micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", package]
            done = execute(create, timeout=900)
            assert done.status == 0, done.stdout + done.stderr
            (prefix / "installed").touch()
    return prefix / "bin" / program
