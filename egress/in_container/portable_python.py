"""Makes a small Python that runs in any image of this architecture.

usage: python -m egress.in_container.portable_python FOLDER MODULE...

It is this very Python with its loader and libraries, and only the modules that have been imported.
"""

import importlib
import marshal
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path

_LIBRARY = re.compile(r"^\s*([^/\s]+) => (/.+) \(0x", re.MULTILINE)
_LOADER = re.compile(r"/\S*/ld-[^/\s]*$", re.MULTILINE)
_ON_FIRST_USE = ("array", "warnings")
"""The standard library imports these late."""


def portable_command(folder: str, module: str, *arguments: object) -> list[str]:
    """Runs one of the modules of the copy in `folder`."""
    python = [f"{folder}/loader", "--library-path", f"{folder}/libraries", f"{folder}/python"]
    return [*python, "-X", "utf8", "-m", module, *map(str, arguments)]


def copy_python(target: Path, modules: Iterable[str]) -> None:
    for name in (*modules, *_ON_FIRST_USE):
        importlib.import_module(name)
    programs = [sys.executable]
    for spec in filter(None, map(_spec_of, list(sys.modules))):
        place = target / "modules" / spec.name.replace(".", "/")
        if isinstance(spec.loader, ExtensionFileLoader):
            programs.append(spec.loader.path)
            _copy(spec.loader.path, place.with_suffix(".so"))
        elif isinstance(spec.loader, SourceFileLoader):
            place = place / "__init__" if spec.submodule_search_locations else place
            code = marshal.dumps(spec.loader.get_code(spec.name))
            _write(place.with_suffix(".pyc"), MAGIC_NUMBER + bytes(12) + code)
    loader = _LOADER.findall(Path("/proc/self/maps").read_text())[0]
    for name, path in _libraries(loader, programs).items():
        _copy(path, target / "libraries" / name)
    _copy(loader, target / "loader")
    _copy(sys.executable, target / "python")
    # With this file Python looks nowhere else, and ignores the image's PYTHON… variables.
    _write(target / "python._pth", b"modules\n")


def _spec_of(name: str) -> ModuleSpec | None:
    """A module may have put another in its own place, as collections.abc does."""
    spec: ModuleSpec | None = getattr(sys.modules[name], "__spec__", None)
    folders = getattr(sys.modules.get(name.rpartition(".")[0]), "__path__", None)
    return PathFinder.find_spec(name, folders) if spec and spec.name != name and folders else spec


def _libraries(loader: str, programs: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for program in map(os.path.realpath, programs):
        listed = subprocess.run([loader, "--list", program], capture_output=True, check=False)
        found.update(_LIBRARY.findall(os.fsdecode(listed.stdout)))
    return found


def _copy(source: str, target: Path) -> None:
    _write(target, Path(source).read_bytes())
    target.chmod(0o755)


def _write(target: Path, content: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content)


if __name__ == "__main__":
    os.umask(0o022)
    copy_python(Path(sys.argv[1]), sys.argv[2:])
