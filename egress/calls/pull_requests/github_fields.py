"""What a GraphQL request to GitHub may set and select: all that `gh pr` does.

Each kind of object has its plain fields, and those that lead to another. None leads to another
repository's content.
"""

from collections.abc import Mapping

from msgspec import Struct

from egress.calls.pull_requests.api_call import Fields

TO_CREATE = Fields(
    plain=(
        *("repositoryId", "headRepositoryId", "headRefName", "title", "body", "draft"),
        *("maintainerCanModify", "clientMutationId"),
    ),
    base="baseRefName",
)
_WHICH = ("pullRequestId", "clientMutationId")
UPDATES = {
    "updatePullRequest": Fields(
        plain=(*_WHICH, "title", "body", "state", "maintainerCanModify"), base="baseRefName"
    ),
    "markPullRequestReadyForReview": Fields(plain=_WHICH),
    "convertPullRequestToDraft": Fields(plain=_WHICH),
    "closePullRequest": Fields(plain=_WHICH),
    "reopenPullRequest": Fields(plain=_WHICH),
}


class Kind(Struct, frozen=True):
    plain: frozenset[str]
    leads: Mapping[str, str]


def _kind(plain: str = "", **leads: str) -> Kind:
    return Kind(frozenset(["__typename", *plain.split()]), leads)


_NAMES = (
    "id databaseId name nameWithOwner description url sshUrl isPrivate isFork isArchived "
    "hasIssuesEnabled hasWikiEnabled viewerPermission"
)
_WRITTEN = "id url body createdAt updatedAt authorAssociation viewerDidAuthor"

KINDS = {
    "repository": _kind(
        f"{_NAMES} mergeCommitAllowed rebaseMergeAllowed squashMergeAllowed",
        owner="account",
        defaultBranchRef="ref",
        parent="other repository",
        pullRequest="pull request",
        pullRequests="pull request list",
        pullRequestTemplates="template",
        labels="label list",
    ),
    # `gh` asks this much about a fork's parent and a pull request's head, whatever it is to do.
    "other repository": _kind(_NAMES, owner="account", defaultBranchRef="ref"),
    "pull request": _kind(
        f"{_WRITTEN} fullDatabaseId number title state closed closedAt merged mergedAt isDraft "
        "baseRefName baseRefOid headRefName headRefOid isCrossRepository maintainerCanModify "
        "mergeable mergeStateStatus reviewDecision additions deletions changedFiles "
        "isInMergeQueue isMergeQueueEnabled",
        author="account",
        mergedBy="account",
        headRepositoryOwner="account",
        headRepository="other repository",
        assignees="account list",
        assignedActors="account list",
        autoMergeRequest="auto-merge",
        reviewRequests="review request list",
        reviews="comment list",
        latestReviews="comment list",
        comments="comment list",
        reactionGroups="reaction",
        labels="label list",
        milestone="milestone",
        files="file list",
        commits="pull request commit list",
        mergeCommit="commit",
        potentialMergeCommit="commit",
        projectItems="project item list",
        projectCards="project item list",
    ),
    "account": _kind("id databaseId login name slug", organization="account"),
    "ref": _kind("name"),
    "template": _kind("filename body"),
    "label": _kind("id name description color"),
    "milestone": _kind("number title description dueOn"),
    "file": _kind("path additions deletions changeType"),
    "auto-merge": _kind(
        "authorEmail commitBody commitHeadline mergeMethod enabledAt", enabledBy="account"
    ),
    "review request": _kind(requestedReviewer="account"),
    "comment": _kind(
        f"{_WRITTEN} state submittedAt includesCreatedEdit isMinimized minimizedReason",
        author="account",
        commit="commit",
        reactionGroups="reaction",
    ),
    "reaction": _kind("content", users="count"),
    "count": _kind("totalCount"),
    "pull request commit": _kind(commit="commit"),
    "commit": _kind(
        "oid messageHeadline messageBody committedDate authoredDate",
        authors="commit author list",
        statusCheckRollup="checks",
    ),
    "commit author": _kind("name email", user="account"),
    "checks": _kind("state", contexts="check list"),
    "check": _kind(
        "name context state status conclusion description targetUrl detailsUrl isRequired "
        "createdAt startedAt completedAt",
        checkSuite="workflow",
    ),
    "workflow": _kind("name event", workflowRun="workflow", workflow="workflow"),
    "project item": _kind("id", project="title", column="title", fieldValueByName="option"),
    "title": _kind("id title name"),
    "option": _kind("optionId name"),
    "page": _kind("hasNextPage hasPreviousPage startCursor endCursor"),
    "type": _kind("name", fields="type", enumValues="type"),
    "viewer": _kind("login"),
    "result": _kind("clientMutationId", pullRequest="pull request"),
}
for _name in tuple(KINDS):
    KINDS[f"{_name} list"] = _kind(
        "totalCount", nodes=_name, edges=f"{_name} edge", pageInfo="page"
    )
    KINDS[f"{_name} edge"] = _kind("cursor", node=_name)
