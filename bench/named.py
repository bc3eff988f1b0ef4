"""A named sandbox: one more command in it, and starting it again with a large workspace."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

from bench.rows import Row
from bench.startup import compared, interleave, run

FILES, FILES_A_FOLDER = 50_000, 100


def measure(quick: bool) -> list[Row]:
    files = FILES // 50 if quick else FILES
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, XDG_STATE_HOME=f"{scratch}/state"),
    ):
        try:
            for name, count in (("empty", 0), ("large", files)):
                _fill(project := Path(scratch, name), count)
                _egress("run", "--name", name, "--workspace", str(project), "--", "true")
            resumes = interleave(
                1 if quick else 5,
                {
                    f"{files:,} files": partial(_egress, "run", "--name", "large", "--", "true"),
                    "no files": partial(_egress, "run", "--name", "empty", "--", "true"),
                },
            )
            container = f"egress-{_egress('run', '--name', 'empty', '--detach')}-workload"
            commands = interleave(
                3 if quick else 15,
                {
                    "egress exec": partial(_egress, "exec", "empty", "--", "true"),
                    "docker exec": partial(run, "docker", "exec", container, "true"),
                },
            )
        finally:
            if names := _egress("ps", "--all", "--quiet").split():
                _egress("rm", "--force", *names)
    return [
        compared("`egress exec NAME -- true`", commands, at_most=3),
        compared("`egress run --name NAME -- true` again, by workspace", resumes, at_most=1.5),
    ]


def _fill(project: Path, count: int) -> None:
    project.mkdir()
    for number in range(count):
        (folder := project / f"part{number // FILES_A_FOLDER}").mkdir(exist_ok=True)
        (folder / f"file{number}.py").write_text(f"number = {number}\n")


def _egress(*words: str) -> str:
    return run(sys.executable, "-m", "egress", *words)
