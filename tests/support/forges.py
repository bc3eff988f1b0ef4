"""Mocks of the parts of GitHub's and GitLab's APIs that `gh` and `glab` use for pull requests.

They do whatever they are asked, as a forge does for a token that may do everything.
"""

import json
import re
from urllib.parse import unquote

from graphql import FieldNode, OperationDefinitionNode, parse, value_from_ast_untyped

from tests.support.routes import json_reply

_NONE = {"nodes": [], "totalCount": 0, "pageInfo": {"hasNextPage": False}}
_ANN = {"__typename": "User", "id": "U_ann", "login": "ann", "name": "Ann"}


class Github:
    """acme/shop and acme/vault. In each, 1 is Ann's pull request, and 2 is from a fork."""

    def __init__(self, origin):
        self.pulls = {}
        self.changes = []
        """The name of each mutation, and the method and path of each other write."""
        self.repositories = {name: self._repository(name) for name in ("shop", "vault")}
        for name in self.repositories:
            self.open(name, headRefName="ann/work")
            fork = {"id": "R_fork", "name": name, "nameWithOwner": f"bob/{name}"}
            self.open(name, headRefName="agent/fork", headRepository=fork, isCrossRepository=True)
        origin.routes |= dict.fromkeys(["/graphql", "/api/graphql"], self._graphql)
        origin.routes |= dict.fromkeys(["/repos/*", "/api/v3/repos/*"], self._rest)
        origin.routes["/api/v3/meta"] = lambda _: json_reply({"installed_version": "3.17.0"})

    def _repository(self, name):
        def pulls(headRefName=None, **_):
            here = [each for each in self.pulls.values() if each["repository"]["name"] == name]
            return {"nodes": [each for each in here if headRefName in (None, each["headRefName"])]}

        return {
            "id": f"R_{name}",
            "name": name,
            "nameWithOwner": f"acme/{name}",
            "owner": {"id": "O_acme", "login": "acme"},
            "defaultBranchRef": {"name": "main"},
            "viewerPermission": "WRITE",
            "labels": {"nodes": [{"id": "LA_bug", "name": "bug"}]},
            "assignableUsers": {"nodes": [_ANN]},
            "suggestedActors": {"nodes": [_ANN]},
            "pullRequests": pulls,
            "pullRequest": lambda number: self.pulls.get(f"PR_{name}_{number}"),
        }

    def open(self, name, **given):
        repository = self.repositories[name]
        number = len(repository["pullRequests"]()["nodes"]) + 1
        pull = self.pulls[f"PR_{name}_{number}"] = {
            "id": f"PR_{name}_{number}",
            "number": number,
            "url": f"https://github.com/acme/{name}/pull/{number}",
            "state": "OPEN",
            "title": "",
            "author": _ANN,
            "baseRefName": "main",
            "repository": repository,
            "headRepository": repository,
            "headRepositoryOwner": repository["owner"],
            "isCrossRepository": False,
            "isDraft": given.get("draft", False),
            "mergeStateStatus": "CLEAN",
            **dict.fromkeys(["commits", "comments", "reviews", "projectItems"], _NONE),
            **given,
        }
        return pull

    def _mutate(self, name, given):
        self.changes.append(name)
        if name == "createPullRequest":
            return {"pullRequest": self.open(given["repositoryId"].removeprefix("R_"), **given)}
        pull = self.pulls.get(given.get("pullRequestId"), {})
        drafts = {"markPullRequestReadyForReview": False, "convertPullRequestToDraft": True}
        pull |= {"isDraft": drafts[name]} if name in drafts else given
        return {"pullRequest": pull}

    def _graphql(self, request):
        asked = json.loads(request.body)
        definitions = parse(asked["query"]).definitions
        fragments = {each.name.value: each for each in definitions if each.name}
        operation = next(each for each in definitions if isinstance(each, OperationDefinitionNode))
        variables = asked.get("variables") or {}

        def select(found, node):
            if isinstance(found, list):
                return [select(each, node) for each in found]
            if found is None or not node.selection_set:
                return found
            answer = {}
            for each in node.selection_set.selections:
                if not isinstance(each, FieldNode):
                    inner = fragments[each.name.value] if hasattr(each, "name") else each
                    kind = inner.type_condition.name.value
                    answer |= select(found, inner) if found.get("__typename", kind) == kind else {}
                    continue
                name = each.name.value
                given = {
                    argument.name.value: value_from_ast_untyped(argument.value, variables)
                    for argument in each.arguments or ()
                }
                value = found.get(name)
                if found is root and operation.operation.value == "mutation":
                    value = self._mutate(name, given["input"])
                value = value(**given) if callable(value) else value
                answer[(each.alias or each.name).value] = select(value, each)
            return answer

        root = {
            "viewer": _ANN,
            "repository": lambda owner, name: self.repositories.get(name),
            "node": lambda id: self.pulls.get(id) or self.repositories.get(id.removeprefix("R_")),
            "__type": lambda name: {"fields": [{"name": "isInMergeQueue"}, {"name": "event"}]},
        }
        return json_reply({"data": select(root, operation)})

    def _rest(self, request):
        name, number = re.search(r"/repos/acme/(\w+)(?:/pulls/(\d+))?", request.path).groups()
        if request.method != "GET":
            self.changes.append(f"{request.method} {request.path}")
            return json_reply({})
        if not (pull := self.pulls.get(f"PR_{name}_{number}")):
            return json_reply({"message": "Not Found"}, 404) if number else json_reply([])
        head, base = ({"id": pull[key]["id"]} for key in ("headRepository", "repository"))
        return json_reply(
            {"head": {"ref": pull["headRefName"], "repo": head}, "base": {"repo": base}}
        )


class Gitlab:
    """acme/shop is project 7, and acme/vault is 8. Their merge requests are as GitHub's."""

    def __init__(self, origin):
        self.changes = []
        self.requests = {(7, 1): {"source_branch": "ann/work"}}
        self.requests[7, 2] = {"source_branch": "agent/fork", "source_project_id": 99}
        origin.routes["/api/v4/projects/*"] = self._project
        origin.routes["/api/v4/user"] = lambda _: json_reply({"id": 1, "username": "ann"})

    def _project(self, request):
        named, *rest = map(unquote, request.path.split("/")[4:])
        project = {"acme/shop": 7, "acme/vault": 8}.get(named) or int(named)
        path = {7: "acme/shop", 8: "acme/vault"}[project]
        url = f"https://{request.header('host')}/{path}"

        def shown(number):
            ids = dict.fromkeys(["project_id", "source_project_id", "target_project_id"], project)
            usual = {"id": number, "iid": number, "web_url": f"{url}/-/merge_requests/{number}"}
            usual |= {"state": "opened", "title": "", "author": {"username": "ann"}}
            usual |= {"created_at": "2026-01-01T00:00:00Z"}
            return usual | ids | self.requests[project, number] | {"labels": []}

        if request.method != "GET":
            self.changes.append(f"{request.method} {request.path}")
            number = int(rest[1]) if rest[1:] else len(self.requests) + 1
            self.requests.setdefault((project, number), {}).update(json.loads(request.body))
            return json_reply(shown(number))
        match rest:
            case []:
                names = {"id": project, "path_with_namespace": path, "default_branch": "main"}
                enabled = {"merge_requests_enabled": True, "merge_requests_access_level": "enabled"}
                return json_reply(
                    names | enabled | {"http_url_to_repo": f"{url}.git", "web_url": url}
                )
            case ["merge_requests"]:
                here = [shown(number) for each, number in self.requests if each == project]
                branch = request.query.get("source_branch")
                return json_reply(
                    [each for each in here if branch in (None, each["source_branch"])]
                )
            case ["merge_requests", number] if (project, int(number)) in self.requests:
                return json_reply(shown(int(number)))
        return json_reply({"message": "404 Not found"}, 404)
