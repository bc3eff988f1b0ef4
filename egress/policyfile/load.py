"""From a policy's files, its includes and the command line's flags to a Policy."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path

from msgspec import Struct, structs

from egress.errors import EgressError
from egress.policy.limits import MAX_INCLUDE_DEPTH, MAX_POLICY_BYTES
from egress.policy.model import Policy, Rule, SourceFile, Written
from egress.policy.shorthand import without_login
from egress.policyfile import values
from egress.policyfile.build import build_policy
from egress.policyfile.keys import POLICY
from egress.policyfile.nodes import Document, Node, node_from, parse_yaml
from egress.policyfile.shapes import Setting, suggestion
from egress.text_files import decode_text, read_bytes

_PRESETS = Path(import_module("egress.allowlists").__path__[0])
_POLICY_SUFFIXES = (".yaml", ".yml", ".json")
_OF_RULES = ("allow", "deny")
_HOST_LINE = values.shorthand(allow=True)


Inline = tuple[Mapping[str, object], Path]
"""A policy that is no file, and the folder that its paths start at."""


class PolicyTexts:
    """Texts that stand in for the user's files, by absolute path. Any other file is read."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self.given = given
        self.used: dict[str, str] = {}
        """Of each of the user's files that the policy needed."""


def load_policy(
    path: Path | Sequence[Path] | None,
    *,
    allow: Sequence[str] = (),
    credentials: Sequence[str] = (),
    include: Sequence[str] = (),
    mapping: Inline | None = None,
    base: Inline | None = None,
    texts: PolicyTexts | None = None,
) -> Policy:
    """With no file and no flags, nothing is allowed. Several files join as includes do.

    `mapping` stands in the place of a file, and all the rest includes `base`.
    """
    layers = _Layers(texts)
    if base:
        layers.add_base(node_from(base[0], Document("agent", base[1])))
    if mapping or not path:
        content, folder = mapping or ({}, Path.cwd())
        layers.add(node_from(content, Document("policy", folder)))
    paths = [path] if isinstance(path, Path) else list(path or ())
    layers.includes += (str(each.absolute()) for each in paths[:-1])
    for each in paths:
        layers.add_file(each)
    presets = preset_names() if allow else []
    flags = [("--allow", "include" if text in presets else "allow", text) for text in allow]
    for flag, key, text in flags + [("--include", "include", text) for text in include]:
        layers.add(node_from({key: text}, Document(flag, Path.cwd())))
    settings = layers.merged()
    for name in credentials:
        if name not in (offered := settings.get("credentials", {})):
            raise EgressError(
                f"--credential: no included preset offers {without_login(name)[:40]!r}"
                f" (on offer: {', '.join(offered) or 'none'}). Include one that does, or bind "
                "it to its hosts under credentials in the policy."
            )
    return layers.policy(settings, credentials)


def load_checked(path: Path, check: Callable[[Node], None]) -> Policy:
    """`check` sees each of its YAML files, but no preset, before that is read as a policy."""
    layers = _Layers(check=check)
    layers.add_file(path)
    return layers.policy(layers.merged())


def policy_from(mapping: Mapping[str, object], base: Path) -> Policy:
    return policy_at(node_from(mapping, Document("policy", base)))


def policy_at(node: Node, credentials: Collection[str] = ()) -> Policy:
    """A policy that is part of another file, with these of its presets' bindings."""
    layers = _Layers()
    layers.add(node)
    return layers.policy(layers.merged(), credentials)


def preset_names() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.yaml"))


def preset_path(name: str) -> Path:
    """Raises ValueError."""
    if name not in (names := preset_names()):
        advice = suggestion(name, names) or " `egress presets` lists them."
        raise ValueError(f"there is no preset named {name!r}.{advice}")
    return _PRESETS / f"{name}.yaml"


def load_preset(name: str) -> Policy:
    """With the bindings that it offers, as if they had all been named."""
    try:
        preset_path(name)
    except ValueError as error:
        raise EgressError(str(error)) from None
    layers = _Layers()
    layers.add(node_from({"include": name}, Document("presets", Path())))
    settings = layers.merged()
    return layers.policy(settings, settings.get("credentials", ()))


class _Layer(Struct, eq=False):
    """One file's own settings."""

    settings: Setting
    includes: "set[_Layer]"
    """Directly or not."""


class _Layers:
    """The files and flags of one policy, each read once, and how their settings merge."""

    def __init__(
        self, texts: PolicyTexts | None = None, check: Callable[[Node], None] | None = None
    ) -> None:
        self._check = check
        self._sources: list[SourceFile] = []
        self._texts = texts or PolicyTexts({})
        self._base: set[_Layer] = set()
        self.files: list[str] = []
        self.includes: list[str] = []
        """The files that the outermost file names."""
        self.named: set[str] = set()
        """The credentials that something other than a preset names."""
        self._layers: list[_Layer] = []
        self._by_path: dict[Path, _Layer] = {}
        self._open: dict[Path, str] = {}
        self._size = 0

    def add_file(self, path: Path) -> None:
        document = Document(str(path), path.absolute().parent)
        self._file(path, document, None, hosts=path.suffix.lower() == ".txt")

    def add_base(self, node: Node) -> None:
        layer = self.add(node)
        self._base = {layer, *layer.includes}

    def add(self, node: Node) -> _Layer:
        if self._check and not node.document.preset:
            self._check(node)
        if isinstance(node.value, dict) and "version" in node.value:
            # Before the keys: a later version's would only be called unknown.
            values.VERSION.read(node.value["version"], "version")
        layer = _Layer(
            POLICY.read(node, "the policy"), set() if node.document.preset else {*self._base}
        )
        self._layers.append(layer)
        if not node.document.preset:
            self.named.update(layer.settings.get("credentials", ()))
        for entry in layer.settings.get("include", ()):
            included = self._include(entry.value, entry.node)
            layer.includes |= {included, *included.includes}
        return layer

    def merged(self) -> Setting:
        return _merge([(layer, layer.settings) for layer in self._layers], "")

    def policy(self, merged: Setting, credentials: Collection[str] = ()) -> Policy:
        """`credentials` are those of the presets' bindings that are wanted besides."""
        policy = build_policy(merged, {*self.named, *credentials}, self.files, self.includes)
        lines: dict[str, str] = {}
        for layer in sorted(self._layers, key=lambda each: each.settings.node.document.preset):
            is_preset = layer.settings.node.document.preset
            for key, source in _lines(layer.settings, ""):
                # Whoever includes a preset asks for its hosts. The rest of it is only on offer.
                if not is_preset or key in ("allow", "deny"):
                    lines.setdefault(key, source)
        return structs.replace(policy, written=Written(tuple(self._sources), lines))

    def _include(self, text: str, node: Node) -> _Layer:
        folder = node.document.folder
        if "://" in text:
            raise node.error("include takes presets and local files, not URLs.")
        try:
            if "/" not in text and "." not in text:
                path = preset_path(text)
                return self._file(
                    path, Document(f"allowlists/{path.name}", path.parent, True), node
                )
            path = Path(values.host_path(text, folder))
        except ValueError as error:
            a_file = f" For the file, write ./{text}" if os.path.lexists(folder / text) else ""
            raise node.error(f"{error}{a_file}") from None
        if len(self._open) <= 1:
            self.includes.append(str(path))
        name = text if text[0] == "~" else os.path.normpath(Path(node.document.name).parent / text)
        hosts = path.suffix.lower() not in _POLICY_SUFFIXES
        return self._file(path, Document(name, path.parent), node, hosts=hosts)

    def _file(self, path: Path, document: Document, by: Node | None, hosts: bool = False) -> _Layer:
        where = f"{by.source}: " if by else ""
        real = Path(os.path.realpath(path))
        self.files += (str(path.absolute()), str(real))
        if real in self._open:
            names = list(self._open.values())[list(self._open).index(real) :]
            cycle = " -> ".join([*names, document.name])
            raise EgressError(f"{where}these includes form a cycle: {cycle}. Remove one.")
        if len(self._open) > MAX_INCLUDE_DEPTH:
            raise EgressError(f"{where}includes are nested more than {MAX_INCLUDE_DEPTH} deep.")
        if real not in self._by_path:
            if (text := self._texts.given.get(key := str(path.absolute()))) is None:
                data = self._read(path, f"{where}cannot read {document.name}")
                text = decode_text(data, document.name)
            else:
                data = text.encode()
            self._sources.append(SourceFile(key, hashlib.sha256(data).hexdigest(), document.preset))
            if not document.preset:
                self._texts.used[key] = text
            self._open[real] = document.name
            read = self._hosts(text, document) if hosts else self.add(parse_yaml(text, document))
            self._by_path[real] = read
            del self._open[real]
        return self._by_path[real]

    def _read(self, path: Path, failure: str) -> bytes:
        try:
            data = read_bytes(path, MAX_POLICY_BYTES)
        except ValueError as error:
            raise EgressError(f"{failure}: {error}.") from None
        self._size += len(data)
        if self._size > MAX_POLICY_BYTES:
            limit = MAX_POLICY_BYTES // 2**20
            raise EgressError(f"{failure}: the policy's files add up to more than {limit} MiB.")
        return data

    def _hosts(self, text: str, document: Document) -> _Layer:
        rules = []
        for number, line in enumerate(text.split("\n"), 1):
            entries = _entries(line)
            if entries[1:] and _is_address(entries[0]) and not _is_address(entries[1]):
                # Such files are as often lists of names to block.
                raise Node("", document, number).error(
                    "this line gives names an address, as /etc/hosts does. To allow the names, "
                    "remove the address; to fix their address, use upstream.hosts."
                )
            for entry in entries:
                rules.append(_HOST_LINE.read(Node(entry, document, number, True), "a line"))
        top = Node("", document)
        self._layers.append(_Layer(Setting({"allow": Setting(rules, top)}, top), set()))
        return self._layers[-1]


def _lines(setting: Setting, key: str) -> Iterator[tuple[str, str]]:
    """For `Policy.lines`. A rule has its own source."""
    if isinstance(setting.value, dict):
        for name, part in setting.value.items():
            below = f"{key}.{name}" if key else name
            yield below, part.node.source
            yield from _lines(part, below)
    elif isinstance(setting.value, list):
        for item in setting.value:
            if isinstance(item.value, dict):
                yield from (
                    _lines(item, key) if key not in _OF_RULES or "leaks" in item.value else ()
                )
            elif not isinstance(item.value, Rule):
                yield f"{key}={item.value}", item.node.source


def _entries(line: str) -> list[str]:
    """A line's hosts and URLs, between spaces or commas and before its comment."""
    # In a URL, a comma is the path's and a # starts a fragment: cutting there would widen it.
    words = re.findall(r"#.*|[^\s,;#/]*/\S*|[^\s,;#/]+", line)
    entries = [word.rstrip(",;") for word in words if word[0] != "#"]
    return [re.sub(r"""^(["'])(.+)\1$""", r"\2", entry) for entry in entries]


def _is_address(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9.]+|[0-9a-fA-F:]*:[0-9a-fA-F]*:[0-9a-fA-F:]*", text))


def _merge(given: list[tuple[_Layer, Setting]], key: str) -> Setting:
    """Lists join and mappings merge. Of single values, the one of the including file wins."""
    first = given[0][1]
    if len(given) == 1:
        return first
    if any(isinstance(setting.value, list) for _, setting in given):
        items = [item for _, s in given if isinstance(s.value, list) for item in s.value]
        mappings = [pair for pair in given if isinstance(pair[1].value, dict)]
        return Setting(([_merge(mappings, key)] if mappings else []) + items, first.node)
    # A proxy is one value: its login must not end up beside another file's URL.
    if key != "upstream.proxy" and isinstance(first.value, dict):
        by_name: dict[str, list[tuple[_Layer, Setting]]] = {}
        for layer, setting in given:
            for name, part in setting.value.items():
                by_name.setdefault(name, []).append((layer, part))
        merged = {n: _merge(parts, f"{key}.{n}".lstrip(".")) for n, parts in by_name.items()}
        return Setting(merged, first.node)
    winner, *others = (s for layer, s in given if not any(layer in o.includes for o, _ in given))
    for other in others:
        if other.bare() != winner.bare():
            raise other.node.error(
                f"{key} differs from the one at {winner.node.source}. "
                "Set it in the file that includes both."
            )
    return winner
