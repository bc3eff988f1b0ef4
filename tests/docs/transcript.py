"""Reads the terminal sessions of a page, and types them into a real shell.

A `console` block holds commands after `$ `, each followed by all that it prints. `…` stands for any
text. Another block whose first line is `# NAME` is a file, which the reader saves under that name.
"""

import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.cli import execute

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_END = "-- the command ended with"
# A run's id, a time, an amount of bytes, and the number of lines in a log.
_VARIES = re.compile(r"\b[0-9a-f]{12}\b|\d{4}-\d\d-\d\dT[\d:]+Z|[\d.]+ [kM]?B\b|\b\d+ lines")


@dataclass
class Step:
    command: str
    shown: str


@dataclass
class Session:
    output: str
    differences: str
    """Each command that did not do what the page shows."""


def steps_of(markdown):
    steps = []
    for language, text in BLOCK.findall(markdown):
        if language == "console":
            for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                command, shown = re.split(r"(?<!\\)\n", part, maxsplit=1)
                steps.append(Step(command, shown))
        else:
            name = re.match(r"# ([\w.]+)\n", text)
            assert name, f"Neither a session nor a file, so nothing checks it:\n{text}"
            steps.append(Step(f"printf %s {shlex.quote(text)} > {name[1]}", ""))
    return steps


def fits(shown, printed):
    shown, printed = (_VARIES.sub("VARIES", text.strip()) for text in (shown, printed))
    pattern = ".*".join(re.escape(part.strip("\n")) for part in shown.split("…"))
    return re.fullmatch(pattern, printed, re.DOTALL) is not None


def follow(steps, folder, run_flags, env):
    """Types the steps into one shell. `run_flags` are added to each `egress run`."""
    python = shlex.quote(sys.executable)
    script = f"""
        exec 2>&1 </dev/null
        unset MAKELEVEL MAKEFLAGS  # The shell of a reader was not started by make.
        egress() {{
            [ "$1" = run ] && set -- run {shlex.join(map(str, run_flags))} "${{@:2}}"
            {python} -m egress "$@"
        }}
    """
    script += "".join(f'{step.command}\necho "{_END} $?"\n' for step in steps)
    output = execute(["bash", "-c", script], cwd=folder, env=env).stdout
    results = re.findall(rf"(.*?){_END} (\d+)\n", output, re.DOTALL)
    differences = "".join(
        f"$ {step.command}\n{printed}(status {status}), but the page has:\n{step.shown}\n"
        for step, (printed, status) in zip(steps, results, strict=True)
        if not fits(step.shown, printed) or (not step.shown and status != "0")
    )
    return Session(output, differences)
