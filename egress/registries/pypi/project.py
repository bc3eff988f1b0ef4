"""For `egress init`: a Python project's lock files, and what they leave out."""

import tomllib
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from egress.registries.lockfiles import Lock, text_of
from egress.registries.project import Project
from egress.registries.pypi.names import normal_name

_REQUIREMENTS = ("*requirements*.txt", "*requirements*.lock", "requirements/*.txt")
_WITHOUT_BUILD_SYSTEM = ("setuptools", "wheel")
# What each common build tool installs in turn, on any Python that it supports.
_NEEDS: dict[str, tuple[str, ...]] = {
    "calver": (),
    "cffi": ("pycparser",),
    "cmake": (),
    "cython": (),
    "flit-core": (),
    "flit-scm": ("flit-core", "setuptools-scm"),
    "hatch-fancy-pypi-readme": ("hatchling",),
    "hatch-requirements-txt": ("hatchling",),
    "hatch-vcs": ("hatchling", "setuptools-scm"),
    "hatchling": ("editables", "packaging", "pathspec", "pluggy", "tomli", "trove-classifiers"),
    "maturin": ("tomli",),
    "meson-python": ("meson", "ninja", "packaging", "patchelf", "pyproject-metadata", "tomli"),
    "nanobind": (),
    "ninja": (),
    "numpy": (),
    "packaging": (),
    "pbr": ("setuptools",),
    "pdm-backend": ("editables",),
    "poetry-core": (),
    "poetry-dynamic-versioning": ("dunamai", "jinja2", "markupsafe", "packaging", "tomlkit"),
    "pybind11": (),
    "scikit-build-core": ("cmake", "ninja", "packaging", "pathspec", "tomli"),
    "setuptools": ("wheel",),
    "setuptools-rust": ("semantic-version", "setuptools"),
    "setuptools-scm": ("packaging", "setuptools", "tomli", "typing-extensions", "vcs-versioning"),
    "uv-build": (),
    "uv-dynamic-versioning": ("dunamai", "hatchling", "jinja2", "markupsafe", "tomlkit"),
    "versioneer": ("tomli",),
    "wheel": ("packaging",),
}


class PythonProject(Project):
    locks = (
        *("uv.lock", "poetry.lock", "Pipfile.lock", "pylock.toml", "pylock.*.toml"),
        *_REQUIREMENTS,
    )
    unread_locks = ("pdm.lock",)
    manifests = ("pyproject.toml", "setup.py", "setup.cfg", "Pipfile")

    def is_covered_by(self, read: Collection[Path], seen: Collection[Path]) -> bool:
        """A file that locks only the tools of its docs or its releases does not cover it."""
        names = list(map(self.name_of, read))
        if "requirements.txt" in names or not all(map(_is_requirements, names)):
            return True
        if len(names) < len(seen) or self.files(*self.unread_locks):
            return False
        main = ("requirements.lock", *(f"requirements/{n}.txt" for n in ("base", "main", "prod")))
        return not self.files(*self.manifests) or any(name in main for name in names)

    def unlocked_needs(self, locks: Mapping[Path, Lock]) -> list[str]:
        """The build requirements of the project's own folders, and uv."""
        project, tell = self.folder, self.tell
        locked = [each for lock in locks.values() for each in lock.locked]
        versions = {normal_name(each.pin.name): each.pin.version for each in locked}
        folders = [each.folder for lock in locks.values() for each in lock.skipped if each.folder]
        wanted: dict[str, None] = {}
        for folder in dict.fromkeys([project, *(project / folder for folder in folders)]):
            for requirement in self._build_requirements(folder):
                name = normal_name(requirement.name)
                wanted[name] = None
                if name in versions and not requirement.specifier.contains(versions[name], True):
                    tell(
                        f"the build needs {requirement}, but {versions[name]} is locked; update it"
                    )
                elif name not in versions and name not in _NEEDS:
                    tell(f"the build needs {name}; add to `packages` whatever that needs in turn")
        if sources := [each.pin.name for each in locked if each.needs_build]:
            wanted |= dict.fromkeys(_WITHOUT_BUILD_SYSTEM)
            tell(f"no wheel is locked for {', '.join(sources)}; building may need more `packages`")
        names = list(wanted)
        for name in names:
            names += [each for each in _NEEDS.get(name, ()) if each not in names]
        if any(path.name == "uv.lock" for path in locks):
            names.append("uv")
        return [name for name in dict.fromkeys(names) if name not in versions]

    def extra_indexes(self) -> set[str]:
        """The indexes that pyproject.toml tells uv to use as well as its default one."""
        try:
            indexes = _pyproject(self.folder).get("tool", {}).get("uv", {}).get("index", ())
            return {index["url"].rstrip("/") for index in indexes if not index.get("default")}
        except (OSError, ValueError, TypeError, AttributeError, KeyError):
            return set()

    def _build_requirements(self, folder: Path) -> Iterator[Requirement]:
        try:
            settings = _pyproject(folder)
            if "build-system" in settings:
                texts = settings["build-system"].get("requires", ())
            else:
                is_package = "project" in settings or (folder / "setup.py").is_file()
                texts = _WITHOUT_BUILD_SYSTEM if is_package else ()
            yield from map(Requirement, texts)
        except (OSError, ValueError, TypeError, AttributeError):
            self.tell(
                f"cannot read build-system.requires in {folder / 'pyproject.toml'}; list them"
            )


def _pyproject(folder: Path) -> dict[str, Any]:
    path = folder / "pyproject.toml"
    return tomllib.loads(text_of(path)) if path.is_file() else {}


def _is_requirements(name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in _REQUIREMENTS)
