"""What another entry of `git` would have made of a past push, by the refs that are on record."""

from collections.abc import Sequence

from egress.audit.record import Record
from egress.authoring.learn.observed import Pushed
from egress.authoring.replay.ruling import Ruling, unknown
from egress.git.repository import TAGS, Listing
from egress.policy.decision import Reason


class Pushes:
    """Pushes are to be given in order, since a ref that the run created may be rewritten."""

    def __init__(self) -> None:
        self._created: set[tuple[str, str]] = set()

    def note(self, records: Sequence[Record]) -> None:
        for each in (Pushed.of(record) for record in records if record.accepted):
            if each.change == "created":
                self._created.add((each.repo, each.ref))
            elif each.change == "deleted":
                self._created.discard((each.repo, each.ref))

    def ruling(
        self, records: Sequence[Record], old: Listing | None, new: Listing, was: Ruling
    ) -> Ruling:
        refused, pushed = Ruling("deny", Reason.REF_NOT_ALLOWED), list(map(Pushed.of, records))
        if not all(_is_named(new, each) for each in pushed):
            return refused
        unforced = [each.ref for each in pushed if self._must_move_forward(new, each)]
        if not unforced:
            return Ruling("allow")
        if any(ref.startswith(TAGS) for ref in unforced):
            return refused
        if old and all(_is_named(old, each) for each in pushed):
            checked = [each.ref for each in pushed if self._must_move_forward(old, each)]
            if was.decision == "allow" and set(unforced) <= set(checked):
                return was
            if was == refused and set(checked) <= set(unforced):
                return was
        return unknown("whether the push was a fast-forward")

    def _must_move_forward(self, listing: Listing, pushed: Pushed) -> bool:
        own = (pushed.repo, pushed.ref) in self._created
        return pushed.change == "moved" and not own and not listing.may("force", pushed.ref)


def _is_named(listing: Listing, pushed: Pushed) -> bool:
    return listing.may("delete" if pushed.change == "deleted" else "push", pushed.ref)
