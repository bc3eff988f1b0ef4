import json
from concurrent.futures import ThreadPoolExecutor

from tests.calls.mcp.bodies import JSON, call


def test_a_call_is_shown_with_its_arguments_answered_and_revoked(proxy, origin, view):
    gateway = proxy({"allow": [{"host": "mcp.test", "port": origin.port, "mcp": {"ask": ["*"]}}]})
    watching = view(gateway.folder)
    watching.until(lambda: watching.app.watched.status.policy_files)

    def send(**arguments):
        body = json.dumps(call("post", **arguments))
        return threads.submit(gateway.request, "POST", origin.url("mcp.test", "/echo"), JSON, body)

    with ThreadPoolExecutor() as threads:
        long = send(pad="word " * 390, to="ann")
        watching.shows('to: "ann"', "Its arguments do not all fit")
        watching.press("n")
        watching.shows("Refused tool post")
        assert long.result().refusal == "tool-not-allowed"
        assert origin.received_nothing()

        short = send(title="[bold]hi\x1b[2J\u202e")
        watching.shows(r'title: "[bold]hi\u001b[2J\u202e"', "Allow tool post on mcp.test")
        assert "for good" not in watching.text
        assert "do not all fit" not in watching.text
        watching.press("r")
        watching.shows("for the rest of the run")
        assert short.result().status == 200

    watching.press("5", "up")
    watching.shows("x revoke")
    watching.press("x")
    watching.shows("Revoked tool post")
    assert [each["action"] for each in gateway.records("grant")] == ["refuse", "approve", "revoke"]
