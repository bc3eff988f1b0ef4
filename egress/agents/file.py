"""An agent's file: its keys, and how it is read."""

import os
import shlex
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec import Struct

from egress.errors import EgressError
from egress.in_container.agent_settings import Table, is_structured, parse
from egress.policy.limits import MAX_POLICY_BYTES
from egress.policy.model import MintedSettings, Policy
from egress.policyfile import values
from egress.policyfile.keys import POLICY
from egress.policyfile.load import policy_at
from egress.policyfile.nodes import Document, Node, parse_yaml
from egress.policyfile.shapes import Fields, ListOf, Named, Schema, Setting, Single, suggestion
from egress.registries import ECOSYSTEMS
from egress.text_files import decode_text, read_bytes

_SHIPPED = Path(__file__).parent
_SUFFIXES = (".yaml", ".yml", ".json")


class Install(Struct, frozen=True, kw_only=True):
    steps: tuple[str, ...] = ()
    registries: tuple[str, ...] = ()
    allow: tuple[Any, ...] = ()
    """As a policy's `allow` is written."""


class Resume(Struct, frozen=True, kw_only=True):
    command: tuple[str, ...]
    when: str = "true"
    unless: tuple[str, ...] = ()


class SignIn(Struct, frozen=True, kw_only=True):
    """How the agent signs in, at a start that has none of its keys."""

    policy: dict[str, Any]
    command: tuple[str, ...] = ()
    when: str = "true"


class SettingsFolder(Struct, frozen=True, kw_only=True):
    folder: str
    """From the home folder, on the host and in the sandbox."""
    variable: str | None = None
    bring: tuple[str, ...] = ()
    drop: dict[str, tuple[str, ...]] = {}
    set: dict[str, Table] = {}

    @property
    def on_host(self) -> Path:
        chosen = self.variable and os.environ.get(self.variable)
        return Path(values.host_path(chosen or f"~/{self.folder}", Path.cwd()))


class AgentText(Struct, frozen=True):
    """A file as it was read. A sandbox remembers this, if the file is not one of ours."""

    path: str
    text: str


class Agent(Struct, frozen=True, kw_only=True):
    name: str
    command: tuple[str, ...]
    install: Install
    keys: tuple[str, ...]
    base_url: str | None
    policy: dict[str, Any]
    sign_in: SignIn | None
    settings: tuple[SettingsFolder, ...]
    before: tuple[str, ...]
    resume: Resume | None
    source: AgentText

    @property
    def is_shipped(self) -> bool:
        return Path(self.source.path).parent == _SHIPPED


def shipped_names() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.yaml"))


def is_path(given: str) -> bool:
    """Anything else is a name, and a name never reads a file of the current folder."""
    return "/" in given or given.lower().endswith(_SUFFIXES)


def load_agent(given: str) -> Agent:
    path = Path(given)
    if not is_path(given):
        if given not in (names := shipped_names()):
            files = (given + suffix for suffix in ("", *_SUFFIXES))
            here = next(filter(os.path.isfile, files), None)
            advice = f" For the file, write ./{here}" if here else suggestion(given, names)
            raise EgressError(
                f"there is no agent named {given[:80]!a}. Give {', '.join(names)}, or the path of "
                f"an agent's file.{advice}"
            )
        path = _SHIPPED / f"{given}.yaml"
    try:
        text = decode_text(read_bytes(path, MAX_POLICY_BYTES), given)
    except ValueError as error:
        raise EgressError(f"cannot read {given}: {error}.") from None
    return read_agent(AgentText(os.path.normpath(path.absolute()), text), str(path))


def read_agent(source: AgentText, shown_as: str) -> Agent:
    root = parse_yaml(source.text, Document(shown_as, Path(source.path).parent))
    if isinstance(root.value, dict) and "version" in root.value:
        values.VERSION.read(root.value["version"], "version")
    read = AGENT.read(root, "an agent's file")
    if "name" not in read.value:
        raise root.error("an agent's file needs a `name:`.")
    _check_policy(read)
    install, resume = read.part("install"), read.value.get("resume")
    return Agent(
        name=read.get("name"),
        command=read.get("command"),
        install=Install(
            steps=_in_order(install, "steps"),
            registries=install.each("registries"),
            allow=tuple(_plain(rule.node) for rule in install.get("allow", ())),
        ),
        keys=read.each("keys"),
        base_url=read.get("base_url"),
        policy=_plain(read.part("policy").node) if read.get("policy") else {},
        sign_in=_sign_in(read.value["sign_in"]) if "sign_in" in read.value else None,
        settings=tuple(map(_settings_folder, read.get("settings", ()))),
        before=_in_order(read, "before"),
        resume=Resume(**resume.bare()) if resume else None,
        source=source,
    )


def _check_policy(read: Setting) -> None:
    """Here, where an error can still name its line."""
    top = read.node.document
    if "allow" in (install := read.part("install")).value:
        policy_at(Node({"allow": install.part("allow").node}, top))
    node = read.part("policy").node if read.get("policy") else Node({}, top)
    policy = policy_at(node, read.each("keys"))
    _check_includes(policy, read)
    offered = {each.name for each in policy.credentials if each.hosts}
    for key in read.get("keys", ()):
        if key.value not in offered:
            raise key.node.error(
                f"nothing says where {key.value} may be sent. Under `policy`, include a preset "
                "that offers it, or give it `hosts` under `credentials`."
            )


def _check_includes(policy: Policy, owner: Setting) -> None:
    if policy.includes:  # Or the file alone would not show, and pin, all that it grants.
        where = owner.part("policy").part("include").node
        raise where.error("an agent includes only presets. Write that file's rules here.")


def _sign_in(entry: Setting) -> SignIn:
    node = entry.part("policy").node
    policy = policy_at(node)
    _check_includes(policy, entry)
    if not any(isinstance(each.kind, MintedSettings) for each in policy.credentials):
        raise node.error(
            "this policy has no credential with `kind: minted`, so the agent would hold the real "
            "tokens. Add one under `credentials`."
        )
    if ("command" in entry.value) != ("when" in entry.value):
        raise entry.node.error(
            "`command` and `when` go together: one signs in, and the other says when it must."
        )
    return SignIn(policy=_plain(node), **entry.given("command", "when"))


def _settings_folder(entry: Setting) -> SettingsFolder:
    laid_over = {}
    for name, text in entry.get("set", {}).items():
        try:
            laid_over[name] = parse(name, text.value.encode())
        except ValueError as error:
            raise text.node.error(f"this cannot be the text of {name}: {error}.") from None
    return SettingsFolder(set=laid_over, **entry.given("folder", "variable", "bring", "drop"))


def _in_order(setting: Setting, key: str) -> tuple[str, ...]:
    return tuple(each.value for each in setting.get(key, ()))


def _plain(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _plain(each) for key, each in node.value.items()}
    if isinstance(node.value, list):
        return [_plain(each) for each in node.value if each.quoted or each.value != ""]
    return None if node.blank else node.value


class _Command:
    """A list of words, or a line that is split as a shell would."""

    def read(self, node: Node, key: str) -> Setting:
        if isinstance(node.value, list):
            words = [_WORD.read(each, f"a word of {key}").value for each in node.value]
        else:
            words = values.plain(shlex.split).read(node, key).value
        if not words or not words[0]:
            raise node.error(f"{key} is empty. Give the program, as in [my-agent, --chat].")
        return Setting(tuple(words), node)

    def schema(self) -> Schema:
        return ListOf(_WORD).schema()


def _inside(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or text.startswith("~") or not path.parts:
        raise ValueError("it is a path inside the folder, such as skills")
    if "*" in text:
        raise ValueError("it is no pattern; name each file, or their folder")
    return str(path)


def _below_home(text: str) -> str:
    path = PurePosixPath(text)
    if path.parts[:1] != ("~",) or ".." in path.parts:
        raise ValueError("it is a folder in the home folder, such as ~/.config/my-agent")
    return str(path.relative_to("~"))


def _structured(text: str) -> str:
    if not is_structured(text):
        raise ValueError("only a .json or a .toml file has keys that Egress can change")
    return _inside(text)


_WORD = Single(lambda text, _: text, verbatim=True)
_STEPS = ListOf(values.TEXT)
_STRUCTURED = values.plain(_structured)
_NAME = values.matching(
    r"[A-Za-z0-9][A-Za-z0-9_-]{0,23}", "it is up to 24 letters, digits, _ and -, such as my-agent"
)
_INSTALL = Fields(
    {
        "steps": (_STEPS, "Shell commands that are run once, as root."),
        "registries": (ListOf(values.one_of(*ECOSYSTEMS)), "What they may download from."),
        "allow": POLICY.keys["allow"],
    },
    required="steps",
)
_SETTINGS = Fields(
    {
        "folder": (values.plain(_below_home), "Where the agent keeps its settings."),
        "variable": (values.NAME, "If the host has it, the folder is there instead."),
        "bring": (ListOf(values.plain(_inside)), "The files and folders in it that come along."),
        "drop": (Named(_STRUCTURED, ListOf(values.TEXT)), "By file, the keys that stay behind."),
        "set": (Named(_STRUCTURED, values.TEXT), "By file, settings laid over the user's."),
    },
    required="folder",
)
_RESUME = Fields(
    {
        "command": (_Command(), "What goes on with the last conversation."),
        "when": (values.TEXT, "A shell command that succeeds if there is one."),
        "unless": (ListOf(values.TEXT), "Arguments with which the agent does not resume."),
    },
    required="command",
)
_SIGN_IN = Fields(
    {
        "policy": (POLICY, "What it needs besides, with a minted credential."),
        "command": (_Command(), "What signs in, before a conversation in a terminal."),
        "when": (values.TEXT, "A shell command that succeeds if it has yet to sign in."),
    },
    required="policy",
)
AGENT = Fields(
    {
        "name": (values.plain(_NAME), "It begins the sandbox's name."),
        "command": (_Command(), "What starts the agent. The user's arguments are added."),
        "install": (_INSTALL, "How it gets into the image."),
        "keys": (ListOf(values.NAME), "Credentials, of which it needs any one."),
        "base_url": (values.NAME, "The variable that points it at another server."),
        "policy": (POLICY, "What it always needs, as a policy."),
        "sign_in": (_SIGN_IN, "How it signs in, if none of its keys is set."),
        "settings": (ListOf(_SETTINGS), "The user's settings that come along."),
        "before": (_STEPS, "Shell commands that are run in the sandbox before each start."),
        "resume": (_RESUME, "How it goes on with its history."),
        "version": (values.VERSION, "The format's version. Absent means 1."),
    },
    required="command",
    synonyms={"credentials": "keys", "setup": "install"}
    | dict.fromkeys(("presets", "include", "allow", "env", "sandbox"), "policy"),
)
