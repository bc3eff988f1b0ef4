"""One sandbox of the API on each platform, and all that can be asked of it while it lives."""

import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.request import ProxyHandler, build_opener

import pytest

from egress import Sandbox
from tests.platforms.support import DIRECT, REFUSED, TIMED_OUT, TOKEN, user_of
from tests.rigs.machine import NODE
from tests.support.cli import egress, read_records
from tests.support.origin import Origin
from tests.support.routes import Reply
from tests.support.waiting import free_port, wait_for


@pytest.fixture(scope="module")
def host_server(ca):
    with Origin(ca) as server:
        yield server


@pytest.fixture(scope="module")
def owner(platform, ca, shared_origin, tmp_path_factory):
    platform.portal.serve(shared_origin)
    with user_of(platform, ca, tmp_path_factory.mktemp("live")) as user:
        yield user


@pytest.fixture(scope="module")
def live(owner, host_server):
    (owner.project / "notes").write_text("first\n")
    settings = {"workspace": owner.project, "host_ports": [host_server.plain_port]}
    settings |= {"uplink": owner.platform.uplink, "runtime": owner.platform.runtime}
    with Sandbox(owner.policy, **settings) as box:
        yield box
    assert egress("verify", box.run_dir).status == 0
    assert owner.remains() == []


@pytest.fixture
def box(live, owner, monkeypatch):
    owner.lend_to(monkeypatch)
    return live


def test_what_an_ordinary_container_reaches_is_out_of_reach(box, platform, origin):
    urls = [f"http://{platform.portal.address}/"]
    with ExitStack() as stack:
        # Under rootless Podman, an ordinary container takes its machine's address for its own.
        if platform.name not in ("local", "rootless-podman"):
            port = stack.enter_context(platform.machine.serving(origin.plain_port))
            urls.append(f"http://{NODE}:{port}/")
        with ThreadPoolExecutor() as threads:
            tries = [*threads.map(lambda url: box.exec([*DIRECT, "--max-time", "3", url]), urls)]
        assert {each.status for each in tries} <= {REFUSED, TIMED_OUT}, tries
        assert origin.received_nothing()
        control = platform.uncontained(*DIRECT, "--max-time", "60", *urls)
    assert control.stdout == "ok" * len(urls), control.stderr
    if platform.name != "kubernetes":
        stray = {"address": platform.portal.address, "decision": "deny"}
        wait_for(lambda: read_records(box.run_dir, "connection", **stray), "the tripwire's record")


def test_the_origin_gets_the_credential_and_nothing_else_has_it(box, owner, origin):
    dummy = box.exec("printenv API_TOKEN").text.strip()
    for route in ([], ["--noproxy", "*"]):
        header = f"Authorization: Bearer {dummy}"
        echoed = box.exec(["curl", "-sS", *route, "-H", header, "https://api.test/echo"])
        assert json.loads(echoed.stdout)["headers"]["authorization"] == f"Bearer {dummy}"
    assert [each.header("authorization") for each in origin.requests] == [f"Bearer {TOKEN}"] * 2

    inside = box.exec("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null")
    assert dummy.encode() in inside.stdout
    assert TOKEN.encode() not in inside.stdout
    stored = owner.all_that_is_stored(box.run_id)
    assert box.run_id in stored
    assert TOKEN not in stored
    kept = [path for path in box.run_dir.rglob("*") if path.is_file()]
    assert not [path for path in kept if TOKEN.encode() in path.read_bytes()]


def test_a_request_is_in_the_run_folder_when_it_reaches_the_origin(box, origin):
    def look(request):
        found = read_records(box.run_dir, "request", path=request.path, decision="allow")
        return Reply(f"{len(found)}\n")

    origin.routes["/recorded/*"] = look
    answers = box.exec("curl -sS --parallel 'https://api.test/recorded/[1-30]' 2>/dev/null")
    assert answers.text == "1\n" * 30


def test_a_host_is_refused_until_it_is_approved(box, origin):
    assert "host-not-allowed" in box.exec("curl -sS https://late.test/").text
    assert origin.received_nothing()
    approved = egress("approve", box.run_id, "late.test")
    assert approved.status == 0, approved.stderr
    assert box.exec("curl -sS https://late.test/").text == "ok"
    decided = read_records(box.run_dir, "request", host="late.test")
    assert [each["decision"] for each in decided] == ["deny", "allow"]


def test_a_listed_port_of_the_clients_machine_is_reached_and_another_is_not(
    box, host_server, origin
):
    def get(port):
        return box.exec(f"curl -sS --max-time 20 http://host.docker.internal:{port}/")

    assert get(host_server.plain_port).text == "ok"
    assert get(origin.plain_port).text != "ok"
    assert origin.received_nothing()


def test_a_published_port_leads_to_the_workloads_server(box):
    content, port = random.Random(1).randbytes(3 << 20), free_port()
    box.write_file("/tmp/site/file", content)
    box.exec("cd /tmp/site && exec python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 &")
    wait_for(lambda: box.exec([*DIRECT, "--head", "http://127.0.0.1:8000/"]).ok, "the server")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
    url = box.publish(8000, host_port=port)
    with build_opener(ProxyHandler({})).open(f"{url}/file", timeout=60) as answer:
        assert answer.read() == content


def test_streams_and_files_pass_byte_for_byte(box):
    content = random.Random(2).randbytes(5 << 20)
    result = box.exec("tee /tmp/copy; echo said >&2; exit 3", input=content)
    assert (result.status, result.stderr, result.stdout == content) == (3, b"said\n", True)
    assert box.read_file("/tmp/copy") == content
    assert box.exec(["no-such-command"]).status == 127


def test_a_commands_timeout_ends_it_and_what_it_started(box):
    other = int(box.exec("sleep 600 >/dev/null 2>&1 & echo $!").text)
    late = box.exec("sleep 600 & echo $!; wait", timeout=5)
    assert late.status == 124
    found = [box.exec(["cat", f"/proc/{pid}/cmdline"]).text for pid in (other, int(late.text))]
    assert found == ["sleep\x00600\x00", ""]


def test_the_workspace_goes_both_ways_while_the_sandbox_lives(box, owner):
    assert box.exec("cat notes && echo made > made").text == "first\n"
    assert not (owner.project / "made").exists()
    assert [change.path for change in box.apply().changes] == ["made"]
    assert (owner.project / "made").read_text() == "made\n"
    (owner.project / "notes").write_text("second\n")
    box.sync()
    assert box.exec("echo third >> notes && cat notes made").text == "second\nthird\nmade\n"


def test_the_start_record_says_where_the_run_is_and_what_is_weaker_there(box, platform):
    [start] = read_records(box.run_dir, "start")
    weaker = " ".join(start.get("weaker", ()))
    if platform.name == "kubernetes":
        assert start["backend"] == "kubernetes"
        assert weaker
    else:
        assert start["backend"] == "docker"
        assert ("Podman" if "podman" in platform.name else "Docker") in start["engine"]
        assert ("enforces no limit" in weaker) == ("rootless" in platform.name)
        assert bool(weaker) == ("rootless" in platform.name or platform.name == "gvisor")
