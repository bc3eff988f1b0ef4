"""A policy with the command line's flags, or the API's arguments, laid over it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from egress.errors import EgressError
from egress.policy.model import Policy, SandboxSettings
from egress.policyfile.load import load_policy, policy_from

StrPath = str | os.PathLike[str]
PolicySource = StrPath | Sequence[StrPath] | Mapping[str, Any] | Policy | None


def policy_for(
    source: PolicySource,
    *,
    allow: Sequence[str] = (),
    credentials: Sequence[str] = (),
    image: str | None = None,
    user: str | None = None,
    workspace: StrPath | None = None,
    mounts: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    host_ports: Sequence[int | str] = (),
    limits: Mapping[str, str | float] | None = None,
) -> Policy:
    """Single values replace the policy's, and lists join it."""
    policy = _load(source, _listed(allow), _listed(credentials))
    settings = policy.sandbox
    singles = {"image": image, "user": user, "workspace": workspace and os.fspath(workspace)}
    for key, value in singles.items():
        if value is not None:
            settings = replace(settings, **{key: getattr(_read(key, {key: value}), key)})
    for key, amount in (limits or {}).items():
        read = getattr(_read(key, {"limits": {key: amount}}).limits, key)
        settings = replace(settings, limits=replace(settings.limits, **{key: read}))
    if mounts:
        added = _read("mount", {"mounts": _listed(mounts)}).mounts
        kept = [m for m in settings.mounts if m.target not in {new.target for new in added}]
        settings = replace(settings, mounts=(*kept, *added))
    if host_ports:
        ports = _read("host-port", {"host_ports": list(host_ports)}).host_ports
        settings = replace(settings, host_ports=tuple(dict.fromkeys(settings.host_ports + ports)))
    if env:
        settings = replace(settings, env=settings.env | _read("env", {"env": dict(env)}).env)
    for binding in policy.credentials:
        if binding.name in settings.env:
            raise EgressError(
                f"--env: {binding.name} is a credential, so the workload gets a dummy under that "
                "name. Leave it out."
            )
    return replace(policy, sandbox=settings)


def variables(flags: Sequence[str]) -> dict[str, str]:
    """`NAME=value`, or `NAME` for the host's value, as with docker."""
    found: dict[str, str] = {}
    for name, given, value in (flag.partition("=") for flag in flags):
        if not given and name not in os.environ:
            raise EgressError(
                "--env: a NAME with no =VALUE must be set on the host, and one is not."
            )
        value = value if given else os.environ[name]
        if found.setdefault(name, value) != value:
            raise EgressError("--env: a variable is given twice, with two values. Keep one.")
    return found


def _load(source: PolicySource, allow: list[str], credentials: list[str]) -> Policy:
    if not isinstance(source, Mapping | Policy):
        paths = [source] if isinstance(source, str | os.PathLike) else source or ()
        return load_policy([Path(path) for path in paths], allow=allow, credentials=credentials)
    if allow or credentials:
        raise EgressError("with a mapping for a policy, put `allow` and `credentials` in it.")
    return source if isinstance(source, Policy) else policy_from(source, Path.cwd())


def _listed(values: Sequence[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def _read(flag: str, section: dict[str, object]) -> SandboxSettings:
    """Through the policy's own reader, so that a flag takes just what its key takes."""
    try:
        return policy_from({"sandbox": section}, Path.cwd()).sandbox
    except EgressError as error:
        raise EgressError(f"--{flag}: {str(error).removeprefix('policy: ')}") from None
