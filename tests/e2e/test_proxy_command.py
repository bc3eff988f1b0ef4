import base64
import secrets
import signal
import socket
import stat
from pathlib import Path

import pytest

from tests.support.cli import egress
from tests.support.proxy import RunningProxy
from tests.support.waiting import wait_for


def child_of(gateway):
    pid = gateway.process.pid
    (child,) = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return Path("/proc", child)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_seals_the_log(proxy, origin, number):
    gateway = proxy({"allow": [f"api.test:{origin.port}"]})
    gateway.request("POST", origin.url("api.test"), body=b"x" * 1000)
    gateway.process.send_signal(number)
    assert gateway.process.wait(60) == 0
    (end,) = gateway.records("end")
    assert end["totals"]["hosts"]["api.test"]["bytes_up"] > 1000
    assert egress("verify", gateway.folder).status == 0
    assert stat.S_IMODE(gateway.folder.stat().st_mode) == 0o700


@pytest.mark.parametrize("name", ["plain", "R&D files", 'it\'s $HOME;`x` (1) \\ "é"'])
def test_a_shell_can_source_the_settings(ca, origin, tmp_path, name):
    (tmp_path / name).mkdir()
    with RunningProxy(tmp_path / name, ca, {"allow": [f"api.test:{origin.port}"]}) as gateway:
        script = f'set -ae; . "$0"; curl -sS {origin.url("api.test")}'
        done = gateway.run(
            "sh", "-c", script, gateway.folder / "env", env=dict.fromkeys(gateway.env)
        )
        assert (done.stdout, done.stderr) == ("ok", "")
        assert f"HTTPS_PROXY={gateway.url}\n" in (gateway.folder / "env").read_text()


def test_the_real_value_is_only_in_the_gateways_memory(proxy):
    real = secrets.token_urlsafe(30)
    gateway = proxy({"credentials": {"TOKEN": {"hosts": ["api.test"]}}}, env={"TOKEN": real})
    child = child_of(gateway)
    places = [child / "environ", child / "cmdline", *gateway.folder.rglob("*")]
    assert [p for p in places if p.is_file() and real.encode() in p.read_bytes()] == []


def test_action_stop_ends_it_with_123(proxy, origin):
    policy = {"credentials": {"TOKEN": {"hosts": ["api.test"]}}, "leaks": {"action": "stop"}}
    gateway = proxy(policy, env={"TOKEN": secrets.token_urlsafe(30)})
    assert gateway.request("GET", origin.url("attacker.test", f"/{gateway.dummy('TOKEN')}")).refusal
    assert gateway.process.wait(60) == 123
    assert gateway.records("end")[0]["outcome"] == "stopped"


def test_when_the_command_is_killed_the_gateway_stops_itself(proxy):
    gateway = proxy({})
    child = child_of(gateway)
    gateway.process.kill()

    def gone():
        try:
            return "State:\tZ" in (child / "status").read_text()
        except OSError:
            return True

    wait_for(gone)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(gateway.address)
    verdict = egress("verify", gateway.folder)
    assert (verdict.status, "cut short" in verdict.stdout + verdict.stderr) == (1, True)


def test_an_open_address_demands_a_password(tmp_path):
    done = egress("proxy", "--listen", "0.0.0.0:0", "--run-dir", tmp_path / "run")
    assert (done.status, "EGRESS_PROXY_PASSWORD" in done.stderr) == (2, True)
    assert not (tmp_path / "run").exists()


def test_the_password_is_checked_and_goes_no_further(proxy, origin):
    password, url = secrets.token_hex(12), origin.url("api.test", scheme="http")
    gateway = proxy({"allow": [url]}, env={"EGRESS_PROXY_PASSWORD": password})
    assert gateway.request("GET", url).status == 407
    assert origin.received_nothing()
    login = base64.b64encode(f"me:{password}".encode()).decode()
    assert gateway.request("GET", url, {"Proxy-Authorization": f"Basic {login}"}).status == 200
    assert login.encode() not in origin.raw
    assert password not in gateway.log + str(gateway.env)


def test_bad_input_names_its_cause_and_leaves_no_run_behind(tmp_path):
    (tmp_path / "ca.pem").write_text("not a certificate")
    (tmp_path / "ca.yaml").write_text("upstream: {ca: ca.pem}")
    (tmp_path / "unset.yaml").write_text("credentials: {NOT_SET_HERE: {hosts: [api.test]}}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, cause in [
            (["--listen", "nowhere"], "IP address and a port"),
            (["--listen", f"127.0.0.1:{taken.getsockname()[1]}"], "in use"),
            (["--policy", tmp_path / "ca.yaml"], "no PEM certificate"),
            (["--policy", tmp_path / "unset.yaml"], "NOT_SET_HERE"),
        ]:
            done = egress("proxy", "--run-dir", tmp_path / "run", *flags)
            assert (done.status, cause in done.stderr) == (2, True), done.stderr
            assert "Traceback" not in done.stderr
            assert not (tmp_path / "run").exists()


def test_a_run_folder_may_be_deeper_than_a_sockets_name(tmp_path, ca):
    deep = tmp_path / ("a" * 120)
    deep.mkdir()
    with RunningProxy(deep, ca, {}) as gateway:
        assert egress("approve", gateway.folder, "docs.test").status == 0
