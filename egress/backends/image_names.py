"""What our two images are called. A tag is a hash of what went in, so no engine is asked."""

import hashlib
import io
import os
import re
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from egress.audit.folder import user_directory
from egress.errors import EgressError

OWN_BASE = "egress-base:1"
REGISTRY_VARIABLE = "EGRESS_REGISTRY"
CODE_SUFFIXES = (".py", ".yaml", ".json", ".html", ".css", ".js", ".j2", ".txt")
_REGISTRY = re.compile(r"([A-Za-z0-9][\w.-]*|\[[0-9a-fA-F:]+\])(:\d+)?(/[a-z0-9][a-z0-9._-]*)*")


class ImageNames(NamedTuple):
    gateway: str
    workload: str


def pushed_names(registry: str | None) -> ImageNames:
    """As `egress setup --push` names them, whatever their base. With None, as a node that had them
    loaded from an engine knows them, if they are on the default base."""
    tags = gateway_tag(OWN_BASE, package_files()), workload_tag(OWN_BASE)
    return ImageNames(*(f"{registry}/{tag}" if registry else tag for tag in tags))


def chosen_registry() -> str | None:
    """From EGRESS_REGISTRY, else the one last pushed to."""
    if text := os.environ.get(REGISTRY_VARIABLE):
        return parse_registry(text, REGISTRY_VARIABLE)
    saved = registry_file()
    return parse_registry(saved.read_text(), str(saved)) if saved.is_file() else None


def registry_file() -> Path:
    return user_directory("XDG_CONFIG_HOME", ".config") / "registry"


def parse_registry(text: str, source: str) -> str:
    if not _REGISTRY.fullmatch(registry := text.strip().rstrip("/")):
        raise EgressError(
            f"{source} does not name an image registry. Write HOST[:PORT][/PATH], such as "
            "registry.example.com/team, with no scheme, login, tag or capital in the path."
        )
    return registry


def gateway_tag(base: str, code: Mapping[str, bytes]) -> str:
    parts = (part for name, data in code.items() for part in (name.encode(), data))
    return tag_of("gateway", base, ["gateway.Dockerfile", "install-dependencies.sh"], parts)


def workload_tag(base: str) -> str:
    return tag_of("workload", base, ["workload.Dockerfile", "install-tools.sh"], [])


def tag_of(what: str, base: str, recipes: Iterable[str], inputs: Iterable[bytes]) -> str:
    digest = hashlib.sha256(base.encode())
    for part in [*map(recipe, recipes), *inputs]:
        digest.update(len(part).to_bytes(8) + part)
    return f"egress-{what}:{digest.hexdigest()[:12]}"


def recipe(name: str) -> bytes:
    return (files("egress.compose") / name).read_bytes()


def package_files() -> dict[str, bytes]:
    """The package as a wheel lays it out, whether it came from one or from a checkout."""
    roots = {"egress": Path(__file__).parents[1]}
    for part in ("addons", "allowlists"):
        roots[f"egress/{part}"] = Path(str(files(f"egress.{part}") / "__init__.py")).parent
    code = {}
    # Without pathlib, which would double the time: every run reads all this.
    for prefix, root in roots.items():
        for folder, folders, names in os.walk(root):
            folders[:] = set(folders) - {"__pycache__", "compose"}
            place = prefix + folder.removeprefix(str(root))
            for name in names:
                if name.endswith(CODE_SUFFIXES):
                    with io.FileIO(f"{folder}/{name}") as file:
                        code[f"{place}/{name}"] = file.readall()
    return dict(sorted(code.items()))
