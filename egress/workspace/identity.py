"""The name and address under which a workload commits."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from egress.workspace.git import TIMEOUT

STAND_IN = {"name": "Egress sandbox", "email": "sandbox@egress.invalid"}


def system_git_config(workspace: str | None) -> bytes:
    """For GIT_CONFIG_SYSTEM, the lowest rank: the image's and the workload's own settings win.

    With a workspace it is the user's identity there, as it would be outside the sandbox.
    """
    lines = [b"[user]"]
    for key, stand_in in STAND_IN.items():
        value = (workspace and users_setting(f"user.{key}", Path(workspace))) or stand_in
        quoted = " ".join(value.split()).replace("\\", "\\\\").replace('"', '\\"')
        lines.append(os.fsencode(f'\t{key} = "{quoted}"'))
    return b"\n".join([*lines, b"[include]", b"\tpath = /etc/gitconfig", b""])


def users_setting(key: str, folder: Path) -> str:
    """As the user's own git reads it in that folder, or empty. Reading a setting runs nothing."""
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            ["git", "config", "--get", key],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT,
            check=False,
        )
        return os.fsdecode(done.stdout).strip()
    return ""
