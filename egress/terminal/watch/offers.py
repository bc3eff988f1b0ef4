"""Which refusals a key may lift, by what rule, and where that rule belongs in the policy."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import yaml

from egress.errors import EgressError
from egress.gateway.secret_hosts import SECRET_HOST, SecretHosts
from egress.policy.ceiling import CEILING_RULE
from egress.policy.decision import Reason
from egress.policy.model import Rule
from egress.policyfile.load import policy_from, preset_names, preset_path
from egress.records import CUT_MARK, MASK, DecisionRecord
from egress.review.entries import Entry
from egress.terminal.watch.activity import fix_of

_BY_A_RULE = {
    Reason.HOST_NOT_ALLOWED,
    Reason.PORT_NOT_ALLOWED,
    Reason.METHOD_NOT_ALLOWED,
    Reason.PATH_NOT_ALLOWED,
}
_REGISTRY = "No grant lifts a registry's rules."
_BODY = "No grant lifts a rule on what a request asks for."
_WHY_NOT: dict[str | None, str] = {
    Reason.DENIED_BY_RULE: "No grant lifts a deny rule, or a script's refusal.",
    Reason.PROTOCOL_NOT_ALLOWED: "No grant adds a protocol: a host's port has one, and UDP none.",
    Reason.REGISTRY_READ_ONLY: _REGISTRY,
    Reason.PACKAGE_NOT_ALLOWED: _REGISTRY,
    Reason.PACKAGE_ADVISORY: _REGISTRY,
    Reason.PACKAGE_TOO_NEW: _REGISTRY,
    Reason.HASH_MISMATCH: _REGISTRY,
    Reason.REF_NOT_ALLOWED: "No grant lifts a repository's rules.",
    Reason.MODEL_NOT_ALLOWED: _BODY,
    Reason.TOOL_NOT_ALLOWED: _BODY,
    Reason.OPERATION_NOT_ALLOWED: _BODY,
    Reason.LEAK: "No grant lets a secret out.",
    Reason.FOREIGN_CREDENTIAL: "No grant lets someone else's credential out.",
    Reason.UNINSPECTABLE: "No grant lets out what cannot be scanned.",
    Reason.BUDGET_EXCEEDED: "No grant lifts a budget.",
    Reason.PRIVATE_ADDRESS: "No grant opens a private address to a name.",
    Reason.DIRECT_CONNECTION: "No grant opens a way round the gateway.",
}


def rule_for(entry: Entry, secret_hosts: SecretHosts) -> Rule | str:
    """The rule that the refusal's own line of policy holds, or else why no grant is offered."""
    if isinstance(entry.record, DecisionRecord) and entry.record.rule == CEILING_RULE:
        return f"No grant lifts the ceiling {entry.record.source}."
    if entry.reason not in _BY_A_RULE:
        return _WHY_NOT.get(entry.reason, "No grant lifts this: no rule is missing.")
    if entry.findings or entry.host in secret_hosts:
        return SECRET_HOST
    if not (fix := fix_of(entry)):
        return "No grant is offered, since no rule could be named for it."
    if MASK in fix or CUT_MARK in fix:
        return "No grant is offered, since the log does not hold all of its URL."
    rule = _only_rule(fix)
    if rule is None or rule.host != entry.host:
        return "It takes a change to the policy, and a new start."
    return rule


def line_to_show(entry: Entry, secret_hosts: SecretHosts) -> str | None:
    """As in the run's own terminal: a leak's line is shown only if it is a waiver."""
    fix = fix_of(entry)
    if entry.reason in (Reason.LEAK, Reason.FOREIGN_CREDENTIAL):
        return fix
    return None if entry.findings or entry.host in secret_hosts else fix


@lru_cache(maxsize=16)
def _only_rule(fix: str) -> Rule | None:
    """Read as a policy would be, so that the grant and the line for the policy cannot differ."""
    if not fix.startswith("allow: ["):
        return None
    try:
        (rule,) = policy_from({"allow": yaml.safe_load(fix)["allow"]}, Path("/")).allow
    except (EgressError, yaml.YAMLError, ValueError, RecursionError):
        return None
    return rule


def where_to_keep(policy_files: Iterable[str], sandbox: str | None) -> tuple[str, str]:
    """What is said before the lines for the policy, and what after them."""
    presets = preset_path(preset_names()[0]).parent.resolve()
    files = (file for file in map(Path, policy_files) if file.parent.resolve() != presets)
    own = (file for file in files if file.suffix in (".yaml", ".yml", ".json"))
    if file := next(own, None):
        before, after = f"add to the allow list of {file}:", ""
        if sandbox:
            after = f"Give --policy again at the next start: {sandbox} remembers the old text."
    else:
        before = "add to a policy file, such as egress.yaml:"
        after = f"Give that file with --policy at the next {'start' if sandbox else 'run'}."
    return before, after
