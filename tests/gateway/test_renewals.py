"""How long a request waits for a token."""

import asyncio
import time
from pathlib import Path

import pytest

from egress.gateway import renewals
from egress.gateway.messages import Paused, Renewed, Wanted
from egress.gateway.wire import Response, UpstreamFailure
from egress.policy.normalise import request_for
from egress.policyfile.load import policy_from

OAUTH = {"kind": "oauth", "token_url": "https://login.test/token", "client_id": "agent"}
URL = "https://api.test/orders"
OUTAGE = Renewed("T", None, {}, error="it is down", may_pass=True)


@pytest.fixture
def told():
    return []


@pytest.fixture
def tokens(told):
    policy = policy_from({"credentials": {"T": OAUTH}}, Path())
    tokens = renewals.Renewals(policy.credentials, told.append)
    tokens.take(Renewed("T", None, {}, 3600))
    return tokens


def sleep_for_hours(monkeypatch):
    later = time.time() + 7200
    monkeypatch.setattr(time, "time", lambda: later)


@pytest.mark.asyncio
async def test_after_a_sleep_a_request_asks_for_a_token_and_outlasts_an_outage(
    tokens, told, monkeypatch
):
    assert not await tokens.had_to_wait(["T", "OTHER"])
    sleep_for_hours(monkeypatch)
    waiting = asyncio.create_task(tokens.had_to_wait(["T"]))
    for news in (OUTAGE, Renewed("T", None, {}, 3600)):
        assert not (await asyncio.wait([waiting], timeout=0.02))[0]
        tokens.take(news)
    assert await waiting
    assert told == [Wanted("T", 1)]


@pytest.mark.asyncio
async def test_a_long_outage_ends_the_wait(tokens, monkeypatch):
    monkeypatch.setattr(renewals, "MAX_OUTAGE_SECONDS", 0.02)
    tokens.take(OUTAGE)
    assert not await tokens.had_to_wait(["T"])
    sleep_for_hours(monkeypatch)
    with pytest.raises(UpstreamFailure, match=r"T has expired\. it is down"):
        await tokens.had_to_wait(["T"])


@pytest.mark.asyncio
async def test_a_pause_is_answered_once_the_requests_on_their_way_are(tokens, told, monkeypatch):
    monkeypatch.setattr(renewals, "ARRIVAL_SECONDS", 600)
    use = tokens.use(["T"], is_repeat=False)
    tokens.pause("T")
    await asyncio.sleep(0.02)
    assert told == []
    await use.answered(request_for("GET", URL), Response(200, b"", (), False), lambda: True)
    async with asyncio.timeout(60):
        while not told:
            await asyncio.sleep(0.01)
    assert told == [Paused("T")]


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("method", "query", "challenge", "is_sent_again"),
    [
        ("GET", "", b"", True),
        ("GET", "?_method=POST", b"", False),
        ("POST", "", b"", False),
        ("PUT", "", b'Bearer realm="shop"', False),
        ("DELETE", "", b'Bearer error="insufficient_user_authentication"', False),
        ("POST", "", b'Bearer realm="shop", error="invalid_token"', True),
    ],
)
async def test_a_write_is_sent_again_only_if_its_token_was_turned_down(
    tokens, told, method, query, challenge, is_sent_again
):
    refusal = Response(401, b"", ((b"WWW-Authenticate", challenge),), False)
    use = tokens.use(["T"], is_repeat=False)
    answered = use.answered(request_for(method, URL + query), refusal, lambda: True)
    waiting = asyncio.create_task(answered)
    await asyncio.sleep(0)
    assert (told, waiting.done()) == ([Wanted("T", 1)], False)
    tokens.take(Renewed("T", None, {}, 3600))
    (outcome,) = await asyncio.gather(waiting, return_exceptions=True)
    assert type(outcome) is (renewals.TokenRejected if is_sent_again else type(None))
