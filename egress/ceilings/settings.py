"""The settings in which a ceiling narrows a policy before the run, and refuses nothing."""

import os

from msgspec.structs import asdict, replace

from egress.policy.hosts import pattern_covers
from egress.policy.model import (
    Audit,
    Binding,
    Ceiling,
    Host,
    Leaks,
    Limits,
    Origin,
    Policy,
    SandboxSettings,
    Upstream,
)


def narrowed(policy: Policy, ceilings: tuple[Ceiling, ...]) -> Policy:
    """The policy under these ceilings. Doing it again changes nothing."""
    for ceiling in ceilings:
        policy = replace(
            policy,
            credentials=tuple(_binding(each, ceiling) for each in policy.credentials),
            leaks=_leaks(policy.leaks, ceiling.policy.leaks),
            sandbox=_sandbox(policy.sandbox, ceiling),
            audit=Audit(
                capture=tuple(dict.fromkeys(policy.audit.capture + ceiling.policy.audit.capture)),
                otlp=tuple(dict.fromkeys(policy.audit.otlp + ceiling.policy.audit.otlp)),
            ),
        )
    return replace(policy, upstream=_upstream(policy, ceilings), ceilings=ceilings)


def without_ceilings(policy: Policy) -> Policy:
    """Also without the patterns, the protected data and the auditing that they added."""
    leaks, audit = policy.leaks, policy.audit
    for added in (ceiling.policy.audit for ceiling in policy.ceilings):
        audit = Audit(
            capture=tuple(each for each in audit.capture if each not in added.capture),
            otlp=tuple(each for each in audit.otlp if each not in added.otlp),
        )
    for own in (ceiling.policy.leaks for ceiling in policy.ceilings):
        leaks = replace(
            leaks,
            protect=tuple(origin for origin in leaks.protect if origin not in own.protect),
            patterns={n: r for n, r in leaks.patterns.items() if r not in own.patterns.values()},
        )
    return replace(policy, leaks=leaks, audit=audit, ceilings=())


def _upstream(policy: Policy, ceilings: tuple[Ceiling, ...]) -> Upstream:
    """Where a host is and who vouches for it need not be said again, if the ceilings agree."""
    given = policy.upstream
    pins = [each.policy.upstream.hosts for each in ceilings if each.bounds("upstream", "hosts")]
    hosts = {
        host: address
        for host, address in (pins[0].items() if pins else ())
        if all(each.get(host) == address for each in pins) and not _only_as_public(policy, host)
    }
    lists = [each.policy.upstream.ca for each in ceilings if each.bounds("upstream", "ca")]
    ca = [
        path
        for path in (lists[0] if lists else ())
        if all(_has_file(each, path) for each in lists) and not _has_file(given.ca, path)
    ]
    return replace(given, hosts=hosts | given.hosts, ca=(*given.ca, *ca))


def _only_as_public(policy: Policy, host: Host) -> bool:
    """`*` is for public hosts, and a fixed address would open a private one to it."""
    return {rule.host for rule in policy.allow if pattern_covers(rule.host, host)} == {"*"}


def _has_file(paths: tuple[str, ...], path: str) -> bool:
    return os.path.realpath(path) in map(os.path.realpath, paths)


def _binding(binding: Binding, ceiling: Ceiling) -> Binding:
    kind = binding.kind
    if kind:
        origins = {key: each for key, each in asdict(kind).items() if isinstance(each, Origin)}
        kind = replace(kind, **{key: _origin(each, ceiling) for key, each in origins.items()})
    return replace(binding, origin=_origin(binding.origin, ceiling), kind=kind)


def _origin(origin: Origin, ceiling: Ceiling) -> Origin:
    """A command runs in the ceiling's folder: `./token.sh` is another program elsewhere."""
    listed = (each for binding in ceiling.policy.credentials for each in binding.origins)
    same = [each for each in listed if (each.kind, each.value) == (origin.kind, origin.value)]
    return origin if origin in same or not same else same[0]


def _leaks(leaks: Leaks, own: Leaks) -> Leaks:
    """Of two patterns with one name, the ceiling's gets a number, so that both are looked for."""
    patterns = dict(leaks.patterns)
    for name, regex in own.patterns.items():
        names = (name, *(f"{name}-{number}" for number in range(2, len(patterns) + 3)))
        patterns[next(each for each in names if patterns.get(each, regex) == regex)] = regex
    protect = tuple(dict.fromkeys(leaks.protect + own.protect))
    return replace(leaks, protect=protect, patterns=patterns)


def _sandbox(given: SandboxSettings, ceiling: Ceiling) -> SandboxSettings:
    most = ceiling.policy.sandbox
    limits = {
        key: min(value, getattr(most.limits, key))
        if ceiling.sets(f"sandbox.limits.{key}")
        else value
        for key, value in asdict(given.limits).items()
    }
    bounds_keep = ceiling.sets("sandbox.files.keep")
    return replace(
        given,
        backend=given.backend or most.backend,
        namespace=given.namespace or most.namespace,
        runtime=given.runtime or most.runtime,
        limits=Limits(**limits),
        ignored="skip" if most.ignored == "skip" else given.ignored,
        keep=tuple(glob for glob in given.keep if glob in most.keep or not bounds_keep),
        hide=tuple(dict.fromkeys(given.hide + most.hide)),
    )
