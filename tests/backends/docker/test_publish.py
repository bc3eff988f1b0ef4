"""A sandbox's servers, reached from the host."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from egress import Sandbox
from egress.launch.whereabouts import user_name
from tests.backends.docker import dev_server
from tests.backends.docker.support import container, inspect, python, remains, running
from tests.review.browser import Browser
from tests.support.cli import egress, execute, read_records
from tests.support.docker import docker
from tests.support.named import detached, kill_holder, listed, removing_sandboxes
from tests.support.waiting import free_port, wait_for

pytestmark = pytest.mark.usefixtures("default_image")
SERVER = Path(dev_server.__file__).read_text()
SERVERS = {4001: "127.0.0.1", 4002: "::1", 4003: "0.0.0.0"}


def exchange(host_port, data, address="127.0.0.1"):
    with socket.create_connection((address, host_port), timeout=60) as client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return client.makefile("rb").read()


def is_shut(host_port, address="127.0.0.1"):
    try:
        socket.create_connection((address, host_port), timeout=60).close()
    except ConnectionRefusedError:
        return True
    return False


def serve(box, kind, address, port):
    box.write_file("/tmp/server.py", SERVER)
    assert box.exec(f"python3 /tmp/server.py {kind} {address} {port} >/dev/null 2>&1 &").ok


@pytest.fixture(scope="module")
def host_ports():
    return {port: free_port() for port in (*SERVERS, 3000)}


@pytest.fixture(scope="module")
def box(default_image, host_ports):
    publish = [f"{host_port}:{port}" for port, host_port in host_ports.items()]
    with Sandbox({"sandbox": {"publish": publish}}) as box:
        for port, address in SERVERS.items():
            serve(box, "reverse", address, port)
            wait_for(lambda port=port: exchange(host_ports[port], b"ab"), "the server")
        yield box


@pytest.mark.parametrize("port", SERVERS)
@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_server_is_reached_wherever_it_listens(box, host_ports, port, address):
    assert exchange(host_ports[port], b"abc", address) == b"cba"


def test_the_host_listens_on_those_two_addresses_alone(box, host_ports):
    assert is_shut(host_ports[4003], "127.0.0.2")


def test_large_and_many_transfers_arrive_whole_after_a_half_close(box, host_ports):
    bodies = [os.urandom(size) for size in (40 * 2**20, *range(1, 40))]
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda body: exchange(host_ports[4001], body)[::-1] == body, bodies)
        assert all(answers)


def test_a_browser_waits_for_the_server_and_then_uses_its_websocket(box, host_ports, tmp_path):
    with Browser(tmp_path) as browser:
        browser.open(f"http://localhost:{host_ports[3000]}/")
        assert "listens on port 3000 yet" in browser.value("document.body.innerText")
        serve(box, "page", "::1", 3000)
        wait_for(lambda: browser.title() == "got ping", "the WebSocket's answer")


def test_the_start_record_has_the_ports_and_their_use_raises_no_alarm(box, host_ports):
    assert exchange(host_ports[4002], b"ab") == b"ba"
    (start,) = read_records(box.run_dir, "start")
    assert {p["port"]: p["host_port"] for p in start["grants"]["publish"]} == host_ports
    # The control: the tripwire reports in order, so it has reported all that came before this.
    python(
        box, "import os, socket; socket.socket().connect_ex((socket.gethostbyname('a.test'), 9))"
    )
    attempts = wait_for(lambda: read_records(box.run_dir, "connection"), "the control")
    assert {each["port"] for each in attempts} == {9}


def test_the_workload_finds_no_process_port_or_socket_of_the_relay(box):
    run = read_records(box.run_dir, "start")[0]["run"]
    host = inspect(run, "loopback")["HostConfig"]
    assert (host["PidMode"], host["CapDrop"], host["ReadonlyRootfs"]) == ("", ["ALL"], True)
    assert "in_container.loopback" in execute(["docker", "top", container(run, "loopback")]).stdout
    assert "in_container.loopback" not in box.exec("cat /proc/[0-9]*/cmdline").text
    assert not box.exec("test -e /egress/loopback").ok


def test_a_busy_port_is_an_error_before_anything_starts(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        run = egress("run", "--publish", port, "--run-dir", tmp_path / "run", "--", "echo", "ran")
    assert (run.status, run.stdout, (tmp_path / "run").exists()) == (125, "", False)
    assert f"cannot publish on localhost:{port}: another program" in run.stderr


def test_an_unnamed_run_is_published_by_its_id_until_it_ends(tmp_path):
    first, later = free_port(), free_port()
    script = "echo up; python3 -m http.server 8000 2>/dev/null >&2 & read -r line"
    with running(tmp_path / "run", script, "--publish", f"{first}:8000") as run:
        for _ in range(2):
            told = egress("publish", run.run_id, f"{later}:8000")
            assert (told.status, told.stdout) == (0, f"http://localhost:{later}\n")
        for port in (first, later):
            wait_for(lambda port=port: b"200 OK" in exchange(port, b"GET / HTTP/1.0\r\n\r\n"))
        terminal = run.communicate("\n", timeout=120)[1]
    assert (run.returncode, is_shut(first), is_shut(later)) == (0, True, True)
    assert all(f"port 8000 is at http://localhost:{port}" in terminal for port in (first, later))
    (grant,) = read_records(run.folder, "grant")
    assert (grant["action"], grant["rule"], grant["user"]) == (
        "publish",
        f"{later}:8000",
        user_name(),
    )
    verdict = json.loads(egress("verify", "--json", run.folder).stdout)
    assert (verdict["ok"], [each["host_port"] for each in verdict["published"]]) == (
        True,
        [first, later],
    )
    assert [each for each in remains() if run.run_id in str(each)] == []


def test_a_named_sandboxes_port_dies_with_its_holder_and_returns_at_its_next_start():
    kept, once = free_port(), free_port()
    server = ["--", "python3", "-c", SERVER, "reverse", "127.0.0.1", "4001"]
    with removing_sandboxes():
        first = detached("shop", "--publish", f"{kept}:4001", *server)
        assert f"http://localhost:{kept}" in first.stderr
        assert egress("publish", "shop", f"{once}:4001").status == 0
        wait_for(lambda: exchange(once, b"ab") == b"ba", "the server")
        assert listed("shop")["ports"] == [[kept, 4001], [once, 4001]]
        taken = egress("publish", "shop", f"{kept}:80")
        assert (taken.status, "already leads to" in taken.stderr) == (2, True)
        relay = container(listed("shop")["run"], "loopback")
        kill_holder("shop")
        wait_for(lambda: is_shut(kept) and is_shut(once), "the ports to close")
        wait_for(lambda: not docker("ps", "-q", "--filter", f"name={relay}"), "the relay's end")
        detached("shop", *server)
        wait_for(lambda: exchange(kept, b"ab") == b"ba", "the server")
        assert is_shut(once)
        assert egress("stop", "shop").status == 0
        assert is_shut(kept)
        assert egress("verify", "--json", "shop").json()["previous"]["cause"] == "linked"
