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
BACKEND_VARIABLE = "EGRESS_BACKEND"


def policy_for(
    source: PolicySource,
    *,
    allow: Sequence[str] = (),
    credentials: Sequence[str] = (),
    **flags: Any,
) -> Policy:
    """`flags` are those of `with_flags`."""
    return with_flags(_load(source, _listed(allow), _listed(credentials)), **flags)


def with_flags(
    policy: Policy,
    *,
    backend: str | None = None,
    namespace: str | None = None,
    runtime: str | None = None,
    image: str | None = None,
    user: str | None = None,
    workspace: StrPath | None = None,
    mounts: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    host_ports: Sequence[int | str] = (),
    publish: Sequence[int | str] = (),
    limits: Mapping[str, str | float] | None = None,
) -> Policy:
    """Single values replace the policy's, and lists join it."""
    settings = policy.sandbox
    singles = {"image": image, "user": user, "workspace": workspace and os.fspath(workspace)}
    singles |= {
        "backend": backend or backend_variable(),
        "namespace": namespace,
        "runtime": runtime,
    }
    for key, value in singles.items():
        if value is not None:
            settings = replace(settings, **{key: getattr(read_flag(key, {key: value}), key)})
    if namespace and settings.backend != "kubernetes":
        raise EgressError("--namespace is for Kubernetes. Choose that back end, or leave it out.")
    for key, amount in (limits or {}).items():
        read = getattr(read_flag(key, {"limits": {key: amount}}).limits, key)
        settings = replace(settings, limits=replace(settings.limits, **{key: read}))
    if mounts:
        added = read_flag("mount", {"mounts": _listed(mounts)}).mounts
        kept = [m for m in settings.mounts if m.target not in {new.target for new in added}]
        settings = replace(settings, mounts=(*kept, *added))
    if host_ports:
        ports = read_flag("host-port", {"host_ports": list(host_ports)}).host_ports
        settings = replace(settings, host_ports=tuple(dict.fromkeys(settings.host_ports + ports)))
    if publish:
        shown = read_flag("publish", {"publish": list(publish)}).publish
        others = [
            p for p in settings.publish if p.host_port not in {new.host_port for new in shown}
        ]
        settings = replace(settings, publish=(*others, *shown))
    if env:
        settings = replace(settings, env=settings.env | read_flag("env", {"env": dict(env)}).env)
    for binding in policy.credentials:
        if binding.name in settings.env:
            raise EgressError(
                f"--env: {binding.name} is a credential, so the workload gets a dummy under that "
                "name. Leave it out."
            )
    return replace(policy, sandbox=settings)


def backend_variable() -> str | None:
    if not (name := os.environ.get(BACKEND_VARIABLE, "").strip()):
        return None
    try:
        return read_flag("backend", {"backend": name}).backend
    except EgressError as error:
        raise EgressError(str(error).replace("--backend", BACKEND_VARIABLE, 1)) from None


def _load(source: PolicySource, allow: list[str], credentials: list[str]) -> Policy:
    if not isinstance(source, Mapping | Policy):
        paths = [source] if isinstance(source, str | os.PathLike) else source or ()
        return load_policy([Path(path) for path in paths], allow=allow, credentials=credentials)
    if allow or credentials:
        raise EgressError("with a mapping for a policy, put `allow` and `credentials` in it.")
    return source if isinstance(source, Policy) else policy_from(source, Path.cwd())


def _listed(values: Sequence[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def read_flag(flag: str, section: dict[str, object]) -> SandboxSettings:
    """Through the policy's own reader, so that a flag takes just what its key takes."""
    try:
        return policy_from({"sandbox": section}, Path.cwd()).sandbox
    except EgressError as error:
        raise EgressError(f"--{flag}: {str(error).removeprefix('policy: ')}") from None
