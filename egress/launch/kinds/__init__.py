"""The kinds of credential, as the host provides them: one file each, and one line in `_KINDS`."""

from pkgutil import resolve_name

from egress.launch.kinds.provider import Provider
from egress.policy.model import Binding, Policy

# By name, so that a run imports only the kinds that its policy has.
_KINDS: dict[str | None, str] = {
    "aws": "aws:AwsProvider",
    None: "plain:PlainProvider",
    "oauth": "oauth:OauthProvider",
    "github-app": "github_app:GithubAppProvider",
    "minted": "minted:MintedProvider",
}


def provider_for(binding: Binding, policy: Policy) -> Provider:
    place = _KINDS[binding.kind.name if binding.kind else None]
    provider: Provider = resolve_name(f"{__name__}.{place}")(binding, policy)
    return provider
