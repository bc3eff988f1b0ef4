"""What a request's path says: which API it is, which model it calls, and what else it does."""

import re

from egress.policy.headers import header
from egress.policy.model import ModelApi
from egress.policy.overrides import methods_and_paths
from egress.policy.paths import loosely
from egress.policy.request import Request

_VERSION = r"/(?:v\d[a-z0-9]*|openai)"
# One host often serves other makers' formats too.
_FORMATS: dict[ModelApi, re.Pattern[str]] = {
    "anthropic": re.compile(r"/v1/messages(?:/count_tokens|/batches)?$|/anthropic/models/[^/]+$"),
    "openai": re.compile(r"/(?:chat/completions|responses(?:/compact|/input_tokens)?)$"),
    "gemini": re.compile(r":[a-z]*(?:generatecontent|counttokens)$|/interactions$"),
}
_MODEL = re.compile(
    r"/(?:models/([^/]+)|((?:tunedModels|dynamic|endpoints)/[^/]+)):[a-z]+[/. \t]*$"
    r"|/openai/deployments/([^/]+)/|^/model/(.+)/invoke[-a-z]*/?$",
    re.IGNORECASE,
)
# What is set up on these runs later, with tools and a network that the request need not show.
_HOSTED = {
    "agent": re.compile(
        rf"{_VERSION}/(?:agents|environments|triggers|vaults|chatkit|evals)(?:/|$)"
        r"|/v1/(?:sessions|deployments)(?:/|$)"
    ),
    "web_search": re.compile(r"/alpha/search$"),
}
_WEBHOOKS = re.compile(r"/webhook(?:s|_endpoints)(?:/|$)")
_FORM_UPLOAD = re.compile(
    r"^(?:/(?!v\d)[-\w]+){0,2}"  # A company's gateway has a prefix.
    rf"{_VERSION}/(?:(?:containers/[^/]+/)?files|uploads/[^/]+/parts|skills(?:/[^/]+/versions)?)$"
)
_RAW_UPLOAD = re.compile(
    rf"^/upload{_VERSION}/(?:files|filesearchstores/[^/:]+:uploadtofilesearchstore)$"
)
_FORM_CALL = re.compile(
    rf"(?:{_VERSION}|/deployments/[^/]+)/(?:audio/[a-z_]+|images/[a-z]+|videos(?:/[a-z]+)?)$"
)


class Paths:
    """Every way in which a server could read the path. One is enough to add a condition, and
    all must agree to lift one."""

    def __init__(self, request: Request) -> None:
        self._readings = methods_and_paths(request)[1]
        self._loose = set(map(loosely, self._readings))
        kind = header(request.headers, b"content-type") or b""
        self._is_form = kind.lower().startswith(b"multipart/form-data")

    def formats(self) -> list[ModelApi]:
        return [api for api, pattern in _FORMATS.items() if self._any(pattern)]

    def models(self) -> list[str]:
        found = filter(None, map(_MODEL.search, self._readings))
        return [match[match.lastindex or 0] for match in found]

    def hosted_tools(self) -> list[str]:
        return [name for name, pattern in _HOSTED.items() if self._any(pattern)]

    @property
    def sets_a_webhook(self) -> bool:
        return self._any(_WEBHOOKS)

    @property
    def only_stores_a_file(self) -> bool:
        """The provider acts on none of it until another request names the file."""
        return self._all(_RAW_UPLOAD) or (self._is_form and self._all(_FORM_UPLOAD))

    @property
    def takes_a_form(self) -> bool:
        """A model is called with a sound, a picture or a film."""
        return self._is_form and self._all(_FORM_CALL)

    def _any(self, pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.search, self._loose))

    def _all(self, pattern: re.Pattern[str]) -> bool:
        return all(map(pattern.search, self._loose))
