"""Lays the user's settings into the sandbox's home folder, before each start of an agent.

It keeps a copy of what it brought last time, which tells the user's edits from the agent's. Only
what the user has changed since is written: in JSON and TOML, key by key. It runs on the image's own
Python, which may be as old as 3.9.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

Table = dict[str, Any]

BROUGHT = ".local/state/egress/brought"
REPLACED = ".local/state/egress/replaced"
_ABSENT: Any = object()


def is_structured(name: str) -> bool:
    return name.endswith((".json", ".toml"))


def parse(name: str, data: bytes) -> Table:
    """Raises ValueError."""
    text = data.decode("utf-8-sig")
    try:
        if name.endswith(".toml"):
            import tomllib

            return tomllib.loads(text)
        table = json.loads(text.strip() or "{}")
    except (ImportError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if not isinstance(table, dict):
        raise ValueError("it is not a mapping")
    return table


def dump(name: str, table: Table) -> bytes:
    if name.endswith(".toml"):
        return "".join(_toml_lines(table, [])).lstrip().encode()
    return f"{json.dumps(table, indent=2)}\n".encode()


def _toml_lines(table: Table, above: list[str]) -> list[str]:
    lines = [f"\n[{'.'.join(map(_toml_key, above))}]\n"] if above else []
    tables = {key: value for key, value in table.items() if isinstance(value, dict)}
    lines += (f"{_toml_key(k)} = {_toml(v)}\n" for k, v in table.items() if k not in tables)
    for key, value in tables.items():
        lines += _toml_lines(value, [*above, key])
    return lines


def _toml_key(key: str) -> str:
    return key if key.isascii() and key.replace("-", "_").isidentifier() else _toml(key)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_toml_key(k)} = {_toml(v)}' for k, v in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, (str, bool)):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value)  # Numbers and dates are spelled alike in Python.


def merged(last: Any, users: Any, agents: Any, clashes: list[Any]) -> Any:
    """Each side's changes since `last`. Where both changed a value, the user's is taken."""
    if users in (last, agents):
        return agents
    if agents == last:
        return users
    sides = (last, users, agents)
    if all(each is _ABSENT or isinstance(each, dict) for each in sides):
        last, users, agents = ({} if each is _ABSENT else each for each in sides)
        table = {}
        for key in {**agents, **users}:
            before, ours, theirs = (each.get(key, _ABSENT) for each in (last, users, agents))
            table[key] = merged(before, ours, theirs, clashes)
        return {key: value for key, value in table.items() if value is not _ABSENT}
    if agents is not _ABSENT:
        clashes.append(agents)
    return users


def bring(given: Path, home: Path) -> list[str]:
    """Gives what the user is to be told."""
    notices = []
    programs = json.loads((given / "programs.json").read_bytes())
    for name in sorted({*_names(given / "home"), *_names(home / BROUGHT)}):
        try:
            if _update(name, _read(given / "home" / name), home, name in programs):
                notices.append(
                    f"~/{name} was changed both on the host and in the sandbox. Your changes were "
                    f"taken, and the sandbox's version is kept as ~/{REPLACED}/{name}"
                )
        except OSError as error:
            notices.append(f"cannot bring ~/{name}: {error.strerror}")
    return notices


def _update(name: str, users: bytes | None, home: Path, is_program: bool) -> bool:
    """Whether a change of the agent's had to give way."""
    last, agents = _read(home / BROUGHT / name), _read(home / name)
    if users == last:
        return False
    new, clashed = users, agents not in (None, last, users)
    if clashed and is_structured(name):
        try:
            clashes: list[Any] = []
            before, ours, theirs = (parse(name, each or b"") for each in (last, users, agents))
            new, clashed = dump(name, merged(before, ours, theirs, clashes)), bool(clashes)
        except ValueError:
            pass
    if clashed and new is None:
        new, clashed = agents, False
    if clashed:
        _write(home / REPLACED / name, agents)
    if new != agents:
        _write(home / name, new, 0o755 if is_program else 0o644)
    _write(home / BROUGHT / name, users)
    return clashed


def _names(folder: Path) -> list[str]:
    return [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _write(path: Path, data: bytes | None, mode: int = 0o644) -> None:
    if data is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(".egress-draft")
    draft.write_bytes(data)
    draft.chmod(mode)
    draft.replace(path)


if __name__ == "__main__":
    for notice in bring(Path(__file__).parent, Path.home()):
        print(f"egress: {ascii(notice)[1:-1]}", file=sys.stderr)
