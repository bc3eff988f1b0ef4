"""The state of a run: what every request shares, and the switch that stops them all."""

import asyncio
import itertools
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from egress.audit.log_file import LogFile, LogUnwritable
from egress.audit.writer import AuditLog
from egress.credentials.vault import Vault
from egress.gateway.body_memory import BodyMemory
from egress.gateway.capture import Captures
from egress.gateway.ledger import Ledger
from egress.gateway.messages import Halted, Launch, Notice
from egress.gateway.piped_log import PipedLog
from egress.gateway.renewals import Renewals
from egress.gateway.resolver import UpstreamResolver
from egress.gateway.secret_hosts import SecretHosts
from egress.gateway.token_saver import TokenSaver
from egress.gateway.wire import Confirmation
from egress.judge import Judge
from egress.leaks.inspector import Budgets, Inspector, Terms, terms_for
from egress.policy.decision import Decision, Reason, Refused, refuse
from egress.policy.model import Action, Rule
from egress.records import DecisionRecord, DnsRecord, Finding, Record, Totals

MAX_BLOCKED_LEAKS = 200
"""Each refusal tells a workload something of what the scanner sees, so it gets only so many."""


class RunState:
    """The parts that decide, scan and record, made once for a run. Opening it starts the log."""

    def __init__(
        self, launch: Launch, notify: Callable[[Notice], None], output: LogFile | PipedLog
    ) -> None:
        policy = launch.policy
        self.launch = launch
        self.notify = notify
        self.confirmation: Callable[[], Confirmation | None] = output.confirmation
        """Of all the records so far. None if there is nothing to wait for."""
        self.judge = Judge(policy)
        self.vault = Vault(policy.credentials, launch.secrets, launch.dummies, launch.minted)
        self.token_saver = TokenSaver(notify, wanted=launch.minted is not None)
        self.unused_logins = None
        if any(entry.pull_requests for entry in policy.git):
            from egress.calls.pull_requests.logins import UnusedLogins  # Few runs need it.

            self.unused_logins = UnusedLogins(policy, self.vault)
        self.inspector = Inspector(self.vault, launch.protected, policy.leaks)
        self.captures = Captures(policy.audit.capture, self.inspector, notify)
        self.renewals = Renewals(policy.credentials, notify)
        self.budgets = Budgets()
        self.ledger = Ledger()
        self.resolver = UpstreamResolver(launch, self.vault, self._before_lookup)
        self.body_memory = BodyMemory()
        self.totals = Totals()
        self.ids = itertools.count(1)
        self.halted: Halted | None = None
        self.underway: dict[asyncio.Task[object], Decision | None] = {}
        """The tasks that serve a client, each with the decision that let it out."""
        self.file_hosts: dict[tuple[str | None, int | None], Decision] = {}
        """Each host and port to which a registry's entry has let a request out."""
        self.once: set[Rule] = set()
        """The `allow` rules that were granted for one request, and have not been used."""
        self.secret_hosts = SecretHosts()
        self.log = AuditLog(
            output,
            run=launch.run,
            task=policy.task,
            key=launch.signing_key,
            mask=self.inspector.mask,
        )
        self._blocked_leaks = 0
        self.log.write(launch.start)

    def terms(self, decision: Decision, vouched: bool = False) -> Terms:
        return terms_for(self.launch.policy, decision, vouched)

    def record(self, record: Record) -> None:
        """No record, no request: a log that cannot be written ends the run."""
        try:
            match record:
                case DnsRecord() | DecisionRecord(decision="deny"):
                    self.log.write_repeatable(record)
                case _:
                    self.log.write(record)
        except Exception as error:
            why = str(error)
            if not isinstance(error, LogUnwritable):
                why = f"{as_refusal(error).message} while making a record, so nothing more passes."
            self.halt("failed", why)
            raise refuse(Reason.INTERNAL_ERROR, why) from None

    async def confirmed(self, confirmation: Confirmation) -> None:
        """Returns once its records are in the log. Raises Refused if they never will be."""
        if why := await asyncio.shield(confirmation):
            self.halt("failed", why)
            raise refuse(Reason.INTERNAL_ERROR, why)

    async def _before_lookup(self) -> None:
        """A name leaves before its own record, so at least none leaves while the log is stuck."""
        if confirmation := self.confirmation():
            await self.confirmed(confirmation)
            self.check_open()

    def count_leak(
        self, host: str | None, findings: Sequence[Finding], action: Action, new: bool = True
    ) -> None:
        """`new` is false for an attempt whose earlier findings were counted."""
        if not any(finding.is_leak for finding in findings):
            return
        self.secret_hosts.add(host)
        self.totals.leaks += new
        if blocked := [finding for finding in findings if finding.outcome == "blocked"]:
            self._blocked_leaks += 1
            if action == "stop":
                self.halt("stopped", f"a leak of {blocked[0].name} was blocked, under action: stop")
            elif self._blocked_leaks >= MAX_BLOCKED_LEAKS:
                self.halt("stopped", f"{MAX_BLOCKED_LEAKS} leaks were blocked")

    def check_open(self) -> None:
        if self.halted:
            failed = self.halted.outcome == "failed"
            reason = Reason.INTERNAL_ERROR if failed else Reason.DENIED_BY_RULE
            raise refuse(reason, f"the run has ended: {self.halted.message}")

    def admit(self, decision: Decision, size: int) -> None:
        """Charges a new attempt and its first bytes to the budgets. Raises Refused."""
        self.check_open()
        self.budgets.admit(decision.budgeted, size)

    def use_up(self, decision: Decision) -> None:
        """An attempt is allowed. Any that is still on its way then finds the rule withdrawn."""
        if self.once and (used := self.once.intersection(decision.matched)):
            self.once -= used
            self.judge.enforce([rule for rule in self.judge.allow if rule not in used])

    def halt(self, outcome: Literal["stopped", "failed"], message: str) -> None:
        if self.halted is None:
            self.halted = halted = Halted(outcome, message)
            self.cut(lambda decision: True)
            # After the refusal that caused it is on its way to the workload.
            tell = partial(asyncio.get_running_loop().call_soon, self.notify, halted)
            if confirmation := self.confirmation():
                confirmation.add_done_callback(lambda _: tell())
            else:
                tell()

    def cut(self, which: Callable[[Decision], bool]) -> None:
        """Break off allowed requests and connections that are still open."""
        for task, decision in list(self.underway.items()):
            if decision and which(decision) and task is not asyncio.current_task():
                task.cancel()


def as_refusal(error: Exception) -> Decision:
    """Our own faults refuse too."""
    if isinstance(error, Refused):
        return error.decision
    message = f"Egress failed ({kind_and_place(error)})"
    return Decision(reason=Reason.INTERNAL_ERROR, message=message)


def kind_and_place(error: BaseException) -> str:
    """All that is told of a fault of ours, since its text could quote a secret."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return type(error).__name__ + place
