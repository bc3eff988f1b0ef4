"""When the image that `sandbox.setup` made may be used again."""

import hashlib
import json
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from egress.policy.model import Policy, SandboxSettings, Written

_PLACES = ("source", "lockfiles")
"""They say where something was written. A lock file's content is in `pins`."""


def setup_key(policy: Policy, steps: Sequence[str], base: str) -> str:
    """Of all that could decide what the steps install. A new part of a policy counts by default."""
    given = policy.sandbox
    sandbox = SandboxSettings(host_ports=given.host_ports)
    rules = replace(policy, task=None, files=(), includes=(), addons=(), sandbox=sandbox)
    rules = replace(rules, written=Written(), ceilings=())
    parts = [
        base,
        given.image is None,
        list(steps),
        given.env,
        _without_places(msgspec.to_builtins(rules)),
        list(map(_digest_of_script, policy.addons)),
        *([file.sha256 for file in each.policy.written.sources] for each in policy.ceilings),
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def _digest_of_script(path: str) -> str:
    from egress.launch.prepare import read_script  # Slow to import, and seldom needed.

    return hashlib.sha256(read_script(path).source).hexdigest()


def _without_places(value: object) -> object:
    if isinstance(value, list | tuple):
        return list(map(_without_places, value))
    if not isinstance(value, dict):
        return value
    # `--allow '*'` also opens the machine's private registries, which that rule in a file does not.
    is_flag = value.get("source") == "--allow" and value.get("host") == "*"
    return {k: _without_places(v) for k, v in value.items() if k not in _PLACES or is_flag}
