"""Whether a registry is its ecosystem's public one."""

from egress.registries import ecosystem_of


def is_default(ecosystem: str, url: str) -> bool:
    return ecosystem_of(ecosystem).is_public(url)
