"""`allow` rules that cannot stand together, in a policy or after a live grant."""

from collections import defaultdict
from collections.abc import Sequence

from egress.errors import EgressError
from egress.policy.hosts import bracketed, by_domain, domain_of, patterns_for, patterns_overlap
from egress.policy.model import Rule


def check_protocols(allow: Sequence[Rule]) -> None:
    """One protocol for each host and port. `*` gives way to any rule that names a host."""
    by_port: dict[int | None, list[Rule]] = defaultdict(list)
    for rule in allow:
        by_port[rule.port].append(rule)
    for rules in by_port.values():
        if len({rule.protocol for rule in rules}) == 1:
            continue
        first: dict[str, Rule] = {rule.host: rule for rule in reversed(rules)}
        starred = by_domain(first)
        for rule in rules:
            domain = domain_of(rule.host)
            wider = [*patterns_for(domain), f"*.{domain}"] if domain else ["*"]
            wider += [p for each in wider if each[0] == "." for p in starred.get(each[1:], ())]
            for pattern in wider:
                other = first.get(pattern, rule)
                if other.protocol != rule.protocol and patterns_overlap(rule.host, other.host):
                    raise EgressError(
                        f"{rule.source}: {bracketed(rule.host)}:{rule.port} is {rule.protocol} "
                        f"here, but {other.protocol} by the rule {other.text} ({other.source}). "
                        "A host's port has one protocol: change or remove one of them."
                    )
