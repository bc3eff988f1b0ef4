"""`gh` and `glab` do not start without a token. What they send for one never leaves."""

from collections.abc import Iterable

from msgspec import structs

from egress.calls.pull_requests.lookups import LOGIN_HEADERS
from egress.calls.pull_requests.site import Site, sites_of
from egress.credentials.vault import Vault
from egress.policy.model import Policy
from egress.policy.request import Request

PLACEHOLDER = "egress-adds-the-token"

# By forge, the variables that its clients read a token from, the one that they prefer first.
_GITLAB = ("GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN")
_VARIABLES = {
    "github": [("GH_TOKEN", "GITHUB_TOKEN")],
    "gitlab": [_GITLAB],
    None: [("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"), _GITLAB],
}
# Each of these requests would be refused, and so put in the log.
_QUIET_GH = {"GH_NO_UPDATE_NOTIFIER": "1", "GH_TELEMETRY": "false"}
_QUIET_GLAB = {"GLAB_CHECK_UPDATE": "false", "GLAB_SEND_TELEMETRY": "false"}
_QUIET = {"github": _QUIET_GH, "gitlab": _QUIET_GLAB, None: _QUIET_GH | _QUIET_GLAB}


def client_logins(policy: Policy, sites: Iterable[Site]) -> dict[str, str]:
    """It hides no dummy from a client, and turns none away from a forge that the policy names."""
    dummies = {binding.name for binding in policy.credentials}
    served = [site for site in sites if site.takes_pull_requests]
    env = {
        names[0]: PLACEHOLDER
        for site in served
        for names in _VARIABLES.get(site.forge, ())
        if _added(site) and dummies.isdisjoint(names)
    }
    for site in served:
        env |= _QUIET.get(site.forge, {})
    own = [site.origin.authority for site in served if not site.forge]
    named = [*(rule.host for rule in policy.allow), *(entry.url for entry in policy.git)]
    for variable, public in (("GH_HOST", "github.com"), ("GITLAB_HOST", "gitlab.com")):
        if len(own) == 1 and not any(public in each for each in named):
            env[variable] = own[0]
    return env


class UnusedLogins:
    """Takes the placeholder, or an entry's dummy, out of the requests to that entry's API.

    Left in, it would be a leak on a refused request, and a wrong login on one that `allow` passes.
    """

    def __init__(self, policy: Policy, vault: Vault) -> None:
        self._vault = vault
        sites = sites_of(policy.git).items()
        self._names = {key: _added(site) for key, site in sites if site.takes_pull_requests}

    def taken_from(self, request: Request) -> Request:
        if not (names := self._names.get((request.host, request.port))):
            return request
        swapped = {binding.name for binding in self._vault.bound(request)}
        unused = {PLACEHOLDER.encode(), *map(self._vault.dummies.get, names - swapped)}
        headers = tuple(
            (name, value)
            for name, value in request.headers
            if name.lower() not in LOGIN_HEADERS or _token_in(value) not in unused
        )
        return structs.replace(request, headers=headers)


def _added(site: Site) -> set[str]:
    return {each.credential for each in site.writers() if each.credential}


def _token_in(value: bytes) -> bytes:
    scheme, _, rest = value.partition(b" ")
    return rest if scheme.lower() in (b"token", b"bearer") else value
