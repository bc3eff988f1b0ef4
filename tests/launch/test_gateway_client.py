"""A gateway that has no folder of the host's: its log and its control go through its pipe."""

import errno
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress

import pytest

from egress.audit.reader import is_live
from egress.errors import EgressError
from egress.gateway.control import CONTROL_SOCKET, get_status, send_grant
from egress.gateway.encryption import new_output_key
from egress.gateway.messages import Grant
from egress.records import ExecRecord
from tests.launch.piped import PipedGateway
from tests.load.accounts import assert_accounted
from tests.load.traffic import fetch_many
from tests.registries.servers import PythonIndex
from tests.support.routes import Reply
from tests.support.waiting import wait_for

GRACE_SECONDS = 0.3
"""For something that must not happen to happen all the same."""


@pytest.fixture
def piped(tmp_path, ca, origin):
    with ExitStack() as stack:

        def start(policy=None, program=None, **settings):
            env = None
            if program:
                (tmp_path / "sitecustomize.py").write_text(program)
                env = {"PYTHONPATH": tmp_path}
            policy = policy or {"allow": [f"api.test:{origin.port}"]}
            return stack.enter_context(PipedGateway(tmp_path, ca, policy, env=env)).start(
                **settings
            )

        yield start


@pytest.fixture
def pool(piped):
    pool = ThreadPoolExecutor(8)
    yield pool
    pool.shutdown(wait=False)


def none_is_done(*jobs):
    return not wait(jobs, GRACE_SECONDS, "FIRST_COMPLETED").done


def test_an_origin_finds_each_requests_record_in_the_hosts_file(piped, origin):
    gateway = piped()
    origin.routes["/n/*"] = lambda r: Reply("", 200 if f'"{r.path}"' in gateway.log else 500)
    assert is_live(gateway.prepared.folder.log)
    for version in ("--http1.1", "--http2"):
        url = origin.url("api.test", f"/n/{version}/[1-100]")
        assert fetch_many(gateway, url, version) == {200: 100}
    wait_for(lambda: len(gateway.records("response")) == 200)
    gateway.stop()
    assert not is_live(gateway.prepared.folder.log)
    assert (gateway.process.returncode, gateway.halts, gateway.stderr) == (0, [], "")
    assert_accounted(gateway.folder, origin.requests)


def test_nothing_leaves_and_no_refusal_is_told_until_the_host_has_the_record(piped, origin, pool):
    relayed = {"host": "db.test", "port": origin.plain_port, "protocol": "tcp"}
    gateway = piped({"allow": [f"api.test:{origin.port}", relayed]})

    def send(connection, data):
        with connection:
            connection.sendall(data)
            return connection.recv(12)

    gateway.up.clear()
    jobs = [
        pool.submit(gateway.request, "GET", origin.url("api.test", "/allowed")),
        pool.submit(gateway.request, "GET", origin.url("attacker.test", "/refused")),
        pool.submit(
            send, socket.create_connection(gateway.address), b"GET / HTTP/1.1\r\nx\r\n\r\n"
        ),
        pool.submit(
            send, gateway.tunnel("db.test", origin.plain_port), b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"
        ),
        pool.submit(gateway.client.record, ExecRecord(command=("make",))),
    ]
    awaited = ("/allowed", "/refused", "malformed-request", "db.test", "make")
    wait_for(lambda: all(map(gateway.has_sent, awaited)))
    assert none_is_done(*jobs)
    assert origin.received_nothing()
    gateway.up.set()
    allowed, refused, malformed, through, noted = (job.result() for job in jobs)
    assert (allowed.status, refused.refusal) == (200, "host-not-allowed")
    assert (malformed[9:10], through[9:]) == (b"4", b"200")
    assert gateway.records("exec")[0]["id"] == noted


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_the_end_of_an_answer_waits_for_a_packages_record_and_not_for_a_plain_outcome(
    piped, origin, pool, version
):
    urls = origin.url("index.test", "/simple/"), origin.url("index.test", "/packages/")
    index = PythonIndex(*urls).serve_on(origin)
    package = index.add("gear", "1.0", content=b"all of it")
    for url in (package, plain := origin.url("api.test", "/plain")):
        index.put(url, lambda _: gateway.up.clear() or Reply("all of it"))
    gateway = piped(
        {"allow": [f"api.test:{origin.port}"], "registries": {"pypi": {"url": urls[0]}}}
    )

    assert gateway.curl(version, plain).stdout == "all of it"
    origin.forget()
    job = pool.submit(gateway.curl, version, package)
    wait_for(lambda: gateway.has_sent("/simple/gear/"))
    assert none_is_done(job)
    assert origin.received_nothing(), "the gateway's own request waits too"

    gateway.up.set()
    wait_for(lambda: gateway.has_sent('event\\":\\"package'))
    assert none_is_done(job)
    gateway.up.set()
    assert job.result().stdout == "all of it"
    assert [record["name"] for record in gateway.records("package")] == ["gear"]
    assert [record["status"] for record in gateway.records("response")] == [200] * 3


def test_a_call_in_a_websocket_waits_for_its_record_and_a_download_does_not(piped, origin, pool):
    rule = {"host": "api.test", "port": origin.port, "graphql": {"mutations": ["note"]}}
    gateway = piped({"allow": [rule, f"files.test:{origin.port}"]})
    call = json.dumps({"type": "subscribe", "id": "1", "payload": {"query": "mutation { note }"}})
    url = origin.url("files.test", "/download?size=30000000")
    with (
        gateway.websocket(origin.url("api.test", "/ws", "wss")) as websocket,
        gateway.stream("GET", url) as download,
    ):
        gateway.up.clear()
        websocket.send(call)
        wait_for(lambda: gateway.has_sent("note"))
        assert len(download.read(25_000_000)) == 25_000_000
        assert none_is_done(echo := pool.submit(websocket.recv))
        assert origin.requests[0].messages == []
        gateway.up.set()
        assert echo.result() == call


def test_grants_and_status_pass_through_the_hosts_socket(piped, origin):
    gateway = piped()
    host, url = f"docs.test:{origin.port}", origin.url("api.test")
    send_grant(gateway.folder, Grant("approve", host, "ada"))
    assert [record["rule"] for record in gateway.records("grant")] == [host]
    assert [approval.rule for approval in get_status(gateway.folder).approvals] == [host]
    assert gateway.request("GET", url).status == 200
    send_grant(gateway.folder, Grant("revoke", f"api.test:{origin.port}", "ada"))
    assert gateway.request("GET", url).status == 403
    with pytest.raises(EgressError, match="has no allow rule"):
        send_grant(gateway.folder, Grant("revoke", "other.test", "ada"))
    gateway.stop()
    assert not (gateway.folder / CONTROL_SOCKET).exists()
    with pytest.raises(EgressError, match="is not running"):
        get_status(gateway.folder)


def test_a_full_disk_on_the_host_lets_nothing_out_and_leaves_whole_lines(
    piped, origin, monkeypatch
):
    gateway, write = piped(), os.write
    assert gateway.request("GET", origin.url("api.test", "/before")).status == 200

    def filling(fd, data):
        if b"/after" not in data:
            return write(fd, data)
        if data.startswith(b'{"v"'):
            return write(fd, data[:50])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "write", filling)
    refused = gateway.request("GET", origin.url("api.test", "/after"))
    assert refused.refusal == "internal-error"
    assert "Cannot write the audit log: No space left on device." in refused.text
    with pytest.raises(EgressError, match="takes no more records"):
        gateway.client.record(ExecRecord(command=("make",)))
    (halted,) = wait_for(lambda: gateway.halts)
    assert f"{gateway.folder}/audit.jsonl: No space left on device. Make room" in halted.message
    assert gateway.stop().log.endswith("}\n")
    assert [request.path for request in origin.requests] == ["/before"]
    assert_accounted(gateway.folder, origin.requests, "cut-short")


def test_a_deleted_log_ends_the_run(piped, origin):
    gateway = piped()
    gateway.prepared.folder.log.unlink()
    assert "audit.jsonl: it has been deleted." in wait_for(lambda: gateway.halts)[0].message
    assert gateway.request("GET", origin.url("api.test")).refusal == "internal-error"
    assert origin.received_nothing()


def test_what_waits_for_a_suspended_host_is_bounded_and_the_log_is_sealed_after(piped, origin):
    program = "from egress.gateway import piped_log\npiped_log.MAX_UNCONFIRMED = 20_000\n"
    gateway = piped(program=program)
    gateway.up.clear()
    for number in range(100):
        with closing(gateway.connection("api.test", origin.port)) as impatient:
            impatient.request("GET", f"/{number}/{'x' * 400}")
    assert sum(map(len, gateway.output)) < 40_000
    assert origin.received_nothing()
    gateway.up.set()
    assert "were waiting for the host" in wait_for(lambda: gateway.halts)[0].message
    assert gateway.stop().records("end")[0]["outcome"] == "failed"
    assert_accounted(gateway.folder, origin.requests)


def test_a_silent_connection_ends_the_run_on_both_sides(piped, origin, pool):
    gateway = piped(silence_seconds=4)
    wait_for(lambda: sum(b'"Beat"' in line for line in gateway.output) > 6)
    assert (gateway.request("GET", origin.url("api.test")).status, gateway.halts) == (200, [])
    origin.forget()
    gateway.up.clear()
    gateway.down.clear()
    request = pool.submit(gateway.request, "GET", origin.url("api.test", "/late"))
    with pytest.raises(EgressError, match="takes no more records"):
        gateway.client.record(ExecRecord(command=("make",)))
    assert "the connection to the gateway was lost" in wait_for(lambda: gateway.halts)[0].message
    assert (gateway.client.lost, is_live(gateway.prepared.folder.log)) == (True, False)
    assert gateway.process.wait(60) == 1
    assert gateway.has_sent("nothing came from the host for 4 seconds")
    with suppress(OSError):
        assert request.result().refusal == "internal-error"
    assert origin.received_nothing()
    assert_accounted(gateway.folder, [], "cut-short")


def test_a_host_that_has_told_of_its_suspension_is_waited_for_and_then_no_longer(piped, origin):
    gateway = piped(silence_seconds=4)
    gateway.client.allow_silence(600)
    gateway.down.clear()
    gateway.output.clear()
    wait_for(lambda: sum(b'"Beat"' in line for line in gateway.output) > 6)
    gateway.down.set()
    assert (gateway.request("GET", origin.url("api.test")).status, gateway.halts) == (200, [])
    gateway.client.allow_silence(1)
    gateway.down.clear()
    wait_for(lambda: gateway.has_sent("nothing came from the host for 1 sec"))


def test_a_gateway_that_is_stopped_from_outside_seals_its_log_as_failed(piped):
    gateway = piped()
    gateway.process.terminate()
    assert "the gateway died" in wait_for(lambda: gateway.halts)[0].message
    assert gateway.records("end")[0]["outcome"] == "failed"
    assert_accounted(gateway.folder, [])


NOISY = """
import logging, os, sys, threading, warnings
from egress.gateway.gateway import Gateway

def serve(self, client, serve=Gateway.serve):
    secret = self.launch.secrets["TOKEN"].reveal().decode()
    print(secret, flush=True)
    os.write(2, secret.encode())
    logging.error(secret)
    warnings.warn(secret)
    thread = threading.Thread(target=int, args=(secret,))
    thread.start()
    thread.join()
    return serve(self, client)

Gateway.serve = serve
"""


def test_with_a_key_its_streams_show_nothing_and_a_missing_line_ends_the_run(
    piped, origin, monkeypatch
):
    monkeypatch.setenv("TOKEN", real := "real-" + os.urandom(16).hex())
    policy = {
        "allow": [f"api.test:{origin.port}"],
        "credentials": {"TOKEN": {"hosts": ["api.test"]}},
    }
    gateway = piped(policy, NOISY, output_key=new_output_key())
    assert gateway.request("GET", origin.url("api.test", "/private")).status == 200
    assert "/private" in gateway.log
    assert not any(map(gateway.has_sent, ("/private", "api.test", '"', real)))
    assert gateway.stderr.startswith("Traceback withheld: ValueError at threading.py")
    assert real not in gateway.stderr

    def leave_one_out(line):
        gateway.change = lambda line: [line]
        return []

    gateway.change = leave_one_out
    with closing(gateway.connection("api.test", origin.port)) as client:
        client.request("GET", "/after")
        assert "a part of it was lost" in wait_for(lambda: gateway.halts)[0].message
    assert [request.path for request in origin.requests] == ["/private"]
    assert_accounted(gateway.folder, origin.requests, "cut-short")
