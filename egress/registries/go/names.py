"""Modules' names and versions, and how a proxy's paths spell them."""

import re

from egress.registries import semver
from egress.registries.naming import Naming, Requirement

_ELEMENT = r"(?:[a-z0-9_~-]|![a-z])(?:[a-z0-9._~-]|![a-z]){0,199}"
MODULE = rf"[a-z0-9][a-z0-9-]{{0,62}}(?:\.[a-z0-9-]{{1,63}}){{1,8}}(?:/{_ELEMENT}){{0,16}}"
REVISION = r"(?:[a-z0-9._+~-]|![a-z]){1,128}"
"""A version, or a branch, tag or commit that the proxy is asked to make one of."""
VERSION = re.compile(rf"v{semver.VERSION}", re.ASCII)


def escaped(text: str) -> str:
    """A proxy may keep its files where case does not count, so it is sent no capitals."""
    return re.sub("[A-Z]", lambda capital: "!" + capital[0].lower(), text)


def unescaped(text: str) -> str:
    return re.sub("!([a-z])", lambda marked: marked[1].upper(), text)


def _requirement(text: str) -> Requirement:
    examples = "'example.com/gear@v1.2.0', 'example.com/gear@>=1.2' or 'example.com/*'"
    entry = semver.parse_requirement(text, r"[\w.~/*-]+", "=", examples)
    if not re.match(r"[^/]*[.*]", entry.name) or entry.name.endswith(("/", "...")):
        raise ValueError(f"{text!r} is not a module's whole name, as in {examples}")
    return entry


NAMING = Naming(
    str,
    str,
    _requirement,
    "{}@{}",
    semver.order,
    semver.is_prerelease,
    from_osv=lambda version: "v" + version.removeprefix("v"),
    blocks_any_case=True,
)
