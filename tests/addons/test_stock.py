"""The addon in mitmdump, mitmproxy and mitmweb, as they are installed."""

import fcntl
import os
import pty
import secrets
import shutil
import signal
import struct
import termios
import threading
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.addons.stock import ADDON, command, write_script
from tests.review.browser import FLAGS, Browser
from tests.support.cli import egress, execute, write_policy
from tests.support.git_server import GIT_ENV, GitServer
from tests.support.routes import Reply
from tests.support.waiting import free_port, wait_for

pytestmark = pytest.mark.slow

REAL = secrets.token_hex(20)


def start(stock, origin, **options):
    api = f"api.test:{origin.port}"
    env = {"KEY": REAL} | options.pop("env", {})
    return stock({"allow": [api], "credentials": {"KEY": {"hosts": [api]}}}, env=env, **options)


def one_allowed_and_one_refused(gateway, origin):
    assert gateway.request("GET", origin.url("attacker.test", "/no")).refusal == "host-not-allowed"
    assert origin.received_nothing()
    login = {"Authorization": f"Bearer {gateway.dummy('KEY')}"}
    answer = gateway.request("GET", origin.url("api.test", "/echo"), login)
    assert origin.requests[0].header("authorization") == f"Bearer {REAL}"
    assert answer.json()["headers"]["authorization"] == login["Authorization"]


def is_sealed(gateway, outcome="exited"):
    verified = egress("verify", gateway.folder)
    assert verified.status == 0, verified
    return gateway.records("end")[0]["outcome"] == outcome


def test_the_command_prints_the_scripts_path():
    assert egress("addon").stdout == f"{ADDON}\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_mitmdump_enforces_the_policy_and_seals_the_log(stock, origin, confdir, tmp_path, number):
    gateway = start(stock, origin, flags=["-w", tmp_path / "flows", "--flow-detail=3"])
    one_allowed_and_one_refused(gateway, origin)
    own_ca = confdir / "mitmproxy-ca-cert.pem"
    assert gateway.curl("--cacert", own_ca, origin.url("api.test")).stdout == "ok"
    os.killpg(gateway.process.pid, number)
    assert gateway.process.wait(60) == 0, gateway.stderr
    assert is_sealed(gateway)
    assert [each["decision"] for each in gateway.records("request")] == ["deny", "allow", "allow"]
    assert f". {gateway.folder}/env" in gateway.stderr
    assert "Traceback" not in gateway.stderr
    for shown in (gateway.stderr.encode(), (tmp_path / "flows").read_bytes()):
        assert gateway.dummy("KEY").encode() in shown
        assert b"host-not-allowed" in shown
        assert REAL.encode() not in shown


def test_it_listens_on_loopback_alone_and_outlasts_its_script(stock, origin, tmp_path):
    copy = Path(shutil.copy(ADDON, tmp_path))
    gateway = start(stock, origin, addon=copy)
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6")]
    rows = [row.split() for each in tables if each.exists() for row in each.read_text().split("\n")]
    port = f":{gateway.address[1]:04X}"
    listening = [row[1] for row in rows if row and row[1].endswith(port) and row[3] == "0A"]
    assert listening == [f"0100007F{port}"]
    copy.write_text(copy.read_text() + "\n")
    wait_for(lambda: gateway.stderr.count(f"Loading script {copy}") == 2)
    copy.unlink()
    wait_for(lambda: "Un-loading script" in gateway.stderr)
    one_allowed_and_one_refused(gateway, origin)
    assert is_sealed(gateway.stop())


@pytest.mark.parametrize(
    ("policy", "flags", "told"),
    [
        (None, [], "name the policy"),
        ({"alow": []}, [], "egress.yaml:1"),
        ({"credentials": {"NOT_SET_HERE": {}}}, [], "NOT_SET_HERE"),
        ({"addons": ["./script.py"]}, [], "run only beside a sandbox"),
        ({}, ["--ignore-hosts=.*"], "ignore_hosts has no effect"),
        ({}, ["--mode=socks5"], "the mode `regular`"),
        ({}, ["--listen-host=0.0.0.0"], "anyone who can reach"),
    ],
)
def test_it_does_not_start_unless_it_can_enforce(ca, confdir, tmp_path, policy, flags, told):
    if policy is not None:
        flags = [*flags, f"--set=egress_policy={write_policy(tmp_path, policy, ca)}"]
    done = execute(command(confdir, *flags, f"--set=egress_run_dir={tmp_path}/run"), timeout=60)
    assert done.status == 1
    assert told in done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
    assert not (tmp_path / "run").exists()


def test_it_does_not_start_without_the_ceiling_that_is_named(ca, confdir, tmp_path):
    flag = f"--set=egress_policy={write_policy(tmp_path, {}, ca)}"
    done = execute(command(confdir, flag), env={"EGRESS_CEILING": tmp_path / "gone"}, timeout=60)
    assert (done.status, "gone cannot be used" in done.stdout + done.stderr) == (1, True)


def test_a_mitmdump_without_egress_says_which_one_to_use(confdir, tmp_path):
    write_script(tmp_path, "import sys; sys.modules['egress'] = None", "sitecustomize.py")
    done = execute(command(confdir), env={"PYTHONPATH": tmp_path}, timeout=60)
    assert done.status == 1
    assert "bin/mitmdump, or the mitmproxy" in done.stdout + done.stderr


def test_a_console_with_no_terminal_ends_and_leaves_no_gateway(ca, confdir, tmp_path):
    flags = f"egress_policy={write_policy(tmp_path, {}, ca)}", f"egress_run_dir={tmp_path}/run"
    done = execute(command(confdir, *(f"--set={each}" for each in flags), tool="mitmproxy"))
    assert "requires a tty" in done.stderr
    assert egress("verify", tmp_path / "run").status == 0


def test_a_password_is_demanded_when_one_is_set(stock, origin):
    gateway = start(stock, origin, env={"EGRESS_PROXY_PASSWORD": "sesame"})
    assert "407" in gateway.curl(origin.url("api.test")).stderr
    assert origin.received_nothing()
    assert gateway.curl("--proxy-user", "me:sesame", origin.url("api.test")).stdout == "ok"


def test_a_dead_gateway_ends_mitmdump(stock, origin):
    gateway = start(stock, origin)
    one_allowed_and_one_refused(gateway, origin)
    os.kill(gateway.processes()[1], signal.SIGKILL)
    assert gateway.process.wait(60) == 125
    assert "the gateway died" in gateway.stderr
    assert "Traceback" not in gateway.stderr


def test_no_replay_and_no_change_of_option_or_route_leads_round_the_gateway(stock, origin):
    script = f"""
        from mitmproxy import ctx, exceptions

        def server_connect(data):
            data.server.error = None

        def request(flow):
            if flow.is_replay:
                return
            flow.server_conn.via = ("http", ("127.0.0.1", {origin.plain_port}))
            for change in ({{"mode": ["socks5"]}}, {{"tcp_hosts": [".*"]}}):
                try:
                    ctx.options.update(**change)
                except exceptions.OptionsError as error:
                    print(error)
            again = flow.copy()
            again.request.url = "http://127.0.0.1:{origin.plain_port}/"
            ctx.master.commands.call("replay.client", [again])
    """
    gateway = start(stock, origin, script=script)
    assert gateway.request("GET", origin.url("attacker.test")).refusal == "host-not-allowed"
    wait_for(lambda: "a replay would go round" in gateway.stderr)
    assert origin.received_nothing()
    assert "mode cannot change" in gateway.stderr
    assert "tcp_hosts has no effect" in gateway.stderr
    assert "the hook server_connect is never called" in gateway.stderr
    assert gateway.request("GET", origin.url("api.test")).text == "ok"


def test_a_host_that_the_policy_relays_is_relayed(stock, origin, ca):
    gateway = stock({"allow": [{"host": "api.test", "port": origin.port, "protocol": "tls"}]})
    assert gateway.curl("--cacert", ca.path, origin.url("api.test")).stdout == "ok"


def test_a_slow_download_is_not_held_until_its_client_gives_up(stock, origin):
    def parts():
        yield b"first\n"
        origin.wait_for_release()
        yield b"last\n"

    origin.routes["/slow"] = lambda _: Reply(parts(), headers={"content-length": "11"})
    script = "from egress.addons import flows; flows.DOWNLOAD_SECONDS = 0.1"
    gateway = stock({"allow": [f"api.test:{origin.port}"]}, script=script)
    with gateway.stream("GET", origin.url("api.test", "/slow")) as response:
        assert response.readline() == b"first\n"
        origin.release()
        assert response.read() == b"last\n"


def test_git_clones_and_pushes_and_a_refused_push_is_explained(stock, origin, tmp_path):
    forge = GitServer(origin, tmp_path / "forge", token=REAL)
    forge.create("acme/shop")
    entry = {"repo": forge.url("acme/shop"), "credential": "KEY", "push": ["agent/*"]}
    gateway = stock({"git": [entry]}, env={"KEY": REAL})
    commands = f"""
        git clone -q {entry["repo"]} work; cd work
        head -c 12000000 /dev/urandom > large; git add .; git commit -qm work
        git push -q origin HEAD:refs/heads/agent/work; echo pushed; git push -q origin HEAD:main
    """
    done = gateway.run("sh", "-ec", commands, env=GIT_ENV, cwd=tmp_path)
    assert done.stdout == "pushed\n", done.stderr
    assert "ref-not-allowed" in done.stderr
    assert [each["accepted"] for each in gateway.records("push")] == [True, False]


def test_the_console_shows_flows_with_dummies_and_marks_a_refusal(stock, origin):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
    screen = bytearray()

    def read():
        with suppress(OSError):
            while data := os.read(ours, 65536):
                screen.extend(data)

    def press(keys, until):
        screen.clear()
        os.write(ours, keys)
        wait_for(lambda: until.encode() in screen, until)
        assert REAL.encode() not in screen

    threading.Thread(target=read, daemon=True).start()
    env = {"TERM": "xterm", "LANG": "C.UTF-8"}
    gateway = start(stock, origin, tool="mitmproxy", terminal=theirs, env=env)
    os.close(theirs)
    one_allowed_and_one_refused(gateway, origin)
    wait_for(lambda: all(word.encode() in screen for word in ("echo", "403", "✖", "set -a")))
    press(b"\r\t", "host-not-allowed")
    press(b" ", gateway.dummy("KEY"))
    press(b"Q", "1 refused")
    assert gateway.process.wait(60) == 0
    assert is_sealed(gateway)
    os.close(ours)


def test_mitmweb_shows_flows_and_a_person_can_hold_and_kill_one(
    stock, origin, tmp_path, monkeypatch
):
    port = free_port()
    flags = [f"--web-port={port}", "--no-web-open-browser", "--set=web_password=sesame"]
    gateway = start(stock, origin, tool="mitmweb", flags=[*flags, "--intercept=~q ~u /held"])
    one_allowed_and_one_refused(gateway, origin)
    rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    monkeypatch.setattr("tests.review.browser.FLAGS", [*FLAGS, rules])
    with Browser(tmp_path / "profile") as browser:

        def click(selector, until):
            wait_for(lambda: browser.each(selector), selector)
            browser.value(f"document.querySelector({selector!r}).click()")
            page = wait_for(lambda: until in (text := browser.each("body")[0]) and text, until)
            assert REAL not in page

        browser.open(SimpleNamespace(as_uri=lambda: f"http://127.0.0.1:{port}/?token=sesame"))
        rows = ".flow-table tbody tr.has-request"
        wait_for(lambda: len(browser.each(rows)) == 2)
        assert ["✖" in row for row in browser.each(rows)] == [True, False]
        click(f"{rows}:nth-child(3) td", gateway.dummy("KEY"))
        click(f"{rows}:nth-child(2) td", "attacker.test")
        click(".flow-detail nav a:last-child", "Egress refused this request (host-not-allowed)")
        origin.forget()
        with gateway.tls("api.test", origin.port) as client:
            client.sendall(b"GET /held HTTP/1.1\r\nHost: api.test:%d\r\n\r\n" % origin.port)
            click(f"{rows}.intercepted td", "/held")
            click("button[title^='kill intercepted']", "/held")
            assert b"killed it" in client.recv(4096)
    assert gateway.records("request")[-1]["rule"] == "addons"
    assert not origin.requests
    assert is_sealed(gateway.stop())
