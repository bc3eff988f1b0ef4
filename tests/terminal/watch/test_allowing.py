"""The view's keys, against a real gateway."""

import getpass
import os
import secrets
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partialmethod
from pathlib import Path

import pytest
import yaml

from egress.gateway.control import CONTROL_SOCKET
from egress.launch.prepare import Prepared
from egress.launch.proxy import Proxy
from egress.policyfile.load import load_policy
from egress.terminal.watch import app, watched
from egress.terminal.watch.row_list import RowList
from egress.unix_sockets import socket_address
from tests.support.cli import egress, execute, read_env, read_records, write_policy

pytestmark = pytest.mark.slow
USER = getpass.getuser()


def grants(folder):
    return [(r["action"], r["rule"], r["user"]) for r in read_records(folder, "grant")]


def test_once_then_for_the_run_then_revoked(proxy, origin, view):
    gateway = proxy({}, hosts=["docs.test"])
    url, rule = origin.url("docs.test"), f"docs.test:{origin.port}"

    def refusals(times):
        return [gateway.request("GET", url).refusal for _ in range(times)]

    shown = view(gateway.folder)
    assert refusals(1) == ["host-not-allowed"]
    shown.shows("● live", "1 request 1 refused")
    shown.press("o", "r", "g", "up")  # With nothing selected, these do nothing.
    shown.shows(f"Allow {rule}?", "o once r for this run g for good")
    assert (refusals(1), grants(gateway.folder)) == (["host-not-allowed"], [])
    assert origin.received_nothing()

    shown.press("o")
    shown.shows(f"Approved {rule} for one request")
    assert refusals(2) == [None, "host-not-allowed"]
    assert len(origin.requests) == 1
    shown.shows("o once")

    shown.press("r")
    shown.shows(f"{rule} is now approved by {USER}, for the rest of the run")
    assert refusals(2) == [None, None]

    shown.press("5", "up", "x")
    shown.shows(f"Revoked {rule}", "no longer in force")
    origin.forget()
    assert (refusals(1), origin.received_nothing()) == (["host-not-allowed"], True)
    assert grants(gateway.folder) == [("approve", rule, USER)] * 2 + [("revoke", rule, USER)]
    gateway.stop()
    shown.press("2", "up")
    shown.shows("ended: exited", "The run has ended.", "4 times")
    assert "o once" not in shown.text
    assert egress("verify", gateway.folder).status == 0


def test_for_good_grants_no_more_than_its_line_and_edits_nothing(proxy, origin, view):
    reading = {"host": "api.test", "port": origin.port, "methods": ["GET"]}
    gateway = proxy({"allow": [reading]})
    before = gateway.policy.read_bytes()

    def refusals(gateway):
        asked = [("POST", "/a*b"), ("POST", "/axb"), ("POST", "/a*b/c"), ("PUT", "/a*b")]
        return [gateway.request(m, origin.url("api.test", path)).refusal for m, path in asked]

    assert gateway.request("POST", origin.url("api.test", "/a*b")).refusal
    shown = view(gateway.folder)
    shown.shows("1 refused")
    rule = f"{{host: api.test, port: {origin.port}, methods: [POST], paths: [/a%2Ab]}}"
    shown.run(shown.pilot.click(RowList, offset=(5, 1)))
    shown.shows(f"Allow {rule}?")
    assert origin.received_nothing()
    shown.press("g")
    shown.shows("To keep it", f"allow: [{rule}]")
    live = refusals(gateway)
    assert [each is None for each in live] == [True, False, False, False]
    (((said, _), (line,)),) = shown.app.kept.items()
    assert str(gateway.policy) in said
    assert (gateway.policy.read_bytes(), grants(gateway.folder)) == (
        before,
        [("approve", rule, USER)],
    )
    assert refusals(proxy({"allow": [reading, *yaml.safe_load(line)["allow"]]})) == live


def test_what_no_grant_lifts_has_no_key_and_says_why(proxy, origin, view):
    policy = {
        "allow": [
            {"host": "api.test", "port": origin.port, "max_rate": "1/h", "max_upload": "1MB"}
        ],
        "deny": ["bad.test"],
        "credentials": {"TOKEN": {"hosts": ["other.test"]}},
    }
    gateway = proxy(policy, env={"TOKEN": secrets.token_urlsafe(30)})
    shown, dummy = view(gateway.folder), gateway.dummy("TOKEN")
    shown.shows("0 B of 1 MB", "0 of 1/h")
    assert gateway.request("POST", origin.url("api.test"), body=b"a" * 300_000).status == 200
    shown.shows("KB of 1 MB", "1 of 1/h")
    origin.forget()
    cases = [
        ("bad.test", None, "No grant lifts a deny rule"),
        ("api.test", None, "No grant lifts a budget"),
        ("api.test", dummy, "No grant lets a secret out"),
        ("attacker.test", dummy, "A secret was being sent to this host"),
        ("attacker.test", None, "A secret was being sent to this host"),
    ]
    for number, (host, body, why) in enumerate(cases, 1):
        assert gateway.request("POST", origin.url(host), body=body).refusal
        shown.press("escape")
        shown.shows(f"{number} refused")
        shown.press("up", "o", "r", "g")
        shown.shows(why)
        assert ("for this run" in shown.text, "allow: [" in shown.text) == (False, False)
    assert (grants(gateway.folder), origin.received_nothing()) == ([], True)


def test_a_key_stays_with_its_row_while_others_come(proxy, origin, view, monkeypatch):
    monkeypatch.setattr("egress.terminal.watch.activity.MAX_ROWS", 5)
    gateway = proxy({})
    shown = view(gateway.folder)
    gateway.request("GET", "http://first.test/")
    shown.shows("1 refused")
    shown.press("up")
    place = shown.lines.index(shown.selected)
    for number in range(30):
        gateway.request("GET", f"http://later{number}.test/")
    shown.shows("31 refused")
    assert shown.lines.index(shown.selected) == place
    shown.press("r")
    shown.shows("Approved")
    assert grants(gateway.folder) == [("approve", "http://first.test", USER)]

    # The latest row is another by the time that the two keys come.
    monkeypatch.setattr(app, "SETTLE_SECONDS", 3600)
    shown.press("2", "up", "r")
    shown.shows("Look, then press the key again")
    assert len(grants(gateway.folder)) == 1


def test_a_rule_that_is_partly_out_of_sight_cannot_be_allowed(proxy, view):
    gateway = proxy({"allow": [{"host": "api.test", "protocol": "http", "paths": ["/a"]}]})
    gateway.request("GET", "http://api.test/" + "long/" * 250 + "end")
    shown = view(gateway.folder)
    shown.shows("1 refused")
    shown.press("up", "r")
    shown.shows("Enlarge the window")
    assert grants(gateway.folder) == []
    shown.run(shown.pilot.resize_terminal(160, 50))
    shown.shows("/end]}?", "r for this run")


def test_stuck_callers_do_not_hold_up_the_gateway_nor_a_stuck_gateway_the_view(
    proxy, origin, view, monkeypatch
):
    monkeypatch.setattr(watched, "GATEWAY_SECONDS", 0.2)
    gateway = proxy({"allow": [f"api.test:{origin.port}"]})
    with ExitStack() as stack, socket_address(gateway.folder / CONTROL_SOCKET) as address:
        for sent in (b"", b'{"type":', b'{"type":"GetStatus"}\n', b"nonsense\n") * 10:
            caller = stack.enter_context(socket.socket(socket.AF_UNIX))
            caller.connect(address)
            caller.sendall(sent)
        assert gateway.request("GET", origin.url("api.test")).status == 200
        shown = view(gateway.folder)
        shown.shows("● live", "1 request")
    pid = gateway.process.pid
    child = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
    os.kill(child, signal.SIGSTOP)
    try:
        shown.shows("the gateway does not answer")
        shown.press("3")
        shown.shows("No leaks found.")
    finally:
        os.kill(child, signal.SIGCONT)
    shown.shows("● live")
    assert "Traceback" not in gateway.stderr
    os.kill(child, signal.SIGKILL)
    shown.shows("ended: cut short")
    assert {r["event"] for r in gateway.records()} <= {"start", "request", "response", "checkpoint"}


@pytest.fixture
def asking(tmp_path, ca, origin, monkeypatch):
    """A gateway that asks, with no terminal of its own. Gives its folder, and a way to fetch."""
    monkeypatch.setenv("TOKEN", secrets.token_urlsafe(30))
    monkeypatch.setattr(Prepared, "launch", partialmethod(Prepared.launch, ask_seconds=100))
    given = {"credentials": {"TOKEN": {"hosts": ["api.test"]}}}
    policy = load_policy(write_policy(tmp_path, given, ca, hosts=["docs.test", "more.test"]))
    folder = tmp_path / "run"
    with ThreadPoolExecutor() as pool, Proxy(policy, "127.0.0.1:0", folder):

        def fetch(host, *flags):
            command = ["curl", "-so", "/dev/null", "-w", "%{http_code}", *flags, origin.url(host)]
            return pool.submit(lambda: execute(command, env=read_env(folder)).stdout)

        yield folder, fetch


@pytest.mark.parametrize(
    ("key", "status", "then"),
    [("o", "200", "asked"), ("r", "200", "200"), ("g", "200", "200"), ("n", "403", "403")],
)
def test_a_question_is_answered_in_any_view(asking, origin, view, key, status, then):
    folder, fetch = asking
    first, waiting = view(folder), fetch("docs.test")
    first.shows(f"The workload wants GET {origin.url('docs.test')}", "n no")
    later = view(folder)
    later.shows("Question:", f"Allow docs.test:{origin.port}?")
    assert origin.received_nothing()
    later.press(key)
    later.until(waiting.done)
    assert (waiting.result(), origin.received_nothing()) == (status, key == "n")
    later.until(lambda: bool(later.app.kept) == (key == "g"))
    assert grants(folder) == [("approve", f"docs.test:{origin.port}", USER)] * (key != "n")
    first.until(lambda: "Question:" not in first.text)
    again = fetch("docs.test")
    first.until(lambda: again.done() or "Question:" in first.text)
    assert (again.result() if again.done() else "asked") == then


def test_a_question_takes_no_key_that_was_meant_for_something_else(
    asking, origin, view, monkeypatch
):
    folder, fetch = asking
    shown = view(folder)
    shown.shows("● live")
    shown.press("up")
    fetch("docs.test")
    shown.shows("A question waits")
    shown.press("r")
    monkeypatch.setattr(app, "SETTLE_SECONDS", 3600)
    shown.press("escape", "r")
    shown.shows("Question:", "Look, then press the key again")
    assert (grants(folder), origin.received_nothing()) == ([], True)


def test_a_question_about_a_host_that_was_sent_a_secret_offers_only_no(asking, origin, view):
    folder, fetch = asking
    assert fetch("attacker.test", "-d", read_env(folder)["TOKEN"]).result() == "403"
    shown, waiting = view(folder), fetch("attacker.test")
    shown.shows("Question:", "A secret was being sent to this host")
    shown.press("o", "r", "g", "n")
    shown.until(waiting.done)
    assert (waiting.result(), grants(folder), origin.received_nothing()) == ("403", [], True)
