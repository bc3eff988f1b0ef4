"""What an engine cannot keep of a run's promises: each is a refusal, or a line in its record."""

import os
from typing import TYPE_CHECKING

from egress.backends.docker.engine import DockerEngine
from egress.errors import EgressError
from egress.policy.model import Limits, Policy

if TYPE_CHECKING:
    from egress.launch.prepare import Prepared

TRUST_VARIABLE = "EGRESS_TRUST_ENGINE_NETWORK"
CGROUPS_FIX = "A rootless engine needs cgroup v2, with those controllers delegated to its user."


def weaker_on(engine: DockerEngine, prepared: "Prepared") -> tuple[str, ...]:
    """For the `start` record. Call it before anything of `prepared` is sent to the gateway."""
    weaker = []
    if names := sorted([*prepared.secrets, *prepared.protected]):
        check_private(engine, f"this run's secrets ({', '.join(names)})")
    if prepared.token_store:
        check_private(engine, "this sandbox's stored tokens")
    if not engine.endpoint.is_private:
        weaker.append(
            f"The engine at {engine.endpoint} is reached without verified TLS. Whoever is on that "
            "network can read and change this run, its files and its log."
        )
    if ignored := engine.about.ignored_limits:
        if asked := [limit for limit in ignored if _is_asked_for(limit, prepared.policy)]:
            raise EgressError(
                f"{engine.about} cannot limit {', '.join(asked)}, and this run sets a limit. "
                f"Leave that out, or use an engine with cgroups. {CGROUPS_FIX}"
            )
        weaker.append(f"This engine enforces no limit on {', '.join(ignored)}.")
    return tuple(weaker)


def may_send_secrets(engine: DockerEngine) -> bool:
    return engine.endpoint.is_private or os.environ.get(TRUST_VARIABLE) == "1"


def check_private(engine: DockerEngine, what: str) -> None:
    if not may_send_secrets(engine):
        raise EgressError(
            f"{what} would cross the network to {engine.endpoint} without verified TLS. Use "
            "ssh://, or set DOCKER_TLS_VERIFY=1 and DOCKER_CERT_PATH. If nobody else is on that "
            f"network, as with Docker-in-Docker in a CI job, set {TRUST_VARIABLE}=1."
        )


def _is_asked_for(limit: str, policy: Policy) -> bool:
    by_a_ceiling = any(ceiling.sets(f"sandbox.limits.{limit}") for ceiling in policy.ceilings)
    return by_a_ceiling or getattr(policy.sandbox.limits, limit) != getattr(Limits(), limit)
