"""Collects the user's own settings for an agent, and leaves out every secret that it can tell."""

import os
import re
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from egress.agents.file import SettingsFolder
from egress.agents.setting_values import FOR_THE_HOST, Cleaner, has_named_token, laid_over
from egress.audit.folder import runs_directory
from egress.audit.keys import key_directory
from egress.credentials.secret import Secret
from egress.in_container.agent_settings import dump, is_structured, parse
from egress.leaks.tokens import Tokens
from egress.policy.model import Policy
from egress.policy.units import exact_size
from egress.real_paths import real_path
from egress.sandbox.mounts import KERNEL_PATHS
from egress.workspace.copy_filter import has_secret_name, secret_in
from egress.workspace.credential_search import Credentials
from egress.workspace.tree import open_file

MAX_SETTINGS_BYTES = 32 * 2**20
MAX_SETTINGS_ENTRIES = 10_000
"""All of them are read, searched and copied at each start."""

_UNWANTED = (".git", ".system", ".DS_Store", "__pycache__")
"""Made by programs, and not missed."""
_PACKAGES = (".venv", "node_modules")
_LISTS_OF_SERVERS = (".mcp.json", "mcp.json")
_IMPORT = re.compile(r"(?<!\S)@([\w~./-]+\.md)\b")
"""How a file of instructions includes another."""
_LOGIN_OR_HISTORY = re.compile(
    r"/(auth\.json[^/]*|\.claude\.json[^/]*|gh/hosts\.yml|history\.jsonl|\.\w+_history|g?shadow-?)\Z"
)


class _LeftOut(Exception):
    """Says why."""


class UsersSettings:
    """`files` and `programs` have paths from the sandbox's home folder."""

    def __init__(
        self, folders: Iterable[SettingsFolder], policy: Policy, secrets: Mapping[str, Secret]
    ) -> None:
        self.files: dict[str, bytes] = {}
        self.programs: list[str] = []
        self.brought: list[str] = []
        """Those entries of `bring` of which something came."""
        self.left_out: dict[str, str] = {}
        """Each file, or key of a file, with the reason."""
        self._credentials = Credentials(secrets)
        self._tokens = Tokens(policy.leaks.patterns)
        origins = (
            *(at for each in policy.credentials for at in each.origins),
            *policy.leaks.protect,
        )
        named = (origin.value for origin in origins if origin.kind == "file")
        places = (*named, *KERNEL_PATHS, str(key_directory()), str(runs_directory().parent))
        self._private = [real_path(place) for place in places]
        self._bytes = self._entries = 0
        for folder in folders:
            self._collect(folder)

    def _collect(self, folder: SettingsFolder) -> None:
        # Last, since a hook among their keys is kept only if its script has come.
        for entry in sorted(folder.bring, key=is_structured):
            count = len(self.files)
            if os.path.lexists(folder.on_host / entry):
                self._visit(folder, PurePosixPath(entry), ())
            if len(self.files) > count:
                self.brought.append(entry)
            self._follow_imports(folder, entry)
        for entry, ours in folder.set.items():
            name = str(PurePosixPath(folder.folder, entry))
            self.files[name] = dump(name, laid_over(parse(name, self.files.get(name, b"")), ours))

    def _follow_imports(self, folder: SettingsFolder, first: str) -> None:
        own, entries = f"~/{folder.folder}", [first] if first.endswith(".md") else []
        for entry in entries:
            text = self.files.get(str(PurePosixPath(folder.folder, entry)), b"")
            for given in _IMPORT.findall(text.decode(errors="replace")):
                start = "" if given.startswith("~/") else f"{own}/{entry}/.."
                near = os.path.relpath(PurePosixPath("/", start, given), f"/{own}")
                if near.startswith("../"):
                    self.left_out[f"{entry}: @{given}"] = FOR_THE_HOST
                elif near not in entries and os.path.lexists(folder.on_host / near):
                    entries.append(near)
                    self._visit(folder, PurePosixPath(near), ())

    def _visit(self, folder: SettingsFolder, entry: PurePosixPath, above: tuple[Path, ...]) -> None:
        path = folder.on_host / entry
        self._entries += 1
        try:
            if self._entries > MAX_SETTINGS_ENTRIES:
                raise _LeftOut(f"there are more than {MAX_SETTINGS_ENTRIES:,} files")
            if entry.name in _PACKAGES:
                raise _LeftOut("packages must be installed in the sandbox")
            real = real_path(os.path.realpath(path, strict=True))
            self._check_place(folder, path, real, above)
            if not real.is_dir():
                self._take(folder, entry, real)
                return
            for name in sorted(each.name for each in real.iterdir()):
                if name not in _UNWANTED and self._entries <= MAX_SETTINGS_ENTRIES:
                    self._visit(folder, entry / name, (*above, real))
        except OSError as error:
            self.left_out[str(entry)] = (error.strerror or "it cannot be read").lower()
        except _LeftOut as why:
            self.left_out[str(entry)] = str(why)

    def _check_place(
        self, folder: SettingsFolder, path: Path, real: Path, above: tuple[Path, ...]
    ) -> None:
        """A link may lead to a store of dotfiles, but not to what `bring` itself leaves behind."""
        own = real_path(folder.on_host)
        steps = map(str, (path, real, *(real.parents if path.is_symlink() else ())))
        if any(map(_is_named_like_a_secret, steps)):
            raise _LeftOut("its name is that of a secret")
        if any(real.is_relative_to(each) or each.is_relative_to(real) for each in self._private):
            raise _LeftOut("it leads to private files")
        if any(each.is_relative_to(real) for each in (own, real_path(Path.home()), *above)):
            raise _LeftOut("it is a link to a folder above it")
        if not path.is_symlink():
            return
        listed = any(real.is_relative_to(own / entry) for entry in folder.bring)
        listed |= real.parent == own and real.suffix == ".md"
        if real.is_relative_to(own) and folder.folder != "." and not listed:
            raise _LeftOut("it is a link to the agent's logins or history")
        if not real.is_dir() and path.suffix and real.suffix != path.suffix and not listed:
            raise _LeftOut("it is a link to another kind of file")

    def _take(self, folder: SettingsFolder, entry: PurePosixPath, real: Path) -> None:
        name = str(folder.folder / entry)
        with open_file(real) as file:
            info = os.fstat(file.fileno())
            if self._bytes + info.st_size > MAX_SETTINGS_BYTES:
                raise _LeftOut(f"with it the settings pass {exact_size(MAX_SETTINGS_BYTES, ' ')}")
            if held := self._credentials.in_archive(file):
                raise _LeftOut(f"it holds the credential {held}")
            data = file.read(info.st_size)
        is_named = str(entry) in (*folder.bring, *folder.drop, *folder.set)
        if (is_named and is_structured(name)) or entry.name in _LISTS_OF_SERVERS:
            data = self._cleaned(folder, str(entry), data)
        if held := self._secret_in(data) or secret_in(name, data):
            raise _LeftOut(f"it holds {held}")
        self._bytes += len(data)
        self.files[name] = data
        if info.st_mode & stat.S_IXUSR:
            self.programs.append(name)

    def _cleaned(self, folder: SettingsFolder, entry: str, data: bytes) -> bytes:
        cleaner = Cleaner(folder.drop.get(entry, ()), self._secret_in, self.files.__contains__)
        try:
            cleaned = dump(entry, cleaner.clean(parse(entry, data)))
        except (ValueError, RecursionError):
            # The parser's message could quote a secret.
            raise _LeftOut(f"it is not valid {entry.rpartition('.')[2].upper()}") from None
        self.left_out |= {f"{entry}: {key}": why for key, why in cleaner.left_out.items()}
        return cleaned

    def _secret_in(self, data: bytes) -> str | None:
        if name := self._credentials.in_bytes(data):
            return f"the credential {name}"
        for hit in self._tokens.search(data):
            return f"what looks like a secret ({hit.name})"
        return "what looks like a key or a password" if has_named_token(data) else None


def _is_named_like_a_secret(path: str) -> bool:
    return has_secret_name(path) or bool(_LOGIN_OR_HISTORY.search(path))
