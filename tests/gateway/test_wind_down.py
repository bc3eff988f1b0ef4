"""What is still open when the run ends is in the log before the log is sealed."""

import asyncio
import base64
import secrets
import threading

import pytest

from egress.gateway import gateway as gateway_module
from egress.gateway import request_body
from egress.leaks.stream import StreamScan
from egress.records import EndRecord
from tests.leaks.samples import chars

POLICY = {"allow": [".api.test"], "credentials": {"TOKEN": {"hosts": ["api.test"]}}}
TEXT = b"plain words\n" * 1000


@pytest.fixture(autouse=True)
def real(monkeypatch):
    monkeypatch.setenv("TOKEN", value := chars(30))
    return value


@pytest.fixture
def end_during(monkeypatch):
    """Gives the records at the seal of a run that ends while `owner.step` scans `held`."""

    def end(gateway, client, owner, step, held=TEXT, in_time=False):
        began, go_on, scan = threading.Event(), threading.Event(), getattr(owner, step)

        def slow(*arguments):
            if held in arguments:
                began.set()
                go_on.wait(30)
            return scan(*arguments)

        async def story():
            task = asyncio.create_task(gateway.gateway.serve(client))
            assert await asyncio.to_thread(began.wait, 30)
            if in_time:
                asyncio.get_running_loop().call_soon(go_on.set)
            await gateway.gateway.wind_down()
            gateway.gateway.run.log.seal(
                EndRecord(outcome="exited", status=0, totals=gateway.gateway.run.totals)
            )
            go_on.set()
            await task

        monkeypatch.setattr(gateway_module, "WIND_DOWN_SECONDS", 30 if in_time else 0.01)
        monkeypatch.setattr(owner, step, slow)
        gateway.run(story())
        return gateway.records()[1:]

    return end


@pytest.mark.parametrize(
    ("host", "reason"), [("other.test", "host-not-allowed"), ("api.test", "uninspectable")]
)
def test_a_request_whose_scan_outlasts_the_run_is_recorded_as_unscanned(
    rig, end_during, host, reason
):
    gateway = rig(POLICY)
    client = gateway.client(host, "/notes", [TEXT])
    record, end = end_during(gateway, client, gateway.gateway.run.inspector, "inspect")
    assert (record["host"], record["path"], record["reason"]) == (host, "/notes", reason)
    assert (record["decision"], record["unscanned"]) == ("deny", True)
    assert (end["totals"]["refusals"], gateway.dials) == (1, [])


def test_a_scan_that_ends_in_time_has_its_findings_recorded(rig, end_during, real):
    gateway, body = rig(POLICY), TEXT + real.encode()
    client = gateway.client("other.test", parts=[body])
    record, _ = end_during(gateway, client, gateway.gateway.run.inspector, "inspect", body, True)
    assert (record["findings"][0]["kind"], "unscanned" in record) == ("credential", False)


@pytest.mark.parametrize("place", ["host", "path", "query", "foreign key"])
def test_an_unscanned_record_holds_no_secret(rig, end_during, real, place):
    gateway = rig(POLICY)
    encoded, foreign = base64.urlsafe_b64encode(real.encode()).decode(), secrets.token_hex(16)
    secret, host, target = {
        "host": (encoded, f"{encoded}.api.test", "/"),
        "path": (real, "other.test", f"/{real}"),
        "query": (real, "other.test", f"/?q={real}"),
        "foreign key": (foreign, "api.test", f"/?api_key={foreign}"),
    }[place]
    client = gateway.client(host, target, [TEXT])
    records = end_during(gateway, client, gateway.gateway.run.inspector, "inspect")
    assert records[0]["unscanned"]
    assert secret[8:24].lower() not in str(records).lower()


def test_a_stream_whose_scan_outlasts_the_run_gets_its_outcome(rig, end_during, monkeypatch):
    monkeypatch.setattr(request_body, "MAX_WHOLE_BODY", 1000)
    gateway, late = rig(POLICY), b"later words\n" * 1000
    client = gateway.client("api.test", parts=[TEXT, late])
    request, response, _ = end_during(gateway, client, StreamScan, "feed", late)
    assert (request["decision"], response["id"]) == ("allow", request["id"])
    assert "before all that it held was scanned" in response["error"]
    assert b"plain" in gateway.dials[0].written
    assert b"later" not in gateway.dials[0].written
