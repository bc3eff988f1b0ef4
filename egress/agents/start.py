"""The script that starts an agent in its sandbox, and the files that lie beside it."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from egress.agents.file import Agent, SignIn
from egress.agents.settings import UsersSettings
from egress.errors import STATUS
from egress.in_container import agent_settings
from egress.sandbox.mounts import CLIENT_FILES

_FOLDER = "agent"
_PLACE = f"{CLIENT_FILES}/{_FOLDER}"


def command_for(agent: Agent, arguments: Sequence[str], *, fresh: bool) -> list[str]:
    flags = {word.partition("=")[0] for word in arguments}
    resumes = agent.resume and not fresh and flags.isdisjoint(agent.resume.unless)
    return ["sh", f"{_PLACE}/{'resume' if resumes else 'start'}", *agent.command, *arguments]


def files_for(agent: Agent, settings: UsersSettings, *, has_key: bool = True) -> dict[str, bytes]:
    """By their paths among the client files."""
    files = {f"home/{name}": data for name, data in settings.files.items()}
    lines = list(_colours())
    if agent.settings:
        files["settings.py"] = Path(agent_settings.__file__).read_bytes()
        files["programs.json"] = json.dumps(settings.programs).encode()
        failure = _telling("your settings did not come along: that needs Python 3.9 in the image")
        lines.append(f"python3 -I {_PLACE}/settings.py || {failure}")
    for number, step in enumerate(agent.before, 1):
        failure = _telling(f"step {number} of `before` in {agent.name}'s file failed")
        lines.append(f"{_shell(step)} || {{ {failure}; exit {STATUS['failed']}; }}")
    sign_in = None if has_key else agent.sign_in
    # With arguments, such as --version, it may need no sign-in, or be asked for another.
    signing_in = _signing_in(agent, sign_in, f"[ -t 0 ] && [ $# -eq {len(agent.command)} ]")
    files["start"] = "\n".join([*lines, *signing_in, 'exec "$@"\n']).encode()
    if resume := agent.resume:
        lines += [
            # Arguments that `unless` lacks are those of a conversation.
            *(_signing_in(agent, sign_in, "[ -t 0 ]") if resume.unless else signing_in),
            f"if {_shell(resume.when)} >/dev/null 2>&1; then",
            f'    shift {len(agent.command)}; set -- {shlex.join(resume.command)} "$@"',
            "fi",
        ]
        files["resume"] = "\n".join([*lines, 'exec "$@"\n']).encode()
    return {f"{_FOLDER}/{name}": data for name, data in files.items()}


def _signing_in(agent: Agent, sign_in: SignIn | None, condition: str) -> list[str]:
    if not (sign_in and sign_in.command):
        return []
    why = f"no key is set, so {agent.name} signs in. It will get only dummies of its tokens"
    return [
        f"if {condition} && {_shell(sign_in.when)} >/dev/null 2>&1; then",
        f"    {_telling(why)}",
        f"    {shlex.join(sign_in.command)} || exit",
        "fi",
    ]


def _colours() -> Iterator[str]:
    """The engine says only that it is an xterm, and the image may not know the user's terminal."""
    colours = os.environ.get("COLORTERM") in ("truecolor", "24bit")
    if colours or "256color" in os.environ.get("TERM", ""):
        yield '[ "$TERM" != xterm ] || export TERM=xterm-256color'
    if colours:
        yield 'export COLORTERM="${COLORTERM-truecolor}"'


def _shell(step: str) -> str:
    """What is typed or piped in is for the agent."""
    return f"sh -c {shlex.quote(step)} </dev/null"


def _telling(text: str) -> str:
    return f"echo {shlex.quote(f'egress: {text}')} >&2"
