"""GitLab's REST API, where a project goes by its path or by its id."""

import json
import re
from typing import Any
from urllib.parse import parse_qsl, unquote

from egress.calls.pull_requests.api_call import ApiCall, Fields, check_size, quoted
from egress.calls.pull_requests.lookups import at
from egress.calls.pull_requests.rest import FOLDERS, NAME, RestCall
from egress.calls.pull_requests.site import Site, not_allowed
from egress.git.repository import BRANCHES, Listing
from egress.policy.body import Sent, unreadable
from egress.policy.decision import Refused
from egress.policy.headers import header
from egress.policy.request import Request

MAX_PROJECT_IDS = 1000
MAX_FORM_FIELDS = 50

_PATH = re.compile(
    rf"({FOLDERS})/api/v4/projects/([1-9][0-9]{{0,17}}|(?:[\w.-]|%2[EeFf]){{1,2000}})"
    r"(/merge_requests(?:/.*)?|)",
    re.ASCII,
)
_PROJECT = re.compile(rf"{NAME}(?:/{NAME})+")
# Any word, since each release adds commands. In a code block too: releases differ in what one is.
_QUICK_ACTION = re.compile(r"^[^\S\n]*(/\w+)(?!\S)", re.MULTILINE)
_PLAIN = ("title", "description", "squash", "allow_collaboration", "remove_source_branch")
_UNSET = ("labels", "assignee_id", "assignee_ids", "reviewer_ids", "milestone_id")


class GitlabCall(RestCall):
    collection = "/merge_requests"
    update_method = "PUT"
    readable = "/(?:commits|diffs|changes|approvals|approval_state|notes|discussions|pipelines)"
    parameters = (
        *("state", "source_branch", "target_branch", "search", "scope", "view", "wip", "labels"),
        *("order_by", "sort", "page", "per_page", "license", "with_custom_attributes"),
        *("include_diverged_commits_count", "include_rebase_in_progress", "render_html"),
    )
    head = "source_branch"
    to_create = Fields(
        plain=(*_PLAIN, "source_branch", "target_project_id"),
        base="target_branch",
        unset=_UNSET,
        nothing=(None, "", 0, []),
    )
    to_update = Fields(plain=(*_PLAIN, "state_event"), base="target_branch")
    tokens = ("runners_token",)

    @classmethod
    def of(cls, site: Site, request: Request) -> ApiCall | None:
        if not (found := _PATH.fullmatch(request.path)):
            return None
        folders, project = found[1], unquote(found[2])
        if _PROJECT.fullmatch(project):
            return cls(site, request, f"{folders}/{project}", found[3])
        # The credential goes below no folder but one that an entry's own URL begins with.
        known = any(f"{entry.folder}/".startswith(f"{folders}/") for entry in site.entries)
        return cls(site, request, None, found[3]) if known and project.isdigit() else None

    def listing(self) -> Listing:
        if self.repository:
            return super().listing()
        paths = self.site.project_paths
        for login in () if self.root in paths else self.site.logins():
            path = at(self.lookups.answer(login, self.root), "path_with_namespace")
            if isinstance(path, str):
                if len(paths) >= MAX_PROJECT_IDS:
                    paths.clear()
                paths[self.root] = f"{self.root.rpartition('/api/v4/')[0]}/{path}"
                break
        # The refusal must not tell the name of a project that only the credential can see.
        if not self.site.listing(found := paths.get(self.root, "")):
            raise not_allowed("this id, which is not that of a listed project")
        return self.site.opened(found)

    def given(self, sent: Sent) -> dict[str, Any]:
        kind = (header(sent.request.headers, b"content-type") or b"").lower()
        if b"x-www-form-urlencoded" not in kind or sent.body.lstrip().startswith(b"{"):
            return super().given(sent)
        check_size(sent)
        try:
            pairs = parse_qsl(
                sent.body.decode(), True, errors="strict", max_num_fields=MAX_FORM_FIELDS
            )
        except ValueError:
            raise unreadable("its form is not UTF-8, or has too many fields") from None
        if len(given := dict(pairs)) < len(pairs):
            raise unreadable("its form repeats a field")
        self.rewritten = json.dumps(given, ensure_ascii=False).encode()
        return given

    def ends_of(self, pull: Any) -> tuple[Any, Any, Any]:
        target = at(pull, "project_id") or at(pull, "target_project_id")
        return at(pull, "source_branch"), at(pull, "source_project_id"), target

    def check_values(self, listing: Listing, given: dict[str, Any], head: str) -> None:
        if action := quick_action_in(str(given.get("description"))):
            raise not_allowed(
                f"a line of the description that begins with {quoted(action)}, since GitLab may "
                "obey it as a quick action. Put it in backticks, or after other text"
            )
        if given.get("state_event") not in (None, "close", "reopen"):
            raise not_allowed("a `state_event` other than close or reopen")
        removes = given.get("remove_source_branch") not in (None, False, "false")
        if removes and not listing.may("delete", BRANCHES + head):
            message = f"remove_source_branch would delete {head} in {listing.url}"
            raise Refused(listing.refusal(message, delete=[head]))
        if (target := given.get("target_project_id")) is not None:
            own = at(self.lookups.answer(listing, self.root), "id")
            if own is None or str(target) != str(own):
                raise not_allowed("a `target_project_id` other than this project's own")


def quick_action_in(description: str) -> str | None:
    """GitLab takes out each CR before it looks, and Markdown ends a line at one."""
    text = description.replace("\0", "")
    found = _QUICK_ACTION.search(text.replace("\r", "") + "\n" + text.replace("\r", "\n"))
    return found[1] if found else None
