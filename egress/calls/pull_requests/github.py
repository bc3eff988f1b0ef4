"""GitHub's REST API, at api.github.com and on an Enterprise Server."""

import re

from egress.calls.pull_requests.api_call import ApiCall, Fields
from egress.calls.pull_requests.rest import NAME, RestCall, VersionCall
from egress.calls.pull_requests.site import Site
from egress.policy.request import Request

_PATH = re.compile(rf"/repos(/{NAME}/{NAME})(/pulls(?:/.*)?|)")


class GithubCall(RestCall):
    readable = "/(?:commits|files|reviews|comments)"
    parameters = ("state", "head", "base", "sort", "direction", "since", "page", "per_page")
    to_create = Fields(
        plain=("title", "body", "head", "draft", "maintainer_can_modify"), base="base"
    )
    to_update = Fields(plain=("title", "body", "state", "maintainer_can_modify"), base="base")
    tokens = ("temp_clone_token",)

    @classmethod
    def of(cls, site: Site, request: Request) -> ApiCall | None:
        root = "" if site.forge else "/api/v3"
        if root and request.path == f"{root}/meta":
            return VersionCall(site, request)
        found = request.path.startswith(root) and _PATH.fullmatch(request.path, len(root))
        return cls(site, request, found[1], found[2]) if found else None


def graphql_path(site: Site) -> str | None:
    return {"github": "/graphql", None: "/api/graphql"}.get(site.forge)
