"""`--allow '*'` on a machine whose package registries are at private addresses.

That rule covers public hosts only, so a first run could install nothing there. Each such registry
is added as an entry of `registries`: downloads only, and no more of the private network.
"""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from msgspec.structs import replace

from egress.errors import EgressError
from egress.policy.addresses import is_public
from egress.policy.model import Policy, Registry
from egress.policy.normalise import request_for
from egress.registries import ECOSYSTEMS, ecosystem_of
from egress.registries.discovery import find_registries
from egress.registries.machines import ImageFiles

_FLAG = "--allow"


def with_private_mirrors(policy: Policy, image: ImageFiles | None) -> Policy:
    if not any((rule.host, rule.source) == ("*", _FLAG) for rule in policy.allow):
        return policy
    named = {registry.ecosystem for registry in policy.registries}
    others = [Registry(ecosystem=e, source=_FLAG) for e in ECOSYSTEMS if e not in named]
    with ThreadPoolExecutor() as pool:
        private = list(pool.map(lambda entry: _is_private(entry, image), others))
    added = (entry for entry, wanted in zip(others, private, strict=True) if wanted)
    return replace(policy, registries=(*policy.registries, *added))


def _is_private(entry: Registry, image: ImageFiles | None) -> bool:
    # A client that is absent, or a registry that is out of reach, is not this run's concern.
    with suppress(EgressError, OSError):
        found, _ = find_registries(Policy(registries=(entry,)), image)
        return any(
            not is_public(str(answer[4][0]))
            for registry in found.registries
            if registry.private and registry.url
            if registry.url != ecosystem_of(registry.ecosystem).public_url
            for answer in socket.getaddrinfo(request_for("GET", registry.url).host, None)
        )
    return False
