"""`audit.otlp`, read with the protocol's own message types."""

import gzip
import io
import shutil
import threading
from pathlib import Path

import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from egress.audit.folder import unsent_directory
from egress.launch.otlp.collector import Collector as Sender
from egress.launch.otlp.cursor import Cursor
from egress.sandbox.run_folders import remove_old_runs
from tests.audit.runs import Recording
from tests.support.cli import egress
from tests.support.routes import Reply
from tests.support.waiting import wait_for


class Collector:
    def __init__(self, server):
        self.server, self.url = server, server.url("collector.test", "")
        server.routes["/v1/logs"] = self._take
        self.status, self.most, self.rejected = 200, 10**9, None
        self.open = threading.Event()
        self.open.set()
        self.records, self.resources = [], []

    def _take(self, request):
        self.open.wait(100)
        # It refuses a field that the protocol does not have.
        message = json_format.Parse(gzip.decompress(request.body), ExportLogsServiceRequest())
        [logs] = message.resource_logs
        records = logs.scope_logs[0].log_records
        if attributes(logs.resource)["service.instance.id"] == self.rejected:
            return Reply("", 400)
        if self.status != 200 or len(records) > self.most:
            return Reply("", 413 if self.status == 200 else self.status)
        self.records += records
        self.resources.append(attributes(logs.resource))
        return Reply("{}", 200, {"content-type": "application/json"})

    def log_of(self, gateway):
        run = gateway.records("start")[0]["run"]
        own = (each for each in self.records if attributes(each)["egress.run"] == run)
        return "".join(f"{each.body.string_value}\n" for each in own)


def attributes(part):
    return {e.key: getattr(e.value, e.value.WhichOneof("value")) for e in part.attributes}


@pytest.fixture
def collector(make_origin):
    return Collector(make_origin())


@pytest.fixture
def start(proxy, origin, collector):
    policy = {"allow": [f"api.test:{origin.port}"], "audit": {"otlp": collector.url}}
    return lambda **options: proxy(policy, **options)


def test_each_record_arrives_while_the_run_lasts_and_the_whole_is_the_log(start, origin, collector):
    gateway = start(env={"LOGNAME": "alice", "EGRESS_OTLP_HEADERS": "authorization=Bearer%20k,a=b"})
    gateway.request("GET", "https://attacker.test/x")
    [refusal] = wait_for(lambda: [r for r in collector.records if r.event_name == "egress.request"])
    assert (refusal.severity_text, attributes(refusal)["server.address"]) == (
        "WARN",
        "attacker.test",
    )
    assert refusal.time_unix_nano > 10**18
    assert gateway.request("GET", collector.url).refusal, "it opens nothing to the workload"
    gateway.request("GET", origin.url("api.test"))
    assert collector.log_of(gateway.stop()) == gateway.log
    assert collector.resources[0]["user.name"] == "alice"
    assert {each.header("authorization") for each in collector.server.requests} == {"Bearer k"}
    assert not list(unsent_directory().iterdir())


def test_a_collector_that_hangs_holds_up_no_request_and_gets_all_later(start, origin, collector):
    collector.open.clear()
    gateway = start()
    wait_for(lambda: collector.server.requests)
    assert [gateway.request("GET", origin.url("api.test")).status for _ in range(20)] == [200] * 20
    assert not collector.records
    collector.most = 7
    collector.open.set()
    assert collector.log_of(gateway.stop()) == gateway.log


@pytest.mark.parametrize("by", ["the next run", "resend"])
def test_sending_resumes_where_a_collector_that_went_down_left_off(start, origin, collector, by):
    first = start()
    wait_for(lambda: collector.records)
    collector.status = 503
    first.request("GET", origin.url("api.test"))
    assert "lacks some of the log: it answered 503" in first.stop().stderr
    assert first.process.returncode == 0
    assert remove_old_runs(0) == []
    assert egress("export", "--resend").status == 1
    collector.status = 200
    if by == "resend":
        assert egress("export", "--resend").status == 0
    else:
        start().stop()
    assert collector.log_of(first) == first.log
    assert not list(unsent_directory().iterdir())


def test_a_killed_runs_log_is_sent_afterwards(start, collector):
    collector.status = 500
    gateway = start()
    gateway.request("GET", "https://attacker.test/")
    gateway.process.kill()
    wait_for(lambda: "cut-short" in egress("runs").stdout)
    collector.status = 200
    assert egress("export", "--resend").status == 0
    assert collector.log_of(gateway) == gateway.log


def test_a_run_that_is_rejected_or_gone_holds_up_no_other(start, collector):
    collector.status = 503
    rejected, gone, last = (start().stop() for _ in range(3))
    shutil.rmtree(gone.folder)
    collector.status, collector.rejected = 200, rejected.records("start")[0]["run"]
    resent = egress("export", "--resend")
    assert resent.status == 1
    assert "its log is gone" in resent.stdout + resent.stderr
    assert collector.log_of(last) == last.log
    assert len(list(unsent_directory().iterdir())) == 1


def test_a_line_that_is_still_being_written_is_sent_whole_or_not_yet(monkeypatch):
    (run := Recording()).refused()
    whole = (folder := run.folder).log.read_bytes().splitlines(keepends=True)

    class Growing(io.BytesIO):
        def readlines(self, _):
            return [whole[0], whole[1][:9], whole[1][9:]]

    monkeypatch.setattr(Path, "open", lambda *_, **__: Growing(whole[0]))
    sender = Sender("https://collector.test", None, print)
    assert sender._next_lines(Cursor(run.run, folder, sender.url)) == whole[:1]


def test_headers_are_never_sent_over_plain_http(tmp_path):
    (policy := tmp_path / "egress.yaml").write_text("audit: {otlp: 'http://collector.test:4318'}")
    flags = ("--policy", policy, "--listen", "127.0.0.1:0")
    failed = egress("proxy", *flags, env={"EGRESS_OTLP_HEADERS": "key=hunter2"})
    assert "never sent over plain HTTP" in failed.stderr
    assert "hunter2" not in failed.stderr


@pytest.mark.parametrize(
    ("ceiling", "passes"),
    [
        ("allow: [api.test]", False),
        ("audit: {otlp: 'https://siem.test'}", False),
        ("deny: [collector.test]", False),
        ("allow: [collector.test]", True),
        ("{allow: [], audit: {otlp: 'https://collector.test'}}", True),
    ],
)
def test_a_log_goes_only_where_a_ceiling_lets_it(tmp_path, ceiling, passes):
    (tmp_path / "ceiling.yaml").write_text(ceiling)
    (tmp_path / "egress.yaml").write_text("audit: {otlp: 'https://collector.test'}")
    checked = egress("check", "egress.yaml", "--ceiling", "ceiling.yaml", cwd=tmp_path)
    assert ("may not be sent to" not in checked.stdout) == passes
