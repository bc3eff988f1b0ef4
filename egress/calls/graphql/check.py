"""Decides a GraphQL request by the root fields of all its operations."""

import json
from collections.abc import Callable, Sequence

from msgspec import structs

from egress.calls.graphql.operations import operations_in
from egress.calls.graphql.rules import refusal_of
from egress.calls.graphql.transport import StoredQuery
from egress.policy.body import BodyCheck, Sent, Verdict
from egress.policy.decision import Decision
from egress.policy.model import Rule
from egress.policy.parts import Reply
from egress.policy.request import Request
from egress.records import Call

# Apollo's clients and urql send the query's text when they read this.
_ASK_FOR_THE_TEXT = {
    "message": "PersistedQueryNotSupported",
    "extensions": {"code": "PERSISTED_QUERY_NOT_SUPPORTED"},
}


class GraphqlCheck(BodyCheck):
    def __init__(
        self,
        rules: Sequence[Rule],
        advised: Callable[[Request, Call, Decision], Decision] | None = None,
    ) -> None:
        self._rules = rules
        self._advised = advised
        self._is_graphql = self._stored = False
        self._message_id: object = None

    def decide(self, sent: Sent) -> Verdict:
        if sent.is_message and isinstance(sent.json, dict):
            self._message_id = sent.json.get("id")
        try:
            operations = operations_in(sent)
        except StoredQuery:
            self._is_graphql = self._stored = True
            raise
        self._is_graphql = bool(operations)
        fields = dict.fromkeys((op.kind, root.name.value) for op in operations for root in op.roots)
        calls = [Call("graphql", operation=name, kind=kind) for kind, name in fields]
        verdict = Verdict(calls=tuple(calls))
        for call in calls:
            if refusal := refusal_of(call, self._rules):
                if self._advised:
                    refusal = self._advised(sent.request, call, refusal)
                return structs.replace(verdict, calls=(call, *calls), refusal=refusal)
        return verdict

    def refusal(self, decision: Decision) -> Reply | None:
        if not self._is_graphql:
            return None
        errors = [_error(decision), *[_ASK_FOR_THE_TEXT] * self._stored]
        body = json.dumps({"message": decision.told(), "errors": errors}).encode() + b"\n"
        headers = (
            (b"Egress-Reason", str(decision.reason).encode()),
            (b"Content-Type", b"application/json"),
            (b"Cache-Control", b"no-store"),
        )
        return Reply(403, "Forbidden", headers, body)

    def last_message(self, decision: Decision) -> bytes | None:
        if not isinstance(self._message_id, str | int):
            return None
        message = {"type": "error", "id": self._message_id, "payload": [_error(decision)]}
        return json.dumps(message).encode()


def _error(decision: Decision) -> dict[str, object]:
    return {"message": decision.told(), "extensions": {"code": decision.reason}}
