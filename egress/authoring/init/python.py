"""For `egress init`: what installing a Python project needs, and its lock file leaves out."""

import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from egress.registries.lock_entries import text_of
from egress.registries.lockfiles import Lock
from egress.registries.pypi.names import normal_name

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


def unlocked_needs(
    project: Path, locks: Mapping[Path, Lock], tell: Callable[[str], None]
) -> list[str]:
    """Entries for `packages`: the build requirements of the project's own folders, and uv."""
    locked = [each for lock in locks.values() for each in lock.locked]
    versions = {normal_name(each.pin.name): each.pin.version for each in locked}
    folders = [each.folder for lock in locks.values() for each in lock.skipped if each.folder]
    wanted: dict[str, None] = {}
    for folder in dict.fromkeys([project, *(project / folder for folder in folders)]):
        for requirement in _build_requirements(folder, tell):
            name = normal_name(requirement.name)
            wanted[name] = None
            if name in versions and not requirement.specifier.contains(versions[name], True):
                tell(f"the build needs {requirement}, but {versions[name]} is locked; update it")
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


def declared_beside_default(project: Path) -> set[str]:
    """The indexes that pyproject.toml tells uv to use as well as its default one."""
    try:
        indexes = _pyproject(project).get("tool", {}).get("uv", {}).get("index", ())
        return {index["url"].rstrip("/") for index in indexes if not index.get("default")}
    except (OSError, ValueError, TypeError, AttributeError, KeyError):
        return set()


def _build_requirements(folder: Path, tell: Callable[[str], None]) -> Iterator[Requirement]:
    try:
        settings = _pyproject(folder)
        if "build-system" in settings:
            texts = settings["build-system"].get("requires", ())
        else:
            is_package = "project" in settings or (folder / "setup.py").is_file()
            texts = _WITHOUT_BUILD_SYSTEM if is_package else ()
        yield from map(Requirement, texts)
    except (OSError, ValueError, TypeError, AttributeError):
        tell(f"cannot read build-system.requires in {folder / 'pyproject.toml'}; list them")


def _pyproject(folder: Path) -> dict[str, Any]:
    path = folder / "pyproject.toml"
    return tomllib.loads(text_of(path)) if path.is_file() else {}
