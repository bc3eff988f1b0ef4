"""The API of Gitea and Forgejo."""

import re

from egress.calls.pull_requests.api_call import ApiCall, Fields
from egress.calls.pull_requests.rest import FOLDERS, NAME, RestCall, VersionCall
from egress.calls.pull_requests.site import Site
from egress.policy.request import Request

_PATH = re.compile(rf"({FOLDERS})/api/v1/repos(/{NAME}/{NAME})(/pulls(?:/.*)?|)")
_UNSET = ("assignee", "assignees", "labels", "milestone", "due_date")


class GiteaCall(RestCall):
    readable = r"\.diff|\.patch|/(?:commits|files|reviews)"
    parameters = ("state", "sort", "base_branch", "poster", "milestone", "labels", "page", "limit")
    to_create = Fields(
        plain=("title", "body", "head", "allow_maintainer_edit"),
        base="base",
        unset=(*_UNSET, "reviewers", "team_reviewers"),
        nothing=(None, "", 0, []),
    )
    # An empty list would take off the labels or the assignees that somebody has set.
    to_update = Fields(
        plain=("title", "body", "state", "allow_maintainer_edit", "content_version"),
        base="base",
        unset=(*_UNSET, "unset_due_date"),
        nothing=(None, "", 0),
    )
    takes_passwords = True

    @classmethod
    def of(cls, site: Site, request: Request) -> ApiCall | None:
        if request.path == "/api/v1/version":
            return VersionCall(site, request)
        found = _PATH.fullmatch(request.path)
        return cls(site, request, found[1] + found[2], found[3]) if found else None
