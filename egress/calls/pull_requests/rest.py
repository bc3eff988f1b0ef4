"""What the forges' REST APIs share: a repository, its pull requests, and each by its number."""

import re
from abc import abstractmethod
from typing import Any, ClassVar

from egress.calls.pull_requests.api_call import ApiCall, Fields, json_object, quoted
from egress.calls.pull_requests.lookups import at, unanswered
from egress.calls.pull_requests.site import Site, check_existing, check_head, not_allowed, rule_for
from egress.git.repository import Listing
from egress.policy.body import Sent
from egress.policy.request import Request

NAME = r"[A-Za-z0-9_.-]{1,255}"
NUMBER = r"/[1-9][0-9]{0,17}"
FOLDERS = rf"(?:/{NAME}){{0,5}}?"
"""What a forge that is not at its host's root has before its paths."""
# What an `allow` rule can open without a way to write to a branch.
_BESIDE = re.compile(rf"/\w+{NUMBER}/(?:reviews|comments|requested_reviewers|approve)", re.ASCII)


class RestCall(ApiCall):
    collection: ClassVar[str] = "/pulls"
    update_method: ClassVar[str] = "PATCH"
    readable: ClassVar[str]
    """A pattern for what may be read below one pull request."""
    parameters: ClassVar[tuple[str, ...]]
    """Those that a read may have in its query."""
    head: ClassVar[str] = "head"
    to_create: ClassVar[Fields]
    to_update: ClassVar[Fields]
    tokens: ClassVar[tuple[str, ...]] = ()
    """Keys of the repository's own description that hold one."""

    def __init__(self, site: Site, request: Request, repository: str | None, tail: str) -> None:
        """`tail` is what follows the repository in the URL's path."""
        super().__init__(site, request)
        self.repository = repository
        self.tail = tail
        self.root = request.path.removesuffix(tail)
        self.hidden = () if tail else self.tokens
        if (request.method, tail) == ("POST", self.collection):
            self.operation = "create"
        elif request.method == self.update_method and re.fullmatch(self.collection + NUMBER, tail):
            self.operation = "update"
        self.reads_body = self.operation != "read"

    def check_head(self) -> None:
        request = self.request
        reads = rf"(?:{self.collection}(?:{NUMBER}(?:{self.readable})?)?)?"
        is_read = request.method == "GET" and re.fullmatch(reads, self.tail)
        if not (self.reads_body or is_read):
            raise not_allowed(
                f"{request.method} {request.path}. It allows reading, opening and updating "
                "pull requests, and no merging, reviewing or commenting",
                rule_for(request) if _BESIDE.fullmatch(self.tail) else None,
            )
        if is_read and request.has_body:
            raise not_allowed("a GET with a body")
        if self.reads_body and request.query:
            raise not_allowed("a query on a request that writes. Send the fields as JSON")
        for pair in filter(None, re.split("[&;]", request.query)):
            if (name := pair.partition("=")[0]) not in self.parameters:
                raise not_allowed(f"the parameter {quoted(name)}")

    def decide(self, sent: Sent) -> Listing:
        listing = self.listing()
        if self.operation == "create":
            given = self.given(sent)
            self.to_create.check(given)
            check_head(listing, given.get(self.head), self.head)
            self.check_values(listing, given, given[self.head])
        elif self.operation == "update":
            given = self.given(sent)
            self.to_update.check(given)
            head, source, target = self.ends_of(self.lookups.answer(listing, self.request.path))
            if not (head and target):
                raise unanswered("where this pull request comes from")
            check_existing(listing, head, same_repository=source == target)
            self.check_values(listing, given, head)
        return listing

    def listing(self) -> Listing:
        assert self.repository
        return self.site.opened(self.repository)

    def given(self, sent: Sent) -> dict[str, Any]:
        return json_object(sent)

    def ends_of(self, pull: Any) -> tuple[Any, Any, Any]:
        """From the forge's answer: the head branch, its repository, and the base's."""
        branch, source = at(pull, "head", "ref"), at(pull, "head", "repo")
        name, target = at(source, "full_name"), at(pull, "base", "repo", "id")
        if isinstance(name, str) and not (target and at(source, "id")):
            return branch, name.lower(), "/".join(self.listing().path.lower().split("/")[-2:])
        return branch, at(source, "id"), target

    def check_values(self, listing: Listing, given: dict[str, Any], head: str) -> None:
        """For a forge on which an allowed field can do more than it says."""

    @classmethod
    @abstractmethod
    def of(cls, site: Site, request: Request) -> ApiCall | None:
        """None unless the path is that of a repository, or of its pull requests."""


class VersionCall(ApiCall):
    """Clients ask a server of the user's own for its version before anything else."""

    def check_head(self) -> None:
        if self.request.method != "GET" or self.request.query or self.request.has_body:
            raise not_allowed(f"anything but a plain GET of {self.request.path}")

    def decide(self, sent: Sent) -> Listing:
        return self.site.first()
