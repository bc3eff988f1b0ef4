"""When a request is sent a second time, and that the log and the budgets see both."""

import pytest

from egress.gateway.wire import Dropped, Response
from tests.gateway.conftest import FarSide
from tests.gateway.test_endings import TEXT, story

POLICY = {"allow": ["api.test"]}


def drop(monkeypatch, times, unprocessed=False):
    left = [Dropped("it closed the connection", unprocessed)] * times

    async def response(_):
        if left:
            raise left.pop()
        return Response(200, b"OK", (), True)

    monkeypatch.setattr(FarSide, "response", response)


def test_a_request_that_is_sent_again_is_first_recorded_again(rig, monkeypatch):
    gateway = rig(POLICY)
    drop(monkeypatch, 1)
    assert gateway.send("api.test").written == b"ok"
    assert story(gateway) == [(1, "allow"), (1, None), (2, "allow"), (2, 200)]
    assert [dial.log_when_dialled[-1]["id"] for dial in gateway.dials] == [1, 2]


def test_it_is_sent_again_only_once(rig, monkeypatch):
    gateway = rig(POLICY)
    drop(monkeypatch, 2)
    assert (gateway.send("api.test").response.status, len(gateway.dials)) == (502, 2)


def test_sending_it_again_counts_against_the_budget(rig, monkeypatch):
    gateway = rig({"allow": [{"host": "api.test", "max_rate": "1/min"}]})
    drop(monkeypatch, 1)
    assert (gateway.send("api.test").refusal, len(gateway.dials)) == ("budget-exceeded", 1)


@pytest.mark.parametrize(
    "options", [{"parts": [b"x"]}, {"headers": ((b"X-HTTP-Method-Override", b"POST"),)}]
)
def test_a_post_that_may_have_been_acted_on_is_never_repeated(rig, monkeypatch, options):
    gateway = rig(POLICY)
    drop(monkeypatch, 1)
    assert (gateway.send("api.test", **options).response.status, len(gateway.dials)) == (502, 1)


def test_a_post_that_the_origin_turned_down_unread_is_repeated_whole(rig, monkeypatch):
    gateway = rig(POLICY)
    drop(monkeypatch, 1, unprocessed=True)
    assert gateway.send("api.test", parts=[TEXT]).written == b"ok"
    assert [dial.written for dial in gateway.dials] == [TEXT, TEXT]
