"""OSV records on the host: reading them, and keeping them as an index."""

from collections.abc import Callable

from egress.notices import say
from egress.policy.model import Policy


def with_advisories(policy: Policy, tell: Callable[[str], None] = say) -> Policy:
    """With the indexes of its own and its ceilings' `advisories`. Raises EgressError.

    Loading a policy does not read them, since a past run's is loaded on other machines too.
    """
    policies = (policy, *(each.policy for each in policy.ceilings))
    if not any(entry.advisories for each in policies for entry in each.registries):
        return policy
    from egress.advisories.index import with_indexes  # Slow to import, and most runs have none.

    return with_indexes(policy, tell)
