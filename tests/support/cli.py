"""Running the `egress` command, and writing policies for it."""

import copy
import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

EGRESS = [sys.executable, "-m", "egress"]
_TEST_NAME = re.compile(
    r"(?<![\w.-])(?:[a-z0-9-]+\.)*(?:[a-z0-9-]+\.test|example\.(?:com|org|net))\b"
)


def read_records(folder, event=None, **fields):
    """The log's whole records so far, as dicts: those of this event, with these values."""
    lines = (Path(folder) / "audit.jsonl").read_bytes().split(b"\n")[:-1]
    wanted = fields | ({"event": event} if event else {})
    records = map(json.loads, lines)
    return [r for r in records if all(r.get(name) == value for name, value in wanted.items())]


def read_env(folder):
    return dict(word.split("=", 1) for word in shlex.split((Path(folder) / "env").read_text()))


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    folder: Path | None = None

    def records(self, event=None, **fields):
        return read_records(self.folder, event, **fields)

    def json(self):
        return json.loads(self.stdout)


def execute(command, *, env=None, input="", cwd=None, timeout=240) -> Run:
    """`env` is added to ours, and a value of None removes a variable."""
    done = subprocess.run(
        [str(word) for word in command],
        env=environment(env),
        input=input.encode() if isinstance(input, str) else input,
        cwd=cwd,
        timeout=timeout,
        capture_output=True,
    )
    return Run(
        done.returncode, *(out.decode(errors="replace") for out in (done.stdout, done.stderr))
    )


def egress(*arguments, **options) -> Run:
    return execute([*EGRESS, *arguments], **options)


def environment(changes):
    merged = os.environ | (changes or {})
    return {name: str(value) for name, value in merged.items() if value is not None}


def write_policy(folder, policy, ca, address="127.0.0.1", hosts=()) -> Path:
    """The policy's file, with the test CA trusted and the test names pinned to `address`."""
    policy = (yaml.safe_load(policy) if isinstance(policy, str) else copy.deepcopy(policy)) or {}
    names = {"attacker.test", *hosts, *_TEST_NAME.findall(json.dumps(policy, default=str))}
    upstream = policy.setdefault("upstream", {})
    upstream.setdefault("ca", str(ca.path))
    upstream["hosts"] = dict.fromkeys(sorted(names), address) | upstream.get("hosts", {})
    path = Path(folder) / "egress.yaml"
    path.write_text(yaml.safe_dump(json.loads(json.dumps(policy, default=str)), sort_keys=False))
    return path
