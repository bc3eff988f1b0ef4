"""Runs side by side know nothing of each other, and runs in a row leave nothing."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from egress import Sandbox
from tests.backends.docker.support import remains
from tests.load.accounts import assert_accounted
from tests.support.cli import read_records, write_policy
from tests.support.docker import docker

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1800)]

AT_ONCE, IN_A_ROW = 20, 60
WORK = """
    curl -sS -H "Authorization: Bearer $KEY" https://$1/echo; echo
    curl -sS https://$2/; echo
    curl -sS --max-time 60 --proxy $3 https://$2/ 2>&1
"""


def volumes_of(run):
    names = docker("ps", "-aq", "-f", f"label=egress.run={run}").split()
    return docker("inspect", "-f", "{{range .Mounts}}{{.Name}} {{end}}", *names).split()


def test_twenty_sandboxes_at_once_each_keep_their_own_policy_credential_and_log(
    tmp_path, monkeypatch, ca, portal, origin, default_image
):
    portal.serve(origin)
    hosts = [f"api{number}.test" for number in range(AT_ONCE)]
    keys, boxes = [secrets.token_hex(20) for _ in hosts], []
    for number, host in enumerate(hosts):
        (folder := tmp_path / host).mkdir()
        monkeypatch.setenv(f"KEY_{number}", keys[number])
        credential = {"from": f"env:KEY_{number}", "hosts": [host]}
        policy = {"allow": [host], "credentials": {"KEY": credential}}
        path = write_policy(folder, policy, ca, portal.address, hosts)
        boxes.append(Sandbox(path, run_dir=folder / "run", uplink=portal.network))

    def work(number):
        command = ["sh", "-c", WORK, "sh", hosts[number], hosts[number - 1], proxies[number - 1]]
        return boxes[number].exec(command).text

    with ThreadPoolExecutor(AT_ONCE) as pool, ExitStack() as stack:
        stack.callback(lambda: list(pool.map(Sandbox.close, boxes)))
        for starting in [pool.submit(box.start) for box in boxes]:
            starting.exception()
        proxies = list(pool.map(lambda box: box.exec("echo $HTTPS_PROXY").text.strip(), boxes))
        outputs = list(pool.map(work, range(AT_ONCE)))
        volumes = {v for box in boxes for v in volumes_of(read_records(box.run_dir)[0]["run"])}

    assert len(set(proxies)) == len(origin.requests) == AT_ONCE
    for number, (host, box, output) in enumerate(zip(hosts, boxes, outputs, strict=True)):
        (arrived,) = [request for request in origin.requests if request.host == host]
        assert arrived.header("authorization") == f"Bearer {keys[number]}"
        assert not any(key in output for key in keys)
        assert_accounted(box.run_dir, [arrived])
        requests = [(r["host"], r["reason"]) for r in read_records(box.run_dir, "request")]
        assert requests == [(host, None), (hosts[number - 1], "host-not-allowed")]
        assert read_records(box.run_dir, "connection", reason="direct-connection")
    assert remains() == []
    assert not volumes & set(docker("volume", "ls", "-q").split())


def test_sixty_runs_in_a_row_fit_in_an_address_range_for_four(
    monkeypatch, run_sandboxed, portal, origin
):
    portal.serve(origin)
    monkeypatch.setenv("EGRESS_ADDRESS_POOL", f"198.18.{int(portal.name[-2:], 16)}.0/24")
    for number in range(IN_A_ROW):
        origin.forget()
        host, before = f"api{number}.test", f"api{number - 1}.test"
        urls = [f"https://{name}/" for name in (host, before)]
        run = run_sandboxed({"allow": [host]}, "curl", "-sS", *urls, hosts=[before])
        assert run.status == 0, run.stderr
        assert [request.host for request in origin.requests] == [host]
        assert_accounted(run.folder, origin.requests)
    assert remains() == []
