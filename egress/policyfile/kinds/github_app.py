"""`kind: github-app`, as a policy writes it."""

from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from msgspec.structs import replace

from egress.errors import EgressError
from egress.policy.hosts import bracketed, domain_of, is_wildcard, pattern_covers
from egress.policy.inline_yaml import Value
from egress.policy.model import Binding, GithubAppSettings, Host, Policy
from egress.policyfile import values
from egress.policyfile.kinds.kind import CredentialKind
from egress.policyfile.shapes import ListOf, Named, Setting

MAX_REPOSITORIES = 500
"""GitHub narrows a token to no more."""

_GITHUBS_OWN = ("github.com", "githubusercontent.com", "githubcopilot.com", "ghcr.io")
_NUMBER_OR_TEXT = {"type": ["string", "number"]}
_APP_ID = values.matching(
    r"[0-9]{1,20}|Iv[0-9A-Za-z.]{8,30}", "it is the App ID or the Client ID on the app's page"
)
_INSTALLATION = values.matching(
    r"[0-9]{1,20}", "it is the number that ends the address of the installation's page"
)
_REPOSITORY = values.matching(
    r"[A-Za-z0-9][-A-Za-z0-9_]*/(?!\.\.?$)[-A-Za-z0-9_.*]+", "write OWNER/NAME, such as acme/shop"
)
_PERMISSION = values.matching(r"[a-z][a-z_]*", "write GitHub's name, such as pull_requests")


def _build(binding: Binding, entry: Setting) -> Binding:
    if "app_id" not in entry.value:
        raise entry.node.error(f"{binding.name} is of kind github-app, so it needs an `app_id:`.")
    if "permissions" in entry.value and not entry.get("permissions"):
        raise entry.part("permissions").node.error(
            "permissions is empty. List at least one, or remove it to mean all of the app's."
        )
    settings = GithubAppSettings(
        app_id=entry.get("app_id"),
        installation_id=entry.get("installation_id"),
        api_url=entry.get("api_url", "").rstrip("/"),
        repositories=entry.each("repositories"),
        permissions=tuple(entry.part("permissions").bare().items()),
    )
    return replace(binding, kind=settings)


def _complete(binding: Binding, policy: Policy) -> Binding:
    """Filled in here, and not at the start, so that a policy from `learn` asks for no more."""
    settings = binding.kind
    assert isinstance(settings, GithubAppSettings)
    paths = (urlsplit(each.url).path for each in policy.git if each.credential == binding.name)
    repositories = settings.repositories or tuple(
        dict.fromkeys(_repository(binding, path) for path in paths)
    )
    owners = sorted({each.partition("/")[0].lower() for each in repositories})
    if len(owners) > 1:
        raise EgressError(
            f"{binding.source}: {binding.name} is for repositories of {' and '.join(owners)}, but "
            "an app's token belongs to one account. Give each account a credential of its own."
        )
    if len(repositories) > MAX_REPOSITORIES:
        raise EgressError(
            f"{binding.source}: {binding.name} is for more than {MAX_REPOSITORIES} repositories, "
            f'which is GitHub\'s limit. Write `repositories: ["{owners[0]}/*"]`.'
        )
    api_url = settings.api_url or _api_url(binding, policy)
    return replace(binding, kind=replace(settings, api_url=api_url, repositories=repositories))


def _repository(binding: Binding, path: str) -> str:
    try:
        return _REPOSITORY(path.strip("/").removesuffix(".git"))
    except ValueError:
        raise EgressError(
            f"{binding.source}: {binding.name} is the credential of {path}, which is not a "
            "repository as GitHub names one. Add `repositories: [OWNER/NAME]`."
        ) from None


def _api_url(binding: Binding, policy: Policy) -> str:
    """The app's signature opens all of its installations, so between two servers is no guess."""
    servers = dict(_servers(binding, policy))
    for host in servers:
        if any(f".{host}".endswith(f".{domain}") for domain in _GITHUBS_OWN):
            return _url("api.github.com", servers.get("api.github.com"))
        if host.endswith(".ghe.com"):
            api = "api." + ".".join(host.split(".")[-3:])
            return _url(api, servers.get(api))
    # An Enterprise Server has its uploads and packages on subdomains.
    tops = [host for host in servers if not any(host.endswith(f".{each}") for each in servers)]
    if len(tops) != 1:
        raise EgressError(
            f"{binding.source}: the hosts of {binding.name} do not tell which server is GitHub. "
            "Add `api_url: https://api.github.com`, or your own server's `https://HOST/api/v3`."
        )
    return _url(tops[0], servers[tops[0]]) + ("" if tops[0].startswith("api.") else "/api/v3")


def _servers(binding: Binding, policy: Policy) -> Iterator[tuple[str, int | None]]:
    """The hosts that get the token, each with its port."""
    for rule in binding.hosts:
        host = Host(domain_of(rule.host) if is_wildcard(rule.host) else rule.host)
        allowing = (each for each in policy.allow if pattern_covers(each.host, host))
        ports = [each.port for each in allowing if each.protocol == "https"]
        yield host, rule.port or (ports[0] if ports and 443 not in ports else None)
    urls = [each.url for each in policy.git if each.credential == binding.name]
    urls += [each.url for each in policy.registries if each.url and each.credential == binding.name]
    yield from ((url.hostname or "", url.port) for url in map(urlsplit, urls))


def _url(host: str, port: int | None) -> str:
    return f"https://{bracketed(Host(host))}" + ("" if port in (None, 443) else f":{port}")


def _dump(binding: Binding) -> Mapping[str, Value | None]:
    settings = binding.kind
    assert isinstance(settings, GithubAppSettings)
    return {
        "app_id": settings.app_id,
        "installation_id": settings.installation_id,
        "api_url": settings.api_url,
        "repositories": settings.repositories,
        "permissions": dict(settings.permissions),
    }


GITHUB_APP = CredentialKind(
    keys={
        "app_id": (
            values.plain(_APP_ID, _NUMBER_OR_TEXT),
            "The app's App ID or Client ID. `from` names its private key.",
        ),
        "installation_id": (
            values.plain(_INSTALLATION, _NUMBER_OR_TEXT),
            "The default is that of the repositories, or the app's only one.",
        ),
        "api_url": (values.HTTPS_URL, "GitHub's API. The default follows from the hosts."),
        "repositories": (
            ListOf(values.plain(_REPOSITORY), narrows=True),
            "What the token is for, as OWNER/NAME. The default is the git entries that name it.",
        ),
        "permissions": (
            Named(values.plain(_PERMISSION), values.one_of("read", "write", "admin")),
            "What the token may do, such as {contents: read}. The default is all that the app may.",
        ),
    },
    build=_build,
    dump=_dump,
    complete=_complete,
)
