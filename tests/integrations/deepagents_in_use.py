"""The backend under a real agent, and what the suite leaves out. child.py says how to run it."""

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage

import egress
from egress.integrations.deepagents import EgressSandbox
from tests.backends.docker.support import remains
from tests.support import cli


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def agent_that_calls(backend, *calls):
    """Each call is a tool's name and its arguments."""
    turns = [
        AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"call{number}"}])
        for number, (name, arguments) in enumerate(calls)
    ]
    model = ScriptedModel(messages=iter([*turns, AIMessage("done")]))
    return create_deep_agent(model, backend=backend)


def tool_answers(state):
    return [message.text for message in state["messages"] if isinstance(message, ToolMessage)]


@pytest.fixture(scope="module")
def box(uplink):
    with egress.Sandbox(uplink=uplink) as box:
        yield box


@pytest.fixture
def backend(box):
    return EgressSandbox(box)


def test_an_agent_reaches_what_is_allowed_and_nothing_else(ca, portal, origin, tmp_path):
    portal.serve(origin)
    policy = cli.write_policy(tmp_path, {"allow": ["api.test"]}, ca, portal.address)
    with EgressSandbox(policy, uplink=portal.network) as backend:
        agent = agent_that_calls(
            backend,
            ("write_file", {"file_path": "/tmp/get.sh", "content": "curl -sS https://$1/old\n"}),
            ("edit_file", {"file_path": "/tmp/get.sh", "old_string": "old", "new_string": ""}),
            ("execute", {"command": "sh /tmp/get.sh attacker.test"}),
            ("execute", {"command": "sh /tmp/get.sh api.test"}),
        )
        *_, refused, allowed = tool_answers(agent.invoke({"messages": "go"}))
    assert "host-not-allowed" in refused
    assert allowed.startswith("ok\n")
    assert [connection.sni for connection in origin.connections] == ["api.test"]
    requests = [(e.host, e.decision) for e in backend.sandbox.events() if e.event == "request"]
    assert requests == [("attacker.test", "deny"), ("api.test", "allow")]
    assert cli.egress("verify", backend.id).status == 0
    assert remains() == []


def test_an_error_in_the_block_closes_the_sandbox_as_failed(uplink):
    with pytest.raises(KeyError), EgressSandbox(uplink=uplink) as backend:
        raise KeyError
    assert backend.sandbox.ending.outcome == "failed"
    assert remains() == []
    with pytest.raises(egress.SandboxEnded):
        backend.execute("true")
    with pytest.raises(egress.SandboxEnded):
        backend.download_files(["/etc/passwd"])


def test_a_sandbox_that_was_given_stays_open(box):
    with EgressSandbox(box) as backend:
        assert backend.id == box.run_id
    assert box.exec("true").ok


def test_settings_beside_a_sandbox_are_refused(box):
    with pytest.raises(egress.EgressError, match="Give image when you make it"):
        EgressSandbox(box, image="other")


async def test_a_result_too_large_for_the_model_is_kept_where_it_can_read_it(backend):
    agent = agent_that_calls(
        backend,
        ("execute", {"command": "seq 100000"}),
        ("execute", {"command": "wc -l /large_tool_results/*; id -u"}),
    )
    kept, counted = tool_answers(await agent.ainvoke({"messages": "go"}))
    assert "/large_tool_results/call0" in kept
    assert len(kept) < 10_000
    lines, _, uid, *_ = counted.split()
    assert int(lines) >= 100_000
    assert uid != "0"


def test_the_other_folders_of_deepagents_can_be_written_and_no_more(backend):
    assert backend.write("/conversation_history/a.md", "x").error is None
    uploads = backend.upload_files([("/blobs/a", b"x"), ("/other/a", b"x")])
    assert [upload.error for upload in uploads] == [None, "permission_denied"]


def test_both_streams_and_the_status_come_back(backend):
    answer = backend.execute(r"printf 'out\377'; echo err >&2; exit 3")
    assert (answer.output, answer.exit_code) == ("out\ufffd\nerr\n", 3)


def test_a_command_is_killed_at_its_own_time_out_or_else_the_backends(box):
    backend = EgressSandbox(box, timeout=1)
    for timeout, seconds in (None, 1), (2, 2):
        answer = backend.execute("sleep 1000", timeout=timeout)
        assert answer.exit_code == 124
        assert f"killed after {seconds} s" in answer.output
    assert backend.execute("sleep 1.5", timeout=0).exit_code == 0


@pytest.mark.parametrize("command", ["echo \0", "echo \ud800", "echo " + "x" * 200_000])
def test_a_command_that_cannot_be_passed_fails_and_the_agent_goes_on(backend, command):
    answer = backend.execute(command)
    assert answer.exit_code != 0
    assert answer.output


def test_each_file_of_a_batch_has_its_own_error(backend):
    errors = {
        "/tmp/none": "file_not_found",
        "/root/.bashrc": "permission_denied",
        "/tmp": "is_directory",
        "/etc/passwd/x": "invalid_path",
        "/tmp/\0": "invalid_path",
        "/tmp/\ud800": "invalid_path",
        "/etc/passwd": None,
    }
    assert {each.path: each.error for each in backend.download_files(list(errors))} == errors
    assert "a device" in backend.download_files(["/dev/zero"])[0].error


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*", ["a1.txt", "a2.txt", "b.py"]),
        ("*.py", ["b.py"]),
        ("a[1].txt", ["a1.txt"]),
        ("a?.txt", ["a1.txt", "a2.txt"]),
        (".*", [".hidden"]),
    ],
)
def test_glob_gives_the_absolute_paths_of_files(backend, pattern, names):
    backend.execute("mkdir -p /tmp/glob/folder; cd /tmp/glob; touch a1.txt a2.txt b.py .hidden")
    found = sorted(match["path"] for match in backend.glob(pattern, "/tmp/glob").matches)
    assert found == [f"/tmp/glob/{name}" for name in names]


def test_write_overwrites(backend):
    assert [backend.write("/tmp/twice", text).error for text in ("first", "2nd")] == [None, None]
    assert backend.execute("cat /tmp/twice").output == "2nd"


def test_under_a_ceiling_that_allows_no_root_a_write_fails_and_raises_nothing(uplink, tmp_path):
    (tmp_path / "c.yaml").write_text("sandbox: {user: '1000:1000'}")
    with egress.Sandbox(uplink=uplink, ceilings=[tmp_path / "c.yaml"]) as bounded:
        (upload,) = EgressSandbox(bounded).upload_files([("/blobs/a", b"x")])
    assert upload.error == "permission_denied"
