"""A refusal in the form that `go` shows to its user."""

from egress.policy.decision import Decision
from egress.policy.parts import Reply
from egress.policy.route import Route


def plain_refusal(decision: Decision, status: int = 403) -> Reply:
    """`go` shows a body only if it is plain text."""
    headers = (
        (b"Egress-Reason", str(decision.reason).encode()),
        (b"Content-Type", b"text/plain; charset=utf-8"),
        (b"Cache-Control", b"no-store"),
    )
    phrase = "Not Found" if status == 404 else "Forbidden"
    return Reply(status, phrase, headers, decision.told().encode("unicode_escape") + b"\n")


class Refusal(Route):
    status = 403

    def refusal(self, decision: Decision) -> Reply:
        return plain_refusal(decision, self.status)
