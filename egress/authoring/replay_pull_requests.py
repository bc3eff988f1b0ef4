"""For `replay`: a request to a forge's API under other `git` entries. The log has no branch."""

from egress.calls.pull_requests.route import API, CallRoute
from egress.policy.model import Policy
from egress.policy.route import Route
from egress.review.entries import Decided

BRANCH = "the pull request's branch and fields, which are not on record"


def was_the_entrys(entry: Decided) -> bool:
    """Whether an entry's `pull_requests` decided it, for or against."""
    return any(call.api == API for call in entry.calls)


class PullRequestRights:
    def __init__(self, old: Policy, new: Policy) -> None:
        before, now = _rights(old), _rights(new)
        self._same, self._no_fewer = before == now, before <= now

    def allow(self, entry: Decided, old: Route, new: CallRoute) -> bool | None:
        """Whether the new entries allow it. None if the log cannot tell."""
        if new.call.repository and not new.call.reads_body:
            return True
        passed = was_the_entrys(entry) and not _refused_by_the_entry(entry)
        if passed and self._no_fewer:
            return True
        return False if self._same and isinstance(old, CallRoute) else None


def _refused_by_the_entry(entry: Decided) -> bool:
    return entry.reason in ("operation-not-allowed", "ref-not-allowed", "uninspectable")


def _rights(policy: Policy) -> set[tuple[str, str, str]]:
    return {
        (entry.url, right, ref)
        for entry in policy.git
        for right, refs in (
            ("push", entry.push),
            ("delete", entry.delete),
            ("pull_requests", ("",) * entry.pull_requests),
        )
        for ref in refs
    }
