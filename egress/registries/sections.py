"""The sections of a policy. Each protocol's module is imported only when a policy needs it."""

from importlib import import_module
from typing import TYPE_CHECKING

from egress.policy.model import Ecosystem, Policy
from egress.policy.route import Section

if TYPE_CHECKING:
    from egress.registries.package_rules import Naming
    from egress.registries.registry import PackageRegistry

_CLASSES: dict[Ecosystem, str] = {"pypi": "PyPI", "npm": "Npm", "apt": "Apt", "cargo": "Cargo"}


def sections_for(policy: Policy) -> tuple[Section, ...]:
    """In the order in which they are asked. A registry that has not been found is left out."""
    sections: list[Section] = []
    if policy.git:
        from egress.git.section import git_section

        sections.append(git_section(policy.git))
    registries = [
        _class_of(entry.ecosystem)(entry, entry.url) for entry in policy.registries if entry.url
    ]
    if registries:
        from egress.policy.rules import Rules
        from egress.registries.approved import ApprovedRegistries

        sections.append(ApprovedRegistries(registries, Rules(policy.allow, ())))
    return tuple(sections)


def client_mounts(policy: Policy) -> dict[str, str]:
    """Paths in the workload at which one of the clients' files must appear, with its name."""
    settings = [section.client_settings("") for section in sections_for(policy)]
    return {path: name for each in settings for path, name in each.mounts.items()}


def check_requirement(ecosystem: Ecosystem, text: str) -> None:
    """Raises ValueError unless `text` can be an entry of `packages` or `deny`."""
    naming_of(ecosystem).requirement(text)


def naming_of(ecosystem: Ecosystem) -> "Naming":
    return _class_of(ecosystem).naming


def _class_of(ecosystem: Ecosystem) -> "type[PackageRegistry]":
    module = import_module(f"egress.registries.{ecosystem}.protocol")
    found: type[PackageRegistry] = getattr(module, _CLASSES[ecosystem])
    return found
