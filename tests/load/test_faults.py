"""The gateway without Docker, when it is killed, its disk fills up or its origins fail."""

import itertools
import os
import random
import resource
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from egress.gateway.body_memory import MAX_HELD_FOR_ONE_ORIGIN
from egress.gateway.request_body import MAX_WHOLE_BODY
from tests.load.accounts import assert_accounted
from tests.load.stalls import SlowOrigin
from tests.load.traffic import busy, gateway_pid, is_running
from tests.support.cli import EGRESS, egress, execute, write_policy
from tests.support.waiting import wait_for

SEEDS = range(4)


@pytest.fixture
def gateway(proxy, origin):
    return proxy({"allow": [f"api.test:{origin.port}"]})


def assert_closed(gateway):
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(gateway.address)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("victim", ["gateway", "command"])
def test_kill_9_in_heavy_traffic_leaves_no_request_unrecorded(gateway, origin, victim, seed):
    child, arrivals = gateway_pid(gateway.process.pid), random.Random(seed).randrange(1, 400)
    with busy(gateway, origin):
        wait_for(lambda: len(origin.requests) >= arrivals)
        os.kill(child if victim == "gateway" else gateway.process.pid, signal.SIGKILL)
        status = gateway.process.wait(60)
        wait_for(lambda: not is_running(child))
    assert_closed(gateway)
    assert "Traceback" not in gateway.stderr
    if victim == "gateway":
        assert (status, "the gateway died" in gateway.stderr) == (125, True)
    assert_accounted(gateway.folder, origin.requests, "cut-short")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("victim", ["gateway", "command"])
def test_kill_9_while_starting_leaves_no_process_and_a_readable_run(tmp_path, victim, seed):
    command = [*EGRESS, "proxy", "--listen", "127.0.0.1:0", "--run-dir", tmp_path / "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        child = wait_for(lambda: gateway_pid(process.pid))
        time.sleep(random.Random(seed).random() ** 2)
        os.kill(child if victim == "gateway" else process.pid, signal.SIGKILL)
        said = process.communicate(timeout=120)[1]
    wait_for(lambda: not is_running(child))
    assert "Traceback" not in said
    assert victim == "command" or ("the gateway died" in said and process.returncode > 0)
    verified = egress("verify", tmp_path / "run")
    assert verified.status != 0
    assert "Traceback" not in verified.stderr
    assert egress("runs").status == 0


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_leaves_once_the_log_breaks_off_at_any_byte(gateway, origin, seed):
    room = random.Random(seed).randrange(20_000, 200_000)
    resource.prlimit(gateway_pid(gateway.process.pid), resource.RLIMIT_FSIZE, (room, room))
    with busy(gateway, origin):
        assert gateway.process.wait(120) == 125
    assert_closed(gateway)
    assert origin.requests
    assert "Cannot write the audit log" in gateway.stderr
    assert "Traceback" not in gateway.stderr
    assert_accounted(gateway.folder, origin.requests, "cut-short")


# The small disk is seen only in this script's own mount namespace.
ON_A_SMALL_DISK = """
    size=$1 url=$2; shift 2
    mount -t tmpfs -o size=$size small disk || exit 99
    "$@" --listen 127.0.0.1:0 --run-dir disk/run &
    while [ ! -e disk/run/env ] && kill -0 $! 2>/dev/null; do sleep 0.1; done
    [ -e disk/run/env ] && (set -a; . disk/run/env; curl -s -Z -o /dev/null "$url")
    wait $!; status=$?
    cp -a disk/run kept
    exit $status
"""


def on_a_small_disk(tmp_path, ca, origin, size):
    (tmp_path / "disk").mkdir()
    policy = write_policy(tmp_path, {"allow": [f"api.test:{origin.port}"]}, ca)
    shell = ["unshare", "--map-root-user", "--mount", "sh", "-c", ON_A_SMALL_DISK, "sh"]
    url = origin.url("api.test", "/[1-4000]")
    run = execute([*shell, size, url, *EGRESS, "proxy", "--policy", policy], cwd=tmp_path)
    assert "No space left on device" in run.stderr
    assert "Traceback" not in run.stderr
    return run


def test_a_disk_that_fills_up_stops_the_run(tmp_path, ca, origin):
    assert on_a_small_disk(tmp_path, ca, origin, "1500k").status == 125
    assert 0 < len(origin.requests) < 4000
    assert_accounted(tmp_path / "kept", origin.requests, "cut-short")


@pytest.mark.parametrize("size", ["4k", "12k"])
def test_a_run_does_not_start_on_a_full_disk(tmp_path, ca, origin, size):
    assert on_a_small_disk(tmp_path, ca, origin, size).status in (2, 125)
    assert origin.received_nothing()


def test_failing_origins_are_told_apart_and_harm_no_other_request(proxy, make_origin):
    good, old = make_origin(), make_origin(http2=False)
    bad = [make_origin(certificate=kind) for kind in ("untrusted", "expired", "wrong-name")]
    gateway = proxy({"allow": [f"api.test:{each.port}" for each in (good, old, *bad)]})
    cases = [(good, "/fine", 200), (old, "/fine", 200), (old, "/reset", 502)]
    cases += [(each, "/private", 502) for each in bad]

    def get(case):
        origin, path, status = case
        response = gateway.request("GET", origin.url("api.test", path))
        assert (response.status, response.refusal) == (status, None)
        assert ("certificate" in response.text) == (origin in bad)

    with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        for origin, _ in itertools.product((good, old), range(50)):
            stalled = gateway.connection("api.test", origin.port)
            stack.callback(stalled.close)
            stalled.request("GET", "/stall")
        list(pool.map(get, cases * 20))
        cut = gateway.curl(old.url("api.test", "/reset?after=100000"))
        assert cut.status != 0
        gateway.stop()
    assert not any(each.raw.strip() for each in bad)
    assert_accounted(gateway.folder, good.requests + old.requests)
    outcomes = gateway.records("response")
    # After a reset on a kept connection, a request is sent once more, with a record of its own.
    assert len(outcomes) == len(gateway.records("request")) >= 100 + 120 + 1
    assert sum(record["error"] is None for record in outcomes) == 40


def test_uploads_to_a_stalled_origin_hold_up_no_others(proxy, ca, origin):
    body = b"ordinary words\n" * (MAX_WHOLE_BODY // 15)
    with SlowOrigin(ca) as stuck:
        gateway = proxy({"allow": [f"api.test:{each.port}" for each in (stuck, origin)]})
        with ExitStack() as stack:
            for _ in range(MAX_HELD_FOR_ONE_ORIGIN // MAX_WHOLE_BODY):
                client = gateway.connection("api.test", stuck.port)
                stack.callback(client.close)
                client.request("PUT", "/sink", body)
            url = origin.url("api.test", "/sink")
            assert gateway.request("PUT", url, body=body).text == str(len(body))
        assert_accounted(gateway.stop().folder, stuck.requests + origin.requests)
