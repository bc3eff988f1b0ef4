"""The Python API."""

import hashlib
import io
import os
import subprocess
import sys
import tarfile
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import egress
from egress import EgressError, Sandbox, SandboxEnded
from egress.sandbox.pause_program import pause_program
from tests.backends.docker.support import container, remains
from tests.support import cli
from tests.support.docker import docker


@pytest.fixture(scope="module")
def box(uplink):
    with Sandbox(uplink=uplink, env={"GREETING": "hello"}) as box:
        yield box


def test_importing_the_package_loads_nothing_heavy():
    source = "import egress, sys; print('docker' in sys.modules, egress.Sandbox.__name__)"
    assert subprocess.check_output([sys.executable, "-c", source]) == b"False Sandbox\n"
    assert all(hasattr(egress, name) for name in egress.__all__)


def test_a_sandbox_that_has_not_started_says_so():
    with pytest.raises(EgressError, match="has not started"):
        Sandbox().exec("true")


@pytest.mark.docker
class TestOneSandbox:
    def test_a_command_has_input_variables_a_folder_and_a_status(self, box):
        script = 'cat; echo " $GREETING $WHO $PWD"; echo oops >&2; exit 3'
        result = box.exec(script, input="I say", env={"WHO": "you"}, cwd="/tmp")
        assert (result.status, result.text, result.stderr) == (
            3,
            "I say hello you /tmp\n",
            b"oops\n",
        )

    def test_megabytes_pass_both_ways_unchanged(self, box):
        data = os.urandom(5 * 10**6)
        assert box.exec(["cat"], input=data).stdout == data

    def test_output_comes_while_the_command_runs(self, box):
        script = "echo waiting; until [ -e go ]; do sleep 0.1; done"
        assert box.exec(script, on_stdout=lambda _: box.write_file("go", ""), timeout=120).ok

    def test_a_time_out_kills_the_whole_command_and_nothing_else(self, box):
        box.exec("sleep 1001 >/dev/null 2>&1 &")
        result = box.exec(
            "echo begun; env -i sleep 1002 & setsid sleep 1003 & sleep 1004", timeout=3
        )
        assert (result.status, result.timed_out, result.text) == (124, True, "begun\n")
        left = box.exec("cat /proc/[0-9]*/cmdline").text
        assert [n for n in range(1001, 1005) if f"sleep\0{n}" in left] == [1001]

    def test_a_missing_command_is_status_127(self, box):
        result = box.exec(["no-such-command"])
        assert (result.status, result.stdout) == (127, b"")
        assert b"no-such-command" in result.stderr

    def test_files_go_in_and_out_as_the_workloads_own(self, box):
        box.write_file("new folder/é/run.sh", "#!/bin/sh\necho ran > $0.out\n", mode=0o755)
        assert box.exec(["./new folder/é/run.sh"]).ok
        assert box.exec(["ln", "-s", "new folder/é/run.sh.out", "link"]).ok
        assert box.read_file("link") == b"ran\n"

    def test_reading_what_is_missing_a_folder_or_too_large_is_an_error(self, box):
        box.write_file("/tmp/d/large", bytes(100_000))
        for path in ("/tmp/missing", "/tmp/d", "/tmp/d/large/x"):
            with pytest.raises(EgressError, match="no file"):
                box.read_file(path)
        with pytest.raises(EgressError, match="larger than"):
            box.read_file("/tmp/d/large", limit=99_999)

    def test_files_have_only_the_workloads_rights(self, box):
        box.exec("ln -s /usr/bin/curl to-curl; ln -s /root/.profile to-roots; mkfifo pipe")
        for path in ("/usr/bin/curl", "to-curl", "/usr/new/file", "/etc/egress/ca.pem", "pipe"):
            with pytest.raises(EgressError, match="cannot write"):
                box.write_file(path, "spoiled")
        for path in ("to-roots", "/proc/1/root/etc/passwd"):
            with pytest.raises(EgressError, match="Permission denied"):
                box.read_file(path)
        assert box.exec("curl --version").ok
        refused = [e for e in box.events() if e.path == "/usr/bin/curl"]
        assert [(e.sha256, "Permission denied" in e.error) for e in refused] == [(None, True)]

    def test_a_write_that_finds_no_room_says_so_also_in_the_log(self, box):
        with pytest.raises(EgressError, match="No space left"):
            box.write_file("/dev/shm/large", bytes(70 * 2**20))
        assert box.exec("rm /dev/shm/large").ok
        assert [bool(e.error) for e in box.events() if e.path == "/dev/shm/large"] == [False, True]

    def test_a_rewritten_file_keeps_its_mode_and_its_links(self, box):
        box.exec("mkdir -p w/deep; cd w; echo old text > f; chmod 750 f; ln f hard; ln -s $PWD/f s")
        box.exec("ln -s w/deep down")
        box.write_file("down/../s", "new")
        box.write_file("w/fresh", data := os.urandom(3 * 10**6))
        seen = box.exec("cd w; cat hard; stat -c ' %a %F' f s fresh").text
        assert seen == "new 750 regular file\n 777 symbolic link\n 644 regular file\n"
        assert box.read_file("w/fresh") == data

    def test_commands_and_files_are_on_the_record(self, box):
        before = len(list(box.events()))
        box.write_file("/tmp/noted", "text")
        box.exec(["grep", "other", "/tmp/noted"])
        box.read_file("/tmp/noted")
        events = [e for e in list(box.events())[before:] if e.event != "checkpoint"]
        wrote, began, ended, read = events
        digest = hashlib.sha256(b"text").hexdigest()
        for event, direction in ((wrote, "write"), (read, "read")):
            assert (event.path, event.direction, event.sha256) == ("/tmp/noted", direction, digest)
        assert (began.command, began.user) == (("grep", "other", "/tmp/noted"), "egress")
        assert (ended.event, ended.id, ended.status) == ("exit", began.id, 1)

    @pytest.mark.parametrize("start", ["", "env -i"])
    def test_a_background_process_may_print(self, box, start):
        chatty = "until [ -e $0 ]; do echo a; sleep 0.01; done; seq 99999; seq 99999 >&2; rm $0"
        assert box.exec(f"{start} sh -ec '{chatty}' /tmp/go & yes | head -1").ok
        assert box.exec("touch /tmp/go; while [ -e /tmp/go ]; do sleep 0.1; done", timeout=60).ok

    def test_threads_each_get_their_own_answer(self, box):
        with ThreadPoolExecutor(8) as pool:
            answers = pool.map(lambda n: box.exec(["echo", str(n)]).text, range(16))
        assert list(answers) == [f"{n}\n" for n in range(16)]

    def test_events_show_a_refusal(self, box):
        box.exec("curl -sS https://attacker.test/")
        denied = [(e.host, e.reason) for e in box.events() if e.decision == "deny"]
        assert denied == [("attacker.test", "host-not-allowed")]


@pytest.fixture
def bare_image():
    """One program, and no shell, libc, /etc/passwd or CA bundle. /home leads nowhere."""
    name, packed = f"test-bare:{uuid.uuid4().hex[:12]}", io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        member = tarfile.TarInfo("wait")
        program = pause_program(docker("version", "--format", "{{.Server.Arch}}").strip())
        member.size, member.mode = len(program), 0o755
        archive.addfile(member, io.BytesIO(program))
        home = tarfile.TarInfo("home")
        home.type, home.linkname = tarfile.SYMTYPE, "var/home"
        archive.addfile(home)
    docker("import", "-", name, input=packed.getvalue())
    yield name
    docker("rmi", name)


@pytest.mark.docker
def test_an_image_with_no_shell_works_and_closing_seals_the_log(bare_image, uplink):
    with Sandbox(image=bare_image, uplink=uplink) as box:
        followed = box.events(follow=True)
        assert box.exec(["/wait"], timeout=1).timed_out
        box.write_file("/dev/shm/data/note", "kept")
        assert box.read_file("/dev/shm/data/note") == b"kept"
        assert box.read_file("/etc/passwd")
        assert box.ending is None
    assert box.ending == egress.Ending("exited", 0)
    assert [(event.event, event.status) for event in followed][-1] == ("end", None)
    assert cli.egress("verify", box.run_dir).status == 0
    assert remains() == []
    with pytest.raises(SandboxEnded, match="closed"):
        box.exec(["/wait"])


@pytest.mark.docker
def test_an_exception_is_how_the_run_ended_and_root_has_roots_rights(uplink):
    def give_up(_):
        raise ValueError("a private text")

    with pytest.raises(ValueError, match="private"), Sandbox(user="root", uplink=uplink) as box:  # noqa: PT012
        box.write_file("/usr/bin/new", box.read_file("/etc/passwd"))
        with pytest.raises(EgressError, match="Permission denied"):
            box.read_file("/proc/1/root/etc/passwd")
        box.exec("echo up; sleep 600", on_stdout=give_up)
    *_, ended, end = (e for e in box.events() if e.event != "checkpoint")
    assert (ended.status, ended.error) == (None, "killed after ValueError")
    assert (end.outcome, end.status, box.ending.outcome) == ("failed", 125, "failed")
    assert end.message.endswith("raised ValueError")
    assert cli.egress("verify", box.run_dir).status == 0


@pytest.mark.docker
def test_at_the_time_limit_commands_get_sigterm(uplink):
    heard = []
    script = "trap 'sleep 1; echo saved; exit 0' TERM; while :; do sleep 0.1; done"
    box = Sandbox(limits={"timeout": "4s"}, uplink=uplink)
    with box, pytest.raises(SandboxEnded, match="time limit"):
        box.exec(script, on_stdout=heard.append)
    assert (heard, box.ending.outcome) == ([b"saved\n"], "timeout")


@pytest.mark.docker
def test_a_command_under_way_when_the_gateway_dies_says_why(uplink):
    with Sandbox(uplink=uplink) as box, pytest.raises(SandboxEnded, match="gateway died"):
        box.exec(
            "echo up; sleep 600",
            on_stdout=lambda _: docker("kill", container(box.run_id, "gateway")),
        )
    assert (box.ending.outcome, box.ending.status) == ("failed", 125)
    assert remains() == []


@pytest.mark.docker
def test_a_real_credential_in_a_command_or_its_variables_arrives_as_its_dummy(uplink, monkeypatch):
    monkeypatch.setenv("KEY", real := os.urandom(16).hex())
    with Sandbox({"credentials": {"KEY": {"hosts": ["api.test"]}}}, uplink=uplink) as box:
        seen = box.exec(f"echo $KEY $OTHER {real}", env={"OTHER": real}).text.split()
    assert seen == [seen[0]] * 3
    assert real not in seen


@pytest.mark.docker
def test_roots_command_in_another_users_sandbox_has_the_same_way_out(tmp_path, ca, portal, origin):
    portal.serve(origin)
    policy = cli.write_policy(tmp_path, {"allow": ["api.test"]}, ca, portal.address)
    with Sandbox(policy, uplink=portal.network) as box:

        def curl(*words):
            return box.exec(["curl", "-sS", "--max-time", "5", *words], user="root")

        assert "host-not-allowed" in curl("https://attacker.test/echo").text
        assert not curl("--noproxy", "*", "--fail", f"http://{portal.address}/echo").ok
        assert origin.received_nothing()
        assert curl("--fail", "https://api.test/echo").ok
    assert [request.host for request in origin.requests] == ["api.test"]
    assert "attacker.test" in {event.host for event in box.events() if event.decision == "deny"}
