"""Which of the presets and files that a run included a learned policy can name again."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml
from msgspec import structs

from egress.audit.folder import RunFolder
from egress.authoring.learn.observed import Observed
from egress.authoring.learn.text import Keys, beyond, keys_of
from egress.errors import EgressError
from egress.policy.model import Policy
from egress.policy.rules import Rules
from egress.policyfile.dump import INCLUDED
from egress.policyfile.load import load_preset, policy_from, preset_names


def included_files(folder: RunFolder) -> list[str]:
    with folder.policy.open(encoding="utf-8") as file:
        first = file.readline()
    return yaml.safe_load(first.removeprefix(INCLUDED)) if first.startswith(INCLUDED) else []


def load_included(names: Sequence[str], credentials: Sequence[str] = ()) -> Policy:
    """`credentials` are named beside them, which turns a preset's offer on."""
    keys: Keys = {"include": list(names), "credentials": {name: {} for name in credentials}}
    return policy_from(keys, Path())


class Includes:
    def __init__(self, files: Sequence[str], observed: Observed, policy: Policy) -> None:
        self.names: list[str] = []
        self.not_named: dict[str, str] = {}
        """Each file whose used parts are written out instead, and why."""
        self._observed = observed
        self._had = keys_of(_comparable(policy))
        self._rules: set[str] = set()
        for file in files:
            if why := self._take(file):
                self.not_named[file] = why
        for name, texts in _presets_in(policy):
            if not texts <= self._rules:
                self._take(name)

    def _take(self, name: str) -> str | None:
        """Why it is not named, if that needs saying."""
        try:
            included = load_included([name])
        except EgressError:
            return "it cannot be read"
        keys, rules = keys_of(_comparable(included)), Rules(included.allow, ())
        if _adds(beyond(keys, self._had), self._had):
            return "it has changed since the run"
        if any(rule.host == "*" or rule.action == "record" for rule in included.allow):
            return "it allows every host, or only records leaks"
        observed = self._observed
        honest = {(r.method, r.host, r.path) for r in observed.requests()}
        for request in observed.tainted:
            if (request.method, request.host, request.path) not in honest and (
                rules.decide(request).allowed
            ):
                return "it allows an attempt that had a finding"
        used = any(rules.decide(request).allowed for request in observed.requests()) or any(
            rules.relay_protocol(host, port) for host, port, _ in observed.endpoints
        )
        says_more = beyond(keys, keys_of(Policy())).keys() - {"allow"}
        if used or (says_more and name not in preset_names()):
            self.names.append(name)
            self._rules.update(rule.text for rule in included.allow)
        return None


def _presets_in(policy: Policy) -> Iterator[tuple[str, set[str]]]:
    """With their rules. The largest come first, since they include the smaller."""
    had = {rule.text for rule in policy.allow}
    presets = {name: {rule.text for rule in load_preset(name).allow} for name in preset_names()}
    for name in sorted(presets, key=lambda name: -len(presets[name])):
        if presets[name] <= had:
            yield name, presets[name]


def _comparable(policy: Policy) -> Policy:
    """A lock file is expected to change."""
    registries = (structs.replace(r, pins=None) if r.lockfiles else r for r in policy.registries)
    return structs.replace(policy, registries=tuple(registries))


def _adds(more: Keys, had: Keys) -> bool:
    """A single value that differs adds nothing: the including file's own is written again."""
    for key, value in more.items():
        if key not in had or isinstance(value, list):
            return True
        if isinstance(value, dict) and (not isinstance(had[key], dict) or _adds(value, had[key])):
            return True
    return False
