"""Requests that stand for all that a rule covers, to compare the rule with a ceiling.

Each wildcard is filled with text that no pattern spells out, so only a wildcard matches it.
"""

from collections.abc import Iterable, Iterator
from itertools import product

from egress.policy.hosts import ANY, domain_of, hosts_under, patterns_overlap
from egress.policy.model import HostPattern, Rule
from egress.policy.request import Request
from egress.policy.rules import READ_METHODS

_ANY_METHOD = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "OTHER")
_ANY_PORT = (443, 1)


class ByDomain:
    """Rules by their host's last two labels, so that two long lists are not compared in full."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._rules: dict[str, list[Rule]] = {}
        for rule in rules:
            self._rules.setdefault(_last_labels(rule.host), []).append(rule)

    def overlapping(self, pattern: HostPattern) -> Iterator[Rule]:
        keys = (key, "") if (key := _last_labels(pattern)) else tuple(self._rules)
        near = (rule for key in keys for rule in self._rules.get(key, ()))
        return (rule for rule in near if patterns_overlap(rule.host, pattern))


def _last_labels(pattern: HostPattern) -> str:
    """Empty for a pattern as wide as `*.com`."""
    labels = domain_of(pattern).split(".")
    return ".".join(labels[-2:]) if labels[1:] else ""


def requests_under(rule: Rule) -> Iterator[Request]:
    paths = [path for pattern in rule.paths or ("/**",) for path in _paths(pattern)]
    ports = (rule.port,) if rule.port else _ANY_PORT
    methods = rule.methods or _ANY_METHOD
    for host, port, method, path in product(hosts_under(rule.host), ports, methods, paths):
        yield Request(
            protocol="http" if rule.protocol == "http" else "https",
            host=host,
            port=port,
            method=method,
            path=path,
            has_body=method not in READ_METHODS,
        )


def _paths(pattern: str) -> list[str]:
    deep = pattern.replace("**", f"{ANY}/{ANY}").replace("*", ANY)
    shallow = (pattern.replace("/**", "") or "/").replace("**", "*").replace("*", ANY)
    return [path.encode().decode("latin-1") for path in dict.fromkeys((deep, shallow))]
