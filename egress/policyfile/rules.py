"""Entries of `allow`, `deny` and a credential's `hosts`."""

from collections.abc import Iterable

from msgspec.structs import replace

from egress.policy.inline_yaml import Value, flow
from egress.policy.model import Rule
from egress.policy.shorthand import default_port, own_address
from egress.policy.units import exact_size, format_rate
from egress.policyfile.shapes import Setting

_NEED_HTTP = ("methods", "paths", "leaks")


def build_rules(entries: Iterable[Setting], *, allow: bool) -> tuple[Rule, ...]:
    """A rule that is given twice counts once."""
    rules: dict[str, Rule] = {}
    for entry in entries:
        try:
            rule = entry.value if isinstance(entry.value, Rule) else _rule(entry, allow=allow)
        except ValueError as error:
            raise entry.node.error(f"{error}.") from None
        rules.setdefault(rule.text, rule)
    return tuple(rules.values())


def _rule(entry: Setting, *, allow: bool) -> Rule:
    host, port = entry.get("host")
    if port and entry.get("port", port) != port:
        raise ValueError("this rule has one port in host and another in port")
    port = entry.get("port", port)
    protocol = entry.get("protocol", "https" if allow else None)
    if protocol in ("tcp", "tls") and (keys := [key for key in _NEED_HTTP if key in entry.value]):
        raise ValueError(f"{protocol} is relayed unread, so this rule cannot have {keys[0]}")
    leaks = entry.part("leaks")
    rule = Rule(
        host=host,
        port=port or (default_port(protocol) if allow else None),
        protocol=protocol,
        methods=entry.each("methods"),
        paths=entry.each("paths"),
        addresses=(own_address(host) if allow else ()) + entry.each("addresses"),
        max_upload=entry.get("max_upload"),
        max_rate=entry.get("max_rate"),
        action=leaks.get("action"),
        allow_foreign_credentials=leaks.get("foreign_credentials") == "allow",
        ignore=leaks.each("ignore"),
        tokens_from=leaks.each("tokens_from"),
        text="",
        source=entry.node.source,
    )
    return replace(rule, text=_text(rule, entry, port))


def _text(rule: Rule, entry: Setting, port: int | None) -> str:
    """The keys that were given, in a fixed order and spelling."""
    leaks = entry.part("leaks")
    keys: dict[str, Value | None] = {
        "host": rule.host,
        "port": port,
        "protocol": entry.get("protocol"),
        "methods": rule.methods,
        "paths": rule.paths,
        "addresses": entry.each("addresses"),
        "max_upload": None if rule.max_upload is None else exact_size(rule.max_upload),
        "max_rate": format_rate(rule.max_rate) if rule.max_rate else None,
        "leaks": {
            key: leaks.each(key) if isinstance(leaks.get(key), list) else leaks.get(key)
            for key in sorted(leaks.value)
        },
    }
    return flow({key: value for key, value in keys.items() if value})
