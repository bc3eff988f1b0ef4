"""Runs a module with all of its imports' bytecode read from one file.

usage: python -m egress.in_container.bundle MODULE [ARGUMENT]...
       python -m egress.in_container.bundle --record MODULE...

The gateway imports some 600 modules, and on a layered file system finding and opening each costs
more than running it. The image's build records them; whatever is not recorded is found as usual.
"""

import marshal
import os
import runpy
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType

PLACE = "/opt/egress/code/imports.bundle"
"""The index's length, the index, and then each module's code in the order of import."""
LENGTH_BYTES = 4


class _Loader(SourceFileLoader):
    code = b""

    def get_code(self, fullname: str) -> CodeType:
        code: CodeType = marshal.loads(self.code)
        self.code = b""
        return code


class _Finder:
    def __init__(self) -> None:
        self._bundle = os.open(PLACE, os.O_RDONLY)
        length = int.from_bytes(os.read(self._bundle, LENGTH_BYTES))
        self._index: dict[str, tuple[str, int, int]] = marshal.loads(os.read(self._bundle, length))
        self._start = LENGTH_BYTES + length

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._index:
            return None
        file, offset, size = self._index.pop(name)
        loader = _Loader(name, file)
        loader.code = os.pread(self._bundle, size, self._start + offset)
        spec = ModuleSpec(name, loader, origin=file)
        spec.has_location = True
        if file.endswith("/__init__.py"):
            spec.submodule_search_locations = [file.rpartition("/")[0]]
        return spec


class _Recorder:
    def __init__(self) -> None:
        self.loaders: dict[str, SourceFileLoader] = {}

    def find_spec(self, name: str, path: list[str] | None, target: object = None) -> None:
        if (spec := PathFinder.find_spec(name, path)) and type(spec.loader) is SourceFileLoader:
            self.loaders[name] = spec.loader


def record(names: list[str]) -> None:
    """A package stands for all of its modules, so those that load on first use are there too."""
    recorder = _Recorder()
    sys.meta_path.insert(sys.meta_path.index(PathFinder), recorder)  # type: ignore[arg-type]
    import importlib
    import pkgutil

    for name in names:
        folders = getattr(importlib.import_module(name), "__path__", [])
        for module in pkgutil.walk_packages(folders, f"{name}."):
            importlib.import_module(module.name)
    index, code = {}, bytearray()
    for name, loader in list(recorder.loaders.items()):
        piece = marshal.dumps(loader.get_code(name))
        index[name] = (loader.path, len(code), len(piece))
        code += piece
    head = marshal.dumps(index)
    with open(PLACE, "wb") as bundle:  # noqa: PTH123 (pathlib is slow to import)
        bundle.write(len(head).to_bytes(LENGTH_BYTES) + head + code)


def run(name: str) -> None:
    sys.meta_path.insert(0, _Finder())
    try:
        runpy.run_module(name, run_name="__main__", alter_sys=True)
    except SystemExit as ended:
        if not isinstance(ended.code, int):
            raise
        # The host is waiting, and taking the modules apart again would be slow for nothing.
        os._exit(ended.code)


if __name__ == "__main__":
    first = sys.argv.pop(1)
    if first == "--record":
        record(sys.argv[1:])
    else:
        run(first)
