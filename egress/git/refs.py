"""Which refs a push to a listed repository may change, and which it may rewrite."""

from collections.abc import Iterable, Iterator, Sequence

from egress.git.ancestry import IsAncestor
from egress.git.history import History
from egress.git.push import Command, RefRules
from egress.git.repository import TAGS, Listing, Right, short_ref
from egress.policy.decision import Decision, Refused
from egress.policy.request import Request
from egress.policy.route import OwnRequest

MAX_CREATED = 100_000


class CreatedRefs:
    """The refs that the run's own pushes created. Rewriting one erases nobody else's work."""

    def __init__(self) -> None:
        self._refs: set[tuple[str, bytes]] = set()

    def note(self, repo: str, accepted: Command) -> None:
        if accepted.deletes:
            self._refs.discard((repo, accepted.name))
        elif accepted.creates and len(self._refs) < MAX_CREATED:
            self._refs.add((repo, accepted.name))

    def has(self, repo: str, command: Command) -> bool:
        return (repo, command.name) in self._refs


class ListedRefs(RefRules):
    """The server changes a ref only if it is at the command's `old`, so `old` can be believed."""

    def __init__(self, request: Request, listing: Listing, created: CreatedRefs) -> None:
        self.ignore = listing.ignore
        self._request = request
        self._listing = listing
        self._created = created

    def judge(self, commands: Iterable[Command]) -> Decision | None:
        for command in commands:
            right: Right = "delete" if command.deletes else "push"
            if not self._listing.may(right, command.ref):
                return self._listing.lacks(right, command.ref)
            if command.ref.startswith(TAGS) and self._must_move_forward(command):
                # As git has it: a tag does not move without force, in any direction.
                return self._not_forced(command, "and this push would move the tag")
        return None

    def own_requests(self, commands: Iterable[Command], history: History) -> Iterator[OwnRequest]:
        for command in filter(self._must_move_forward, commands):
            if (beyond := history.beyond(command.new, command.old)) is None:
                continue
            # The pack leaves out what the server has, such as the commits of a merged branch.
            check = IsAncestor(self._request, command.old, beyond)
            if beyond:
                yield check
            if check.answer:
                continue
            if beyond and check.answer is None:
                why = "and the server did not say whether this push is a fast-forward"
            else:
                why = "and this push is not a fast-forward: it would erase commits"
            raise Refused(self._not_forced(command, why))

    def explain(self, refusal: Decision, fingerprints: Sequence[str]) -> Decision:
        return self._listing.with_waiver(refusal, fingerprints)

    def accepted(self, command: Command) -> None:
        self._created.note(self._listing.url, command)

    def _must_move_forward(self, command: Command) -> bool:
        return not (
            command.creates
            or command.deletes
            or command.old == command.new
            or self._created.has(self._listing.url, command)
            or self._listing.may("force", command.ref)
        )

    def _not_forced(self, command: Command, why: str) -> Decision:
        message = f"{command.ref} in {self._listing.url} was not created by this run, {why}"
        refs = [short_ref(command.ref)]
        return self._listing.refusal(message, push=refs, force=refs)
