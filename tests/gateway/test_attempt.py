"""An attempt's table of steps: nothing leaves unrecorded, and each attempt has one outcome."""

import asyncio
from contextlib import suppress
from random import Random

import pytest

from egress.gateway import gateway as gateway_module
from egress.gateway import request_body, resolver, side_work
from egress.gateway.attempt import STEPS, Attempt, IllegalStep, State, Step
from egress.gateway.messages import Grant
from egress.gateway.wire import ClientGone, Dropped, Target, UpstreamFailure
from egress.policy.decision import Decision, Reason, Refused
from egress.policy.route import Route
from egress.records import Finding, RequestRecord
from tests.gateway.conftest import PUBLIC, Client, FarSide
from tests.gateway.test_endings import story
from tests.leaks.samples import chars

POLICY = {"allow": ["api.test"], "credentials": {"TOKEN": {"hosts": ["api.test"]}}}
FINDING = Finding("pattern", "jwt", "body", "plain", "sent")
ENDS = ("request", "response")
TAKE = {
    Step.ALLOW: lambda attempt: attempt.decided(Decision(), (), Target("a", 443, True, PUBLIC)),
    Step.REFUSE: lambda attempt: attempt.decided(Decision(reason=Reason.LEAK)),
    Step.SEND: lambda attempt: attempt.spend(1),
    Step.FIND: lambda attempt: attempt.found([FINDING]),
    Step.DELIVER: lambda attempt: attempt.deliver(1),
    Step.END: lambda attempt: attempt.ended(),
}


@pytest.fixture(autouse=True)
def real(monkeypatch):
    monkeypatch.setenv("TOKEN", value := chars(30))
    return value


def walks(state=State.UNDECIDED, left=5):
    """Every sequence of legal steps, with the state that it ends in."""
    yield (), state
    for step, after in STEPS[state].items() if left else ():
        yield from (((step, *rest), end) for rest, end in walks(after, left - 1))


def test_by_the_table_one_decision_comes_first_and_one_outcome_last():
    assert {end for _, end in walks()} == set(State) == set(STEPS)
    for steps, end in walks():
        assert steps[:1] in ((), (Step.ALLOW,)) or steps == (Step.REFUSE,)
        assert not {Step.ALLOW, Step.REFUSE} & set(steps[1:])
        assert Step.END not in steps[:-1]
        assert (not STEPS[end]) == (steps[-1:] in ((Step.END,), (Step.REFUSE,)))


@pytest.mark.parametrize("state", State)
def test_an_attempt_takes_the_steps_in_the_table_and_any_other_has_no_effect(rig, state):
    gateway = rig(POLICY)
    run = gateway.gateway.run
    way_there = min((steps for steps, end in walks() if end is state), key=len)

    async def try_each():
        for step in Step:
            attempt = Attempt(run, RequestRecord(host="api.test", path=f"/{step.name}"))
            for earlier in way_there:
                TAKE[earlier](attempt)
            before = gateway.records(), repr(run.totals)
            if step in STEPS[state]:
                TAKE[step](attempt)
            else:
                with pytest.raises(IllegalStep):
                    TAKE[step](attempt)
                assert (gateway.records(), repr(run.totals)) == before
            assert attempt.state is STEPS[state].get(step, state)

    gateway.run(try_each())


def test_an_attempt_whose_record_is_not_written_cannot_dial(rig, monkeypatch):
    run, dialled = (gateway := rig(POLICY)).gateway.run, []

    async def connect(target):
        dialled.append(target.address)

    async def try_both():
        recorded, lost = (Attempt(run, RequestRecord(host="api.test")) for _ in range(2))
        TAKE[Step.ALLOW](recorded)
        await recorded.dial(connect)
        monkeypatch.setattr(run.log, "write", lambda _: 1 / 0)
        with pytest.raises(Refused):
            TAKE[Step.ALLOW](lost)
        with pytest.raises(IllegalStep):
            await lost.dial(connect)

    gateway.run(try_both())
    assert dialled == [PUBLIC]


def test_a_path_that_skipped_the_record_would_be_refused_and_dial_nothing(rig, monkeypatch):
    gateway, decided = rig(POLICY), Attempt.decided
    assert (gateway.send("api.test").refusal, len(gateway.dials)) == (None, 1)

    def only_refusals(attempt, decision, *more):
        if not decision.allowed:
            decided(attempt, decision, *more)

    monkeypatch.setattr(Attempt, "decided", only_refusals)
    assert (gateway.send("api.test").refusal, len(gateway.dials)) == ("internal-error", 1)
    assert "IllegalStep" in gateway.records()[-1]["message"]


def test_an_ending_that_fails_in_its_turn_still_leaves_an_outcome(rig, monkeypatch):
    gateway = rig(POLICY)
    monkeypatch.setattr(Route, "events", lambda _: 1 / 0)
    assert gateway.send("api.test").aborted
    assert story(gateway)[:2] == [(1, "allow"), (1, 200)]
    assert "Egress failed" in gateway.records("response")[0]["error"]


class Mishaps:
    """Makes things go wrong at seeded places among a request's reads, writes and dials."""

    def __init__(self, gateway, monkeypatch):
        self.rig, self.gateway = gateway, gateway.gateway
        self.early = []
        """What went to the origin while no attempt was allowed and open."""
        for owner, names in ((Client, "read write dial"), (FarSide, "read write response")):
            for name in names.split():
                monkeypatch.setattr(owner, name, self._before(getattr(owner, name), owner, name))
        monkeypatch.setattr(
            resolver, "look_up", self._before(resolver.look_up, resolver, "look_up")
        )

    async def serve(self, client, random):
        run, respond = self.gateway.run, client.respond
        kinds = ("fail", "fail", "drop", "bug", "cancel", "revoke", "halt", "wind down")
        self.plan = {random.randrange(14): random.choice(kinds) for _ in range(random.randrange(5))}
        self.done, self.tasks, heads, allow = 0, [], [], run.judge.allow
        client.respond = lambda response: (heads.append(response), respond(response))
        self.tasks.append(asyncio.create_task(self.gateway.serve(client)))
        for task in self.tasks:
            with suppress(asyncio.CancelledError):
                await asyncio.wait_for(task, 30)
        run.halted = None
        run.judge.enforce(allow)
        return heads

    def _before(self, act, owner, name):
        async def after_a_mishap(*arguments):
            self.done += 1
            kind = self.plan.get(self.done)
            if owner is FarSide and kind in ("fail", "drop"):
                arguments[0].end()  # An origin that has stopped reading waits for no more.
            self._strike(kind, owner is Client and name != "dial")
            await asyncio.sleep(0)
            if name == "dial" or (owner, name) == (FarSide, "write"):
                last = [each for each in self.rig.records() if each["event"] in ENDS][-1:]
                self.early += [name] * ([each.get("decision") for each in last] != ["allow"])
            return await act(*arguments)

        return after_a_mishap

    def _strike(self, kind, at_client):
        run = self.gateway.run
        if kind in ("fail", "drop"):
            upstream = Dropped("gone", True) if kind == "drop" else UpstreamFailure("reset")
            raise ClientGone if at_client else upstream
        if kind == "bug":
            raise ZeroDivisionError
        if kind == "cancel":
            self.tasks[0].cancel()
        elif kind == "revoke" and run.judge.allow and not run.halted:
            self.gateway.grants.apply(Grant("revoke", "api.test", "me"))
        elif kind == "halt":
            run.halt("stopped", "enough")
        elif kind == "wind down":
            self.tasks.append(asyncio.create_task(self.gateway.wind_down()))


@pytest.mark.parametrize("seed", range(12))
def test_whatever_endings_meet_nothing_leaves_unrecorded_and_one_outcome_follows(
    rig, monkeypatch, real, seed
):
    monkeypatch.setattr(request_body, "MAX_WHOLE_BODY", 100)
    monkeypatch.setattr(side_work, "MAX_INLINE_SCAN", 2**30)  # A thread's timing has no seed.
    monkeypatch.setattr(gateway_module, "WIND_DOWN_SECONDS", 0)
    gateway, random = rig(POLICY), Random(seed)
    mishaps, seen = Mishaps(gateway, monkeypatch), set()
    for number in range(30):
        texts = (b"plain words\n" * 20, b"a few\n", real.encode() + b"\n")
        parts = random.choices(texts, (8, 4, 1), k=random.randrange(5))
        host = random.choice(["api.test"] * 9 + ["other.test"])
        client, start = gateway.client(host, f"/{number}", parts), len(gateway.records())
        heads = gateway.run(mishaps.serve(client, random))
        records = [each for each in gateway.records()[start:] if "id" in each]
        assert records
        assert len(heads) <= 1
        for attempt in {each["id"] for each in records}:
            told = [
                each.get("decision", each["event"]) for each in records if each["id"] == attempt
            ]
            assert told in (["deny"], ["allow", *["finding"] * (len(told) - 2), "response"])
            seen.add(told[0])
    assert (mishaps.early, seen) == ([], {"allow", "deny"})
    assert not any(real.encode() in dial.written for dial in gateway.dials)
    assert any(dial.written for dial in gateway.dials)
