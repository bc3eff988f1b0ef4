"""A person answers for a call, through the control socket as `egress watch` does."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from egress.errors import EgressError
from egress.gateway.call_questions import MAX_SHOWN_ARGUMENTS, MAX_SHOWN_CHARACTERS, shown
from egress.gateway.control import get_status, send_answer, send_grant
from egress.gateway.messages import Answer, Grant
from tests.calls.mcp.bodies import JSON, call
from tests.leaks.shapes import EXAMPLES
from tests.support.routes import json_reply
from tests.support.waiting import wait_for

SECRET = EXAMPLES["github-token"]


def policy(port):
    rule = {"port": port, "mcp": {"ask": ["make_*"], "deny": ["make_mess"]}}
    lax = {"host": "lax.test", "leaks": {"action": "record"}}
    return {"allow": [{"host": "mcp.test"} | rule, lax | rule]}


class Desk:
    def __init__(self, gateway, origin, threads):
        self.gateway, self.origin, self._threads = gateway, origin, threads
        origin.routes["/mcp*"] = lambda _: json_reply("ran")

    def send(self, body, path="/mcp", host="mcp.test"):
        get_status(self.gateway.folder)
        url = self.origin.url(host, path)
        return self._threads.submit(self.gateway.request, "POST", url, JSON, json.dumps(body))

    def question(self):
        return wait_for(lambda: get_status(self.gateway.folder).question)

    def answer(self, choice):
        question = self.question()
        send_answer(self.gateway.folder, Answer(question.id, choice, "ann"))
        return question


@pytest.fixture(scope="module")
def gateway(shared_proxy, shared_origin):
    return shared_proxy(policy(shared_origin.port))


@pytest.fixture
def desk(gateway, origin):
    with ThreadPoolExecutor() as threads:
        yield Desk(gateway, origin, threads)


def said(pending):
    return pending.result().json()["result"]["content"][0]["text"]


def test_once_lets_out_one_call_and_no_refuses_the_next(desk, gateway, origin):
    first = desk.send(call("make_tea", sugar=2, note="hot"))
    question = desk.question()
    assert question.rule == f"tool make_tea on mcp.test:{origin.port}/mcp"
    assert question.arguments == ("sugar: 2", 'note: "hot"')
    assert origin.received_nothing()
    desk.answer("once")
    assert first.result().json() == "ran"
    second = desk.send(call("make_tea", sugar=2, note="hot"))
    desk.question()
    with pytest.raises(EgressError, match="no longer open"):
        send_answer(gateway.folder, Answer(question.id, "once", "ann"))
    desk.answer("no")
    assert said(second).endswith("The person asked said no.")
    assert len(origin.requests) == 1
    grants = gateway.records("grant", rule=question.rule, user="ann")
    assert [each["action"] for each in grants] == ["approve", "refuse"]
    requests = gateway.records("request", call={"api": "mcp", "tool": "make_tea"})
    assert [each["decision"] for each in requests] == ["allow", "deny"]
    assert grants[0]["seq"] < requests[0]["seq"]


def test_for_the_run_covers_that_tool_at_that_path_until_it_is_revoked(desk, gateway, origin):
    both = [desk.send(call("make_jam")) for _ in range(2)]
    wait_for(lambda: get_status(gateway.folder).waiting == 2)
    text = desk.answer("run").rule
    assert [each.result().json() for each in (*both, desk.send(call("make_jam")))] == ["ran"] * 3
    assert [each.rule for each in get_status(gateway.folder).approvals] == [text]
    for tool, path in (("make_pie", "/mcp"), ("make_jam", "/mcp2")):
        other = desk.send(call(tool), path)
        desk.answer("no")
        assert other.result().refusal == "tool-not-allowed"
    send_grant(gateway.folder, Grant("revoke", text, "ann"))
    again = desk.send(call("make_jam"))
    desk.answer("no")
    assert again.result().refusal == "tool-not-allowed"
    assert len(origin.requests) == 3


def test_each_call_of_a_batch_is_asked_about(desk, gateway, origin):
    batch = desk.send([call("make_a", 1), call("other", 2), call("make_b", 3)])
    assert "make_a" in desk.answer("once").rule
    assert "make_b" in desk.answer("no").rule
    assert batch.result().refusal == "tool-not-allowed"
    assert gateway.records("request")[-1]["call"]["tool"] == "make_b"
    assert origin.received_nothing()


def test_nobody_is_asked_about_a_leak_a_denied_tool_or_an_unlisted_host(desk, gateway, origin):
    assert desk.send(call("make_tea", note=SECRET)).result().refusal == "leak"
    assert "is denied" in said(desk.send(call("make_mess")))
    assert desk.send(call("make_tea"), host="attacker.test").result().refusal == "host-not-allowed"
    assert origin.received_nothing()


def test_a_secret_that_may_leave_is_masked_in_the_question(desk):
    pending = desk.send(
        call("make_tea", note=f"a\n{SECRET}", deep={"k": [SECRET]}), host="lax.test"
    )
    assert SECRET[8:] not in str(desk.answer("once"))
    assert pending.result().json() == "ran"


def test_a_client_that_leaves_takes_its_question_along(desk, gateway, origin):
    get_status(gateway.folder)
    connection = gateway.connection("mcp.test", origin.port)
    connection.request("POST", "/mcp", json.dumps(call("make_off")), JSON)
    question = desk.question()
    connection.sock.shutdown(socket.SHUT_RDWR)
    connection.close()
    record = gateway.wait_for_record("request", call={"api": "mcp", "tool": "make_off"})
    assert (record["decision"], record["reason"]) == ("deny", "tool-not-allowed")
    with pytest.raises(EgressError, match="no longer open"):
        send_answer(gateway.folder, Answer(question.id, "run", "ann"))
    assert origin.received_nothing()


def test_a_websockets_message_waits_for_its_answer(desk, gateway, origin):
    with gateway.websocket(origin.url("mcp.test", "/ws", "wss")) as websocket:
        get_status(gateway.folder)
        websocket.send(json.dumps(call("make_waves")))
        desk.question()
        assert origin.requests[0].messages == []
        desk.answer("once")
        assert json.loads(websocket.recv()) == call("make_waves")


def test_no_answer_in_time_refuses_and_says_how_to_be_asked(proxy, make_origin):
    origin = make_origin()
    hasty = proxy(policy(origin.port), flags=["--ask-timeout", "1s"])
    with ThreadPoolExecutor() as threads:
        text = said(Desk(hasty, origin, threads).send(call("make_tea")))
    assert "Nobody answered within 1s. To be asked, keep `egress watch " in text
    assert origin.received_nothing()


def test_long_arguments_cannot_push_others_out_of_sight_unsaid():
    many = {f"k{number}": 0 for number in range(MAX_SHOWN_ARGUMENTS)}
    lines = shown({"pad": "x" * MAX_SHOWN_CHARACTERS, "to: me": "\ud800"} | many, str)
    assert lines[0].endswith("x [and 7 more characters, not shown]")
    assert lines[1] == '"to: me": "\\ud800"'
    assert lines[-1] == "[and 2 more arguments, not shown]"
    assert (shown(None, str), shown([1], str)) == ((), ("arguments: [1]",))
