"""Which sandbox an agent has for a folder, and what that remembers of it."""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from egress.agents.file import Agent, AgentText, is_path, load_agent, read_agent
from egress.audit.folder import writing_state
from egress.errors import EgressError
from egress.notices import say
from egress.real_paths import real_path
from egress.review.text import safe
from egress.sandbox.named import NamedSandbox
from egress.workspace.changes import write_json

LONGEST_FOLDER_NAME = 24


class AgentNotes(Struct, frozen=True, kw_only=True):
    """The content of agent.json, in the sandbox's folder."""

    files: dict[str, AgentText] = {}
    """By the agent's name, each file as it was when the user named it."""
    agent: str | None = None
    run: str | None = None
    opening: str | None = None
    """These three are of the last start by `egress agent`: who, in which run, and what was told."""


def project_folder(given: str | None) -> Path:
    folder = real_path(Path(given or ".").expanduser())
    if not folder.is_dir():
        raise EgressError(f"the workspace {given} is not a folder. Mend the path.")
    if (home := real_path(Path.home())).is_relative_to(folder):
        what = "is" if folder == home else "holds"
        raise EgressError(
            f"{folder} {what} your home folder, and the agent would get a copy of all of it. "
            "Go to a project's folder first."
        )
    return folder


def sandbox_name(agent: str, folder: Path) -> str:
    words = re.sub(r"[^A-Za-z0-9_.]+", "-", folder.name)[:LONGEST_FOLDER_NAME].strip("-")
    digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:6]
    return "-".join(filter(None, (agent, words, digest)))


def find_agent(given: str, folder: Path, name: str | None) -> tuple[Agent, NamedSandbox]:
    """A file is read only when it is named. After that, its agent's name gives the same text."""
    earlier = None if is_path(given) else NamedSandbox.find(name or sandbox_name(given, folder))
    if earlier and (source := notes_of(earlier).files.get(given)):
        with suppress(EgressError):
            if load_agent(source.path).source != source:
                say(
                    f"{safe(source.path)} has changed since it was named, and the sandbox keeps "
                    "the old text. To use the new one, give its path again."
                )
        return read_agent(source, source.path), earlier
    agent = load_agent(given)
    return agent, NamedSandbox(sandbox_name(agent.name, folder) if name is None else name)


def notes_of(named: NamedSandbox) -> AgentNotes:
    path = named.path / "agent.json"
    try:
        return msgspec.convert(json.loads(path.read_bytes()), AgentNotes)
    except FileNotFoundError:
        return AgentNotes()
    except ValueError as error:
        raise EgressError(f"{path} is damaged ({error}). Delete it.") from None


def note_start(named: NamedSandbox, agent: Agent, run: str, opening: str) -> None:
    files = notes_of(named).files | ({} if agent.is_shipped else {agent.name: agent.source})
    notes = AgentNotes(files=files, agent=agent.name, run=run, opening=opening)
    with writing_state():
        write_json(named.path / "agent.json", notes)
