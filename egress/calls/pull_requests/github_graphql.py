"""GitHub's GraphQL API, as `gh pr` uses it. The gateway asks GitHub what an id stands for."""

import re
from collections.abc import Iterable
from typing import Any

from graphql import (
    ArgumentNode,
    FieldNode,
    FragmentSpreadNode,
    InlineFragmentNode,
    ObjectFieldNode,
    ObjectValueNode,
    SelectionSetNode,
    ValueNode,
    VariableNode,
    value_from_ast_untyped,
)

from egress.calls.graphql.operations import Operation, fields_of, operations_in
from egress.calls.graphql.rules import KEYS
from egress.calls.pull_requests.api_call import ApiCall, json_object, quoted
from egress.calls.pull_requests.branch_writes import CREATE, WRITE_TO_A_BRANCH
from egress.calls.pull_requests.github_fields import KINDS, TO_CREATE, UPDATES
from egress.calls.pull_requests.lookups import at
from egress.calls.pull_requests.rest import NAME
from egress.calls.pull_requests.site import Site, check_existing, check_head, not_allowed, rule_for
from egress.git.repository import Listing
from egress.policy.body import Sent, unreadable
from egress.policy.inline_yaml import Value
from egress.policy.request import Request

MAX_ROOTS = 20
MAX_REPOSITORY_IDS = 1000

# Each root field of a query, and the kind of object that it gives.
_QUERIES = {
    "repository": "repository",
    "node": "pull request",
    "viewer": "viewer",
    "__type": "type",
}
_ID = re.compile(r"[\w+/=-]{1,200}", re.ASCII)
_WHOSE = (
    "query($id: ID!) { node(id: $id) { ... on Repository { nameWithOwner } "
    "... on PullRequest { headRefName isCrossRepository repository { nameWithOwner } } } }"
)


class GraphqlCall(ApiCall):
    reads_body = True

    def __init__(self, site: Site, request: Request) -> None:
        super().__init__(site, request)
        self._repositories: list[str] = []
        """Their keys in the answer."""

    def check_head(self) -> None:
        if self.request.method != "POST" or self.request.query:
            raise not_allowed("GraphQL in any form but a POST of JSON, with no query in its URL")

    def decide(self, sent: Sent) -> Listing:
        if not json_object(sent).keys() <= {"query", "variables", "operationName"}:
            raise not_allowed("any key beside `query`, `variables` and `operationName`")
        operation, *others = operations_in(sent)
        if others or len(operation.roots) > (MAX_ROOTS if operation.kind == "query" else 1):
            raise not_allowed("so many operations in one request. Send each on its own")
        if not operation.roots:
            raise unreadable("its GraphQL selects no field")
        if operation.kind == "query":
            return self._query(operation)
        name = operation.roots[0].name.value
        if operation.kind != "mutation" or name not in (*UPDATES, CREATE):
            raise self._other(operation.kind, name)
        return self._mutation(operation, name)

    def note(self, answer: Any) -> None:
        """`gh` reads a repository's id and name just before it opens a pull request there."""
        known = self.site.repository_names
        for found in (at(answer, "data", key) for key in self._repositories):
            told = node_id, owner, name = (
                at(found, "id"),
                at(found, "owner", "login"),
                at(found, "name"),
            )
            if all(isinstance(each, str) for each in told):
                if len(known) >= MAX_REPOSITORY_IDS:
                    known.clear()
                known[node_id] = f"{owner}/{name}"

    def _query(self, operation: Operation) -> Listing:
        roots = [root for root in operation.roots if root.name.value != "__typename"]
        for root in roots:
            if root.name.value not in _QUERIES:
                raise self._other("query", root.name.value)
        _check_selections(operation, [(root, _QUERIES[root.name.value]) for root in roots])
        listings = []
        for root in roots:
            if root.name.value == "repository":
                listings.append(self._named(_arguments(root.arguments, operation)))
            elif root.name.value == "node":
                listings.append(self._pull(_arguments(root.arguments, operation).get("id"))[0])
        if not listings and any(root.name.value == "viewer" for root in roots):
            raise self._other("query", "viewer")
        if len({each.credential for each in listings}) > 1:
            raise not_allowed("one query on repositories that have different credentials")
        named = (root for root in roots if root.name.value == "repository")
        self._repositories = [_key(root) for root in named if _is_told_plainly(root, operation)]
        self.notes_answer = bool(self._repositories)
        return listings[0] if listings else self.site.first()

    def _mutation(self, operation: Operation, name: str) -> Listing:
        self.operation = "update" if name in UPDATES else "create"
        root = operation.roots[0]
        _check_selections(operation, [(root, "result")])
        arguments = _arguments(root.arguments, operation)
        if not isinstance(given := arguments.pop("input", None), dict) or arguments:
            raise not_allowed(f"{name} with anything but an object as its `input`")
        UPDATES.get(name, TO_CREATE).check(given)
        if name in UPDATES:
            listing, pull = self._pull(given.get("pullRequestId"))
            same = pull.get("isCrossRepository") is False
            check_existing(listing, pull.get("headRefName"), same_repository=same)
            return listing
        if given.get("headRepositoryId") not in (None, given.get("repositoryId")):
            raise not_allowed("a pull request that comes from another repository")
        listing = self._repository(given.get("repositoryId"))
        check_head(listing, given.get("headRefName"), "headRefName")
        return listing

    def _other(self, kind: str, name: str) -> Exception:
        self.operation = name
        listed: dict[str, Value] = {"queries": [], KEYS[kind]: [name]}
        return not_allowed(
            f"the {kind} {name}. It allows reading, opening and updating pull requests, "
            "and no merging, reviewing, commenting or labelling",
            None if name in WRITE_TO_A_BRANCH else rule_for(self.request, graphql=listed),
        )

    def _named(self, arguments: dict[str, Any]) -> Listing:
        names = [arguments.get("owner"), arguments.get("name")]
        if not all(isinstance(each, str) and re.fullmatch(NAME, each) for each in names):
            raise not_allowed("`repository` without a plain `owner` and `name`")
        return self.site.opened("/{}/{}".format(*names))

    def _repository(self, node_id: object) -> Listing:
        known = isinstance(node_id, str) and self.site.repository_names.get(node_id)
        return self._listed(known or at(self._node(node_id), "nameWithOwner"))

    def _pull(self, node_id: object) -> tuple[Listing, dict[str, Any]]:
        pull = self._node(node_id)
        return self._listed(at(pull, "repository", "nameWithOwner")), pull

    def _node(self, node_id: object) -> Any:
        if not (isinstance(node_id, str) and _ID.fullmatch(node_id)):
            raise not_allowed("a request without the id of its repository or pull request")
        asked = {"query": _WHOSE, "variables": {"id": node_id}}
        answers = (self.lookups.answer(e, self.request.path, asked) for e in self.site.logins())
        return next(filter(None, (at(answer, "data", "node") for answer in answers)), None)

    def _listed(self, name: object) -> Listing:
        """The refusal must not tell the name of a repository that only the credential can see."""
        if not (isinstance(name, str) and self.site.listing(f"/{name}")):
            raise not_allowed("this id, which the forge did not place in a listed repository")
        return self.site.opened(f"/{name}")


def _key(field: FieldNode) -> str:
    return (field.alias or field.name).value


def _is_told_plainly(root: FieldNode, operation: Operation) -> bool:
    """With an alias, another value could stand in the answer for a repository's id or name."""
    if sum(_key(each) == _key(root) for each in operation.roots) > 1:
        return False
    own = _below([root], operation)
    if not {"id", "name", "owner"} <= set(map(_key, own)):
        return False
    owners = _below([each for each in own if each.name.value == "owner"], operation)
    return not any(each.alias for each in own + owners)


def _below(fields: list[FieldNode], operation: Operation) -> list[FieldNode]:
    inner = [
        each for field in fields if field.selection_set for each in field.selection_set.selections
    ]
    return list(fields_of(SelectionSetNode(selections=tuple(inner)), operation.fragments))


def _check_selections(operation: Operation, roots: list[tuple[FieldNode, str]]) -> None:
    """A fragment is walked once for each kind of object that it is spread in."""
    to_do = [(root.selection_set, kind) for root, kind in roots]
    spread: set[tuple[str, str]] = set()
    while to_do:
        selections, kind = to_do.pop()
        for each in selections.selections if selections else ():
            if isinstance(each, InlineFragmentNode):
                to_do.append((each.selection_set, kind))
            elif isinstance(each, FragmentSpreadNode):
                if (name := each.name.value) not in operation.fragments:
                    raise unreadable("its GraphQL uses a fragment that it does not define")
                if (name, kind) not in spread:
                    spread.add((name, kind))
                    to_do.append((operation.fragments[name].selection_set, kind))
            elif isinstance(each, FieldNode):
                if inner := KINDS[kind].leads.get(name := each.name.value):
                    to_do.append((each.selection_set, inner))
                elif each.selection_set or name not in KINDS[kind].plain:
                    raise not_allowed(f"reading {quoted(name)} of this {kind}")


def _arguments(
    nodes: Iterable[ArgumentNode | ObjectFieldNode] | None, operation: Operation, depth: int = 0
) -> dict[str, Any]:
    """graphql-core's own reader takes the last of a repeated name, and knows no defaults."""
    given: dict[str, Any] = {}
    for node in nodes or ():
        if node.name.value in given:
            raise unreadable("its GraphQL repeats an argument")
        if depth > 1 or len(given) >= MAX_ROOTS:
            raise not_allowed("arguments like these")
        given[node.name.value] = _value(node.value, operation, depth)
    return given


def _value(node: ValueNode, operation: Operation, depth: int) -> Any:
    if isinstance(node, VariableNode):
        name, declared = node.name.value, operation.node.variable_definitions or ()
        defaults = [each.default_value for each in declared if each.variable.name.value == name]
        if len(defaults) != 1:
            raise unreadable("its GraphQL does not declare each variable once")
        given = operation.variables.get(name)
        if not defaults[0] or given is not None:
            return given
        if name in operation.variables:  # Servers differ in whether null takes the default.
            raise unreadable("a variable of its GraphQL is null and has a default")
        node = defaults[0]
    if isinstance(node, ObjectValueNode):
        return _arguments(node.fields, operation, depth + 1)
    return value_from_ast_untyped(node)
