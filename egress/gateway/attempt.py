"""The records of one attempt to leave: its decision, later findings, and its outcome."""

import asyncio
import time
from collections.abc import Sequence

from msgspec import structs

from egress.audit.record import MASK
from egress.gateway.resolver import recorded_address
from egress.gateway.run_state import RunState
from egress.gateway.wire import Target
from egress.policy.decision import Decision
from egress.policy.model import Rule
from egress.records import DecisionRecord, Finding, FindingRecord, RequestRecord, ResponseRecord


class Attempt:
    def __init__(self, run: RunState, asked: DecisionRecord) -> None:
        """`asked` is the attempt's record, as far as it is known before any decision."""
        self._run = run
        self._asked = asked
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
    ) -> None:
        run, asked = self._run, self._asked
        self.recorded = True
        self._decision = decision
        if not decision.allowed:
            findings = _blocked(findings)
            run.totals.refusals += asked.count
        if isinstance(asked, RequestRecord):
            asked = structs.replace(asked, credentials=tuple(credentials))
            run.totals.requests += 1
        self._record_decision(asked, decision, findings, asked.address or recorded_address(target))
        self._count(findings)
        if decision.allowed:
            self.let_out = True
            for name in credentials:
                run.totals.add_use(name, asked.host or "")
            if (task := asyncio.current_task()) in run.underway:
                run.underway[task] = decision
            if (decision.rule or "").startswith("registries."):
                run.file_hosts[asked.host, asked.port] = decision

    def unused(self, decision: Decision, error: str, notice: str | None = None) -> None:
        """Both records of an allowed connection for which nothing was looked up or dialled."""
        self._record_decision(structs.replace(self._asked, unused=True), decision, (), None)
        self._record_response(error, None, notice)

    def unscanned(self, decision: Decision, findings: Sequence[Finding]) -> None:
        """A refusal whose scan never ended. Only that scan could have told a key in the query."""
        asked = self._asked
        assert isinstance(asked, RequestRecord)
        self._asked = structs.replace(asked, query=asked.query and MASK, unscanned=True)
        self.decided(decision, findings)

    def found(self, findings: Sequence[Finding], cut: bool = False) -> None:
        if findings:
            findings = _blocked(findings) if cut else findings
            self._run.record(FindingRecord(id=self.id, findings=tuple(findings)))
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
        totals = self._run.totals
        totals.add_traffic(self._asked.host or "", self.bytes_up, self.bytes_down)
        if cut:
            totals.refusals += 1
        self._record_response(error, cut, notice)

    def _record_decision(
        self,
        asked: DecisionRecord,
        decision: Decision,
        findings: Sequence[Finding],
        address: str | None,
    ) -> None:
        record = structs.replace(
            asked,
            id=self.id,
            decision="allow" if decision.allowed else "deny",
            reason=decision.reason,
            rule=decision.rule,
            source=decision.source,
            address=address,
            findings=tuple(findings),
        )
        if not decision.allowed:
            record = structs.replace(record, message=decision.message, fix=decision.fix)
        self._run.record(record)

    def _record_response(self, error: str | None, cut: Decision | None, notice: str | None) -> None:
        self.over = True
        record = ResponseRecord(
            id=self.id,
            status=self.status,
            error=error,
            reason=cut.reason if cut else None,
            message=cut.message if cut else None,
            fix=cut.fix if cut else None,
            notice=notice or None,
            document=self.document,
            bytes_up=self.bytes_up,
            bytes_down=self.bytes_down,
            ms=round((time.monotonic() - self._began) * 1000),
        )
        self._run.record(record)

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
