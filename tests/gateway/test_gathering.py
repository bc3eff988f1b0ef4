"""A fast sender's parts are scanned together."""

import asyncio

import pytest

from egress.gateway import request_body
from egress.gateway.wire import ClientGone
from egress.leaks.stream import StreamScan
from tests.leaks.samples import TOKEN

API = {"allow": ["api.test"]}
LINE = b"some more words\n"
HELD = LINE * 100
FAST = LINE * (request_body.FAST_PART // len(LINE))


@pytest.fixture(autouse=True)
def scanned(monkeypatch):
    """The size of each part that is scanned after the held one."""
    monkeypatch.setattr(request_body, "MAX_WHOLE_BODY", len(HELD) - 1)
    sizes, feed = [], StreamScan.feed

    def noting(self, chunk):
        if chunk != HELD:
            sizes.append(len(chunk))
        return feed(self, chunk)

    monkeypatch.setattr(StreamScan, "feed", noting)
    return sizes


def test_long_parts_are_put_together_up_to_a_bound(rig, monkeypatch, scanned):
    monkeypatch.setattr(request_body, "GATHER_SECONDS", 60)
    gateway, count = rig(API), request_body.GATHERED_PART // len(FAST)
    gateway.send("api.test", parts=[HELD, *[FAST] * (count + 2)])
    assert scanned == [request_body.GATHERED_PART, 2 * len(FAST)]
    assert gateway.dials[0].written == HELD + FAST * (count + 2)
    assert gateway.dials[0].ended


def test_short_parts_wait_for_nothing(rig, scanned):
    rig(API).send("api.test", parts=[HELD, LINE, LINE])
    assert scanned == [len(LINE), len(LINE)]


def test_a_long_part_leaves_although_no_more_comes(rig):
    gateway, go_on = rig(API), asyncio.Event()
    client = gateway.client("api.test", parts=[HELD, FAST, go_on, LINE])

    async def story():
        task = asyncio.create_task(gateway.gateway.serve(client))
        async with asyncio.timeout(30):
            while not (gateway.dials and gateway.dials[0].written == HELD + FAST):
                await asyncio.sleep(0.01)
        go_on.set()
        await task

    gateway.run(story())
    assert gateway.dials[0].written == HELD + FAST + LINE


def test_a_leak_across_gathered_parts_is_cut_off(rig):
    gateway = rig(API)
    client = gateway.send("api.test", parts=[HELD, FAST + TOKEN[:12], TOKEN[12:] + b"\n" + FAST])
    assert client.refusal == "leak"
    assert gateway.dials[0].written == HELD


@pytest.mark.parametrize("leaving", [ClientGone, asyncio.CancelledError])
def test_hanging_up_does_not_hide_a_leak_in_what_was_gathered(rig, leaving):
    gateway = rig(API)
    gateway.send("api.test", parts=[HELD, FAST, TOKEN + b"\n" + FAST, leaving()])
    (record,) = gateway.records("finding")
    assert record["findings"][0]["outcome"] == "blocked"
    assert gateway.dials[0].written == HELD


@pytest.mark.parametrize("leaving", [ClientGone, asyncio.CancelledError])
@pytest.mark.parametrize("before", [[], [HELD], [HELD, FAST]], ids=["held", "streamed", "gathered"])
@pytest.mark.parametrize(
    ("last", "found"), [(TOKEN, ["blocked"]), (b"words", [])], ids=["leak", "none"]
)
def test_hanging_up_does_not_hide_a_leak_at_the_very_end(rig, leaving, before, last, found):
    gateway = rig(API)
    gateway.send("api.test", parts=[*before, b"and " + last, leaving()])
    findings = [each for record in gateway.records() for each in record.get("findings", ())]
    assert [each["outcome"] for each in findings] == found
    assert not any(TOKEN[:12] in dial.written for dial in gateway.dials)
