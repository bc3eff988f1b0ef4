"""The records of one attempt to leave: its decision, later findings, and its outcome."""

import asyncio
import time
from collections.abc import Sequence

from msgspec import structs

from egress.audit.record import MASK
from egress.gateway.resolver import recorded_address
from egress.gateway.run_state import RunState
from egress.gateway.wire import Target
from egress.leaks.finding import Finding
from egress.policy.decision import Decision
from egress.policy.model import Rule


class Attempt:
    def __init__(self, run: RunState, event: str, host: str | None, **fields: object) -> None:
        self._run = run
        self._event = event
        self._host = host
        self._fields = fields
        self._began = time.monotonic()
        self._leaked = False
        self._decision = Decision()
        self.id = next(run.ids)
        self.recorded = False
        self.let_out = False
        self.over = False
        self.status: int | None = None
        self.document = False
        """The answer is an API's or a web page, so no package."""
        self.bytes_up = 0
        self.bytes_down = 0

    def decided(
        self,
        decision: Decision,
        findings: Sequence[Finding] = (),
        target: Target | None = None,
        credentials: Sequence[str] = (),
        count: int = 1,
    ) -> None:
        run, fields = self._run, self._fields
        self.recorded = True
        self._decision = decision
        if not decision.allowed:
            findings = _blocked(findings)
        if self._event == "request":
            fields["credentials"] = credentials
            run.totals.requests += 1
        fields.setdefault("address", recorded_address(target))
        run.record_decision(
            self._event, decision, count, id=self.id, host=self._host, findings=findings, **fields
        )
        self._count(findings)
        if decision.allowed:
            self.let_out = True
            for name in credentials:
                run.totals.add_use(name, self._host or "")
            if (task := asyncio.current_task()) in run.underway:
                run.underway[task] = decision
            if (decision.rule or "").startswith("registries."):
                run.file_hosts[self._host, fields["port"]] = decision

    def unused(self, decision: Decision, error: str, notice: str | None = None) -> None:
        """Both records of an allowed connection for which nothing was looked up or dialled."""
        fields = self._fields | {"address": None, "findings": (), "unused": True}
        self._run.record_decision(self._event, decision, 1, id=self.id, host=self._host, **fields)
        self._record_response(error=error, reason=None, **({"notice": notice} if notice else {}))

    def unscanned(self, decision: Decision, findings: Sequence[Finding]) -> None:
        """A refusal whose scan never ended. Only that scan could have told a key in the query."""
        self._fields |= {"query": self._fields["query"] and MASK, "unscanned": True}
        self.decided(decision, findings)

    def found(self, findings: Sequence[Finding], cut: bool = False) -> None:
        if findings:
            findings = _blocked(findings) if cut else findings
            self._run.record("finding", id=self.id, findings=findings)
            self._count(findings)

    def spend(self, size: int) -> None:
        """Count bytes that are about to leave. Raises Refused past a budget."""
        self._run.check_open()
        self._run.budgets.spend(self.rules, size)
        self.bytes_up += size

    @property
    def rules(self) -> tuple[Rule, ...]:
        return self._decision.matched

    def ended(
        self, error: str | None = None, cut: Decision | None = None, notice: str | None = None
    ) -> None:
        run = self._run
        run.totals.add_traffic(self._host or "", self.bytes_up, self.bytes_down)
        more: dict[str, object] = {"notice": notice} if notice else {}
        if self.document:
            more["document"] = True
        if cut:
            run.totals.refusals += 1
            more |= {"message": cut.message, "fix": cut.fix}
        self._record_response(error=error, reason=cut and cut.reason, **more)

    def _record_response(self, **fields: object) -> None:
        self.over = True
        self._run.record(
            "response",
            repeatable=False,
            id=self.id,
            status=self.status,
            **fields,
            bytes_up=self.bytes_up,
            bytes_down=self.bytes_down,
            ms=round((time.monotonic() - self._began) * 1000),
        )

    def _count(self, findings: Sequence[Finding]) -> None:
        if leaks := [finding for finding in findings if finding.outcome != "ignored"]:
            action = self._run.terms(self._decision).action
            self._run.count_leak(leaks, action, new=not self._leaked)
            self._leaked = True


def _blocked(findings: Sequence[Finding]) -> list[Finding]:
    """What a scan would have let through or redacted did not leave either. Waivers stand."""
    return [
        finding if finding.outcome == "ignored" else structs.replace(finding, outcome="blocked")
        for finding in findings
    ]
