"""Entries of `registries` and `git`. Their own modules check them, and load only if needed."""

import re
from pathlib import Path

from egress.errors import EgressError
from egress.policy.model import Ecosystem, Pin, Registry, Repository
from egress.policyfile.shapes import Setting

_NEEDS = {"suites": "url", "components": "suites", "signed_by": "suites"}


def build_registries(section: Setting) -> tuple[Registry, ...]:
    registries: dict[tuple[str, str], Registry] = {}
    for ecosystem, given in section.value.items():
        entries = given.value if isinstance(given.value, list) else [given]
        for entry in entries:
            registry = _registry(ecosystem, entry, [each for each in entries if each is not entry])
            key = (ecosystem, (registry.url or " ".join(registry.scopes)).rstrip("/"))
            if key in registries:
                raise entry.node.error(
                    f"this {ecosystem} registry is also at {registries[key].source}. "
                    "Join the two, or give each its own url."
                )
            registries[key] = registry
    return tuple(registries.values())


def build_repositories(entries: list[Setting]) -> tuple[Repository, ...]:
    return tuple(map(_repository, entries))


def _registry(ecosystem: Ecosystem, entry: Setting, others: list[Setting]) -> Registry:
    from egress.registries.sections import check_requirement

    for requirement in (
        *entry.get("packages", ()),
        *entry.get("deny", ()),
        *entry.get("min_age_except", ()),
    ):
        try:
            check_requirement(ecosystem, requirement.value)
        except ValueError as error:
            raise requirement.node.error(f"{str(error).rstrip('.')}.") from None
    for key, needs in _NEEDS.items():
        if key in entry.value and not entry.get(needs):
            raise entry.value[key].node.error(f"{key} has no effect without {needs}.")
    return Registry(
        ecosystem=ecosystem,
        url=entry.get("url"),
        private=entry.get("private", True),
        addresses=entry.each("addresses"),
        credential=entry.get("credential"),
        packages=entry.each("packages") if "packages" in entry.value else None,
        deny=entry.each("deny"),
        lockfiles=entry.each("lockfile"),
        pins=_pins(ecosystem, entry, others),
        min_age=entry.get("min_age"),
        min_age_except=entry.each("min_age_except"),
        wheels_only=entry.get("wheels_only", False),
        audit=entry.get("audit", False),
        final_slash=entry.get("final_slash", False),
        aliases=entry.each("aliases"),
        scopes=tuple(_scope(each.value, each) for each in entry.get("scopes", ())),
        scopes_elsewhere=tuple(
            (_scope(scope, url), url.value)
            for scope, url in entry.get("scopes_elsewhere", {}).items()
        ),
        suites=entry.each("suites"),
        components=entry.each("components"),
        signed_by=entry.get("signed_by"),
        source=entry.node.source,
    )


def _pins(ecosystem: Ecosystem, entry: Setting, others: list[Setting]) -> tuple[Pin, ...] | None:
    """`pins` is a lock file that was read already, so the file need not be there."""
    lockfile, pins = entry.value.get("lockfile"), entry.value.get("pins")
    if pins and lockfile and pins.node.document != lockfile.node.document:
        raise lockfile.node.error(f"this registry already has pins, at {pins.node.source}.")
    if pins:
        return tuple(
            Pin(p.get("name"), p.get("version", ""), p.each("hashes"), p.each("unhashed"))
            for p in pins.value
        )
    if not lockfile:
        return None
    from egress.registries.lockfiles import read_lock

    locked: list[Pin] = []
    for each in lockfile.value:
        sharing = [other.get("url") for other in others if each.value in other.each("lockfile")]
        try:
            locked += read_lock(ecosystem, Path(each.value)).pins_for(entry.get("url"), sharing)
        except EgressError as error:
            raise each.node.error(str(error)) from None
    return tuple(dict.fromkeys(locked))


def _scope(text: str, where: Setting) -> str:
    from egress.registries.npm.names import SCOPE

    scope = "@" + text.removeprefix("@").removesuffix("*").removesuffix("/").lower()
    if not re.fullmatch(SCOPE, scope, re.ASCII):
        raise where.node.error(f"{text!r} is not a scope, such as '@acme'.")
    return scope


def _repository(entry: Setting) -> Repository:
    from egress.git.section import check_repository

    if isinstance(entry.value, str):
        entry = Setting({"repo": entry}, entry.node)
    repository = Repository(
        url=entry.get("repo"),
        push=entry.each("push"),
        force=entry.each("force"),
        delete=entry.each("delete"),
        ignore=entry.part("leaks").each("ignore"),
        allow_forge_api=entry.get("forge_api") == "allow",
        credential=entry.get("credential"),
        addresses=entry.each("addresses"),
        source=entry.node.source,
    )
    try:
        check_repository(repository)
    except ValueError as error:
        raise entry.node.error(f"{str(error).rstrip('.')}.") from None
    return repository
