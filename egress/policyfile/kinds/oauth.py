"""`kind: oauth`, as a policy writes it."""

from collections.abc import Mapping

from msgspec.structs import replace

from egress.policy.inline_yaml import Value
from egress.policy.model import Binding, OauthSettings, Origin
from egress.policyfile import values
from egress.policyfile.kinds.kind import CredentialKind
from egress.policyfile.shapes import ListOf, Setting

_CLIENT_ID = values.plain(
    values.matching(r"[ -~]{1,1000}", "it is the id that the server gave your client"),
    {"type": ["string", "number"]},
)
# RFC 6749 section 3.3. One entry may hold several, as a server's documents write them.
_SCOPE = values.plain(values.matching(r"[ !#-\[\]-~]+", "a scope is ASCII, with no quotes"))


def _build(binding: Binding, entry: Setting) -> Binding:
    for key in ("token_url", "client_id"):
        if key not in entry.value:
            raise entry.node.error(f"{binding.name} is of kind oauth, so it needs a `{key}:`.")
    refresh_token: Origin | None = entry.get("refresh_token")
    is_public = refresh_token and "from" not in entry.value
    if is_public and "client_auth" in entry.value:
        raise entry.part("client_auth").node.error(
            "client_auth says how the client's secret is sent. Name the secret in `from:`, "
            "or remove client_auth if the client has none."
        )
    if refresh_token == binding.origin and not is_public:
        raise entry.part("from").node.error(
            "`from` names the client's secret, not the refresh token. "
            "Remove it if the client has no secret."
        )
    if refresh_token and refresh_token.kind == "command":
        refresh_token = replace(refresh_token, folder=entry.get("folder", refresh_token.folder))
    settings = OauthSettings(
        token_url=entry.get("token_url"),
        client_id=entry.get("client_id"),
        client_auth="none" if is_public else entry.get("client_auth"),
        refresh_token=refresh_token,
        scopes=tuple(dict.fromkeys(" ".join(entry.each("scopes")).split())),
        audience=entry.get("audience"),
        resource=entry.each("resource"),
    )
    origin = refresh_token if refresh_token and is_public else binding.origin
    return replace(binding, kind=settings, origin=origin)


def _dump(binding: Binding) -> Mapping[str, Value | None]:
    settings = binding.kind
    assert isinstance(settings, OauthSettings)
    refresh_token = settings.refresh_token
    keys: dict[str, Value | None] = {
        "folder": binding.origin.folder or (refresh_token.folder if refresh_token else ""),
        "token_url": settings.token_url,
        "client_id": settings.client_id,
        "client_auth": settings.client_auth,
        "refresh_token": f"{refresh_token.kind}:{refresh_token.value}" if refresh_token else None,
        "scopes": settings.scopes,
        "audience": settings.audience,
        "resource": settings.resource,
    }
    return keys | ({"from": None, "client_auth": None} if settings.client_auth == "none" else {})


OAUTH = CredentialKind(
    keys={
        "token_url": (values.HTTPS_URL, "The server's token endpoint."),
        "client_id": (_CLIENT_ID, "The client's id. `from` names its secret."),
        "client_auth": (
            values.one_of("basic", "body"),
            "How the client's secret is sent. The default tries basic, then body.",
        ),
        "refresh_token": (
            values.SECRET_ORIGIN,
            "Where a refresh token is, as in `from`. Without it, the client acts for itself.",
        ),
        "scopes": (ListOf(_SCOPE), "The scopes to ask for."),
        "audience": (values.TEXT, "The API that the token is for, as Auth0 and others take it."),
        "resource": (ListOf(values.TEXT), "The APIs that the token is for, as in RFC 8707."),
    },
    build=_build,
    dump=_dump,
)
