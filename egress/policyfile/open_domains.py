"""Tells the host patterns under which a stranger can get a name."""

from functools import cache
from typing import Any

from egress.policy.hosts import PRIVATE_DOMAINS, domain_of, is_wildcard
from egress.policy.model import HostPattern

# Customers' names are below these, but only the provider's own servers answer for them.
_PROVIDERS_OWN = ("googleapis.com", "githubusercontent.com", "sentry.io")
# Not public suffixes themselves, but their customers' servers are below them.
_SHARED = ("amazonaws.com", "azure.com", "core.windows.net", "windows.net", "googleusercontent.com")


def covers_anyones_name(pattern: HostPattern) -> bool:
    if not is_wildcard(pattern):
        return False
    domain = domain_of(pattern)
    if not domain or domain in _SHARED + _PROVIDERS_OWN:
        return True
    if domain in PRIVATE_DOMAINS:
        return False
    return bool(_suffixes().is_public(domain) or _suffixes().is_public(f"x.{domain}"))


def covers_anyones_server(pattern: HostPattern) -> bool:
    """Whether a stranger could read the headers of a request to some host under the pattern."""
    return domain_of(pattern) not in _PROVIDERS_OWN and covers_anyones_name(pattern)


@cache
def _suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList  # Reading the list takes a while.

    return PublicSuffixList()
