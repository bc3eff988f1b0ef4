import asyncio
import gc
import secrets

import pytest

from egress.errors import EgressError
from egress.gateway.messages import Answer, Grant, Question, Withdrawn
from egress.policy.decision import Decision


def answering(gateway, choice, host="docs.test", **options):
    """Send a request, and give `choice` if a person is asked."""

    async def converse():
        client = gateway.client(host, **options)
        asked = len(gateway.notices)
        task = asyncio.create_task(gateway.gateway.serve(client))
        while not task.done():
            if choice and len(gateway.notices) > asked:
                gateway.gateway.grants.answer(Answer(gateway.notices[-1].id, choice, "ada"))
            await asyncio.sleep(0.001)
        return client

    return gateway.run(converse())


@pytest.mark.parametrize(
    ("choice", "dials", "questions"), [("once", 2, 2), ("run", 2, 1), ("no", 0, 1)]
)
def test_an_answer_holds_for_as_long_as_it_says(rig, choice, dials, questions):
    gateway = rig({}, ask_seconds=60)
    for _ in range(2):
        answering(gateway, choice)
    assert (len(gateway.dials), len(gateway.notices)) == (dials, questions)
    assert gateway.notices[0] == Question(1, "GET https://docs.test/", "docs.test")
    assert [grant["user"] for grant in gateway.records("grant")] == ["ada"] * questions * bool(
        dials
    )


def test_no_answer_in_time_is_a_refusal(rig):
    gateway = rig({}, ask_seconds=0.05)
    assert answering(gateway, None).refusal == "host-not-allowed"
    assert (gateway.notices[1:], gateway.dials) == ([Withdrawn(1)], [])


@pytest.mark.parametrize("granted", [True, False])
def test_a_question_is_withdrawn_when_a_grant_settles_it_or_its_client_goes(rig, granted):
    gateway = rig({}, ask_seconds=60)
    grants = gateway.gateway.grants

    async def story():
        task = asyncio.create_task(gateway.gateway.serve(gateway.client("docs.test")))
        while not gateway.notices:
            await asyncio.sleep(0.001)
        grants.apply(Grant("approve", "docs.test" if granted else "other.test", "ada"))
        if not granted:
            task.cancel()
        await task
        grants.answer(Answer(1, "run", "ada"))

    gateway.run(story())
    assert (gateway.notices[1:], len(gateway.dials)) == ([Withdrawn(1)], granted)
    assert len(gateway.records("grant")) == 1


def test_findings_and_deny_rules_are_never_put_to_a_person(rig, monkeypatch):
    monkeypatch.setenv("TOKEN", secrets.token_urlsafe(30))
    policy = {"deny": ["bad.test"], "credentials": {"TOKEN": {"hosts": ["api.test"]}}}
    gateway = rig(policy, ask_seconds=60)
    assert answering(gateway, "run", "bad.test").refusal == "denied-by-rule"
    assert answering(gateway, "run", parts=[gateway.prepared.dummies["TOKEN"].encode()]).refusal
    assert gateway.notices == gateway.dials == []
    assert answering(gateway, "run").refusal is None


@pytest.mark.parametrize("when", ["before", "meanwhile"])
def test_a_question_tells_of_a_secret_that_was_being_sent_to_its_host(rig, monkeypatch, when):
    monkeypatch.setenv("TOKEN", secrets.token_urlsafe(30))
    gateway = rig({"credentials": {"TOKEN": {"hosts": ["api.test"]}}}, ask_seconds=60)
    grants, serve = gateway.gateway.grants, gateway.gateway.serve
    leak = gateway.client("docs.test", parts=[gateway.prepared.dummies["TOKEN"].encode()])

    async def story():
        if when == "before":
            await serve(leak)
        task = asyncio.create_task(serve(gateway.client("docs.test")))
        while not gateway.notices:
            await asyncio.sleep(0.001)
        if when == "meanwhile":
            await serve(leak)
            grants.answer(Answer(1, "run", "ada"))
        grants.answer(Answer(1, "no", "ada"))
        await task

    gateway.run(story())
    told = [notice.after_secret for notice in gateway.notices]
    assert (told, gateway.dials) == ([False] * (when == "meanwhile") + [True], [])
    assert answering(gateway, "once", "other.test").refusal is None
    assert not gateway.notices[-1].after_secret


def test_an_ended_grant_is_remembered_only_while_a_decision_holds_it(rig):
    gateway = rig({})
    grants, judge = gateway.gateway.grants, gateway.gateway.run.judge

    async def story():
        for _ in range(50):
            grants.apply(Grant("approve", "docs.test", "ada"))
            decision = Decision(matched=judge.allow)
            assert not judge.withdrew(decision)
            grants.apply(Grant("revoke", "docs.test", "ada"))
            assert judge.withdrew(decision)

    gateway.run(story())
    gc.collect()
    assert len(judge._withdrawn) == 0


@pytest.mark.parametrize("first", ["terminal", "elsewhere"])
def test_the_first_answer_wins_and_the_other_side_is_told(rig, first):
    gateway = rig({}, ask_seconds=60)
    grants, client = gateway.gateway.grants, gateway.client("docs.test")

    async def story():
        task = asyncio.create_task(gateway.gateway.serve(client))
        while not gateway.notices:
            await asyncio.sleep(0.001)
        assert grants.open_question()[0] == gateway.notices[0]
        if first == "terminal":
            grants.answer(Answer(1, "no", "ada"))
            with pytest.raises(EgressError, match="no longer open"):
                grants.answer_from_elsewhere(Answer(1, "run", "bob"))
        else:
            grants.answer_from_elsewhere(Answer(1, "no", "bob"))
            grants.answer(Answer(1, "run", "ada"))
        assert grants.open_question() == (None, 0)
        await task

    gateway.run(story())
    assert (client.refusal, gateway.dials, gateway.records("grant")) == ("host-not-allowed", [], [])
    assert gateway.notices[1:] == [Withdrawn(1, "no")] * (first == "elsewhere")


def test_a_host_that_a_models_provider_is_to_reach_is_not_put_to_a_person(rig):
    """The question would be about the provider, which is allowed already."""
    gateway = rig({"allow": [{"host": "llm.test", "api": "openai"}]}, ask_seconds=60)
    body = b'{"input": [{"content": [{"image_url": "https://docs.test/a.png"}]}]}'
    assert answering(gateway, "run", "llm.test", parts=[body]).refusal == "host-not-allowed"
    assert gateway.notices == gateway.dials == []
