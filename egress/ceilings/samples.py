"""Requests that stand for all that a rule covers, to compare the rule with a ceiling.

Each wildcard is filled with text that no pattern spells out, so only a wildcard matches it.
"""

from collections.abc import Iterator
from itertools import product

from egress.policy.hosts import ANY, hosts_under
from egress.policy.model import Rule
from egress.policy.request import Request
from egress.policy.rules import READ_METHODS

_ANY_METHOD = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "OTHER")
_ANY_PORT = (443, 1)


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
