"""The host's side and the pod's programs together, with no cluster."""

import errno
import hashlib
import json
import random
import signal
import socket
import threading
import time
from types import SimpleNamespace

import pytest

from egress.audit.folder import RunFolder
from egress.backends.kubernetes import pod_link, rescue
from egress.backends.kubernetes.pod_link import LOST, WorkloadGone
from egress.backends.kubernetes.workload.process import PodProcess
from egress.errors import EgressError
from egress.in_container.pod import messages
from egress.in_container.pod.messages import OUTPUT, POD_IS_GOING, WORKLOAD_IS_GONE
from egress.in_container.processes import MARKER
from egress.sandbox.commands import Exit, FileError
from egress.sandbox.run_folders import WORKSPACE_NOTE
from egress.workspace.changes import Store
from egress.workspace.mirror import Mirror
from egress.workspace.mirror_notes import Notes, read_notes
from tests.backends.kubernetes.workload.local_pod import ENV, LocalPod, finish, read_until
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
LARGE = random.Random(1).randbytes(6 * 2**20)


@pytest.fixture(scope="module")
def shared_pod(tmp_path_factory):
    with LocalPod(tmp_path_factory.mktemp("pod")) as made:
        yield made


@pytest.fixture
def pod(shared_pod):
    """Each test leaves no process, and nothing in what the cluster would keep as a log."""
    yield shared_pod
    wait_for(lambda: processes(shared_pod) == 0)
    assert (shared_pod.log.read_text(), shared_pod.news) == ("", [])


@pytest.fixture
def own_pod(tmp_path):
    with LocalPod(tmp_path) as made:
        yield made


def processes(pod):
    return pod.link.ask("count")["count"]


def test_a_command_has_its_streams_its_status_and_only_its_own_descriptors(pod):
    assert pod.run("echo out; echo err >/dev/stderr; exit 7") == (7, b"out\n", b"err\n")
    assert pod.run("kill -TERM $$") == (143, b"", b"")
    assert pod.run("ls /proc/$$/fd")[1].split() == [b"0", b"1", b"2"]
    assert pod.run("yes | head -n1") == (0, b"y\n", b"")
    assert pod.run(["env"], env=ENV | {"A": "é\udcff"})[1].endswith(b"A=\xc3\xa9\xff\n")
    assert pod.link.ask("describe")["env"] == ENV | {"OF_THE_IMAGE": "yes", "PYTHONHOME": "/none"}


@pytest.mark.parametrize(
    ("asked", "status", "words"),
    [
        ({"words": ["no-such"]}, 127, '"no-such": executable file not found in $PATH'),
        ({"words": ["/no/such"]}, 127, "no such file or directory"),
        ({"words": ["/etc/passwd"]}, 126, "permission denied"),
        ({"words": ["/tmp"]}, 126, "permission denied"),
        ({"words": ["echo", "a\0b"]}, 126, "null"),
        ({"words": ["echo", "x" * 2**18]}, 126, "argument list too long"),
        ({"folder": "/no/such"}, 126, "in the folder /no/such"),
    ],
)
def test_a_command_that_cannot_start_says_why(pod, asked, status, words):
    ended, output, errors = pod.run("true", **asked)
    assert (ended, output) == (status, b"")
    assert errors.startswith(b"cannot run ")
    assert words in errors.decode()


def test_a_reader_that_comes_late_loses_nothing_and_holds_up_nobody(pod):
    (pod.workspace / "large").write_bytes(LARGE)
    ended = pod.start("echo all")
    wait_for(lambda: processes(pod) == 0)
    with pod.start("cat large").followed(None) as slow, ended.followed(0.1):
        with pod.start("cat").followed(None) as copying:
            threading.Thread(target=lambda: (copying.write(LARGE), copying.end_input())).start()
            assert finish(copying) == (0, LARGE, b"")
        time.sleep(2.5)  # Longer than a command's children may add to its output.
        assert finish(slow) == (0, LARGE, b"")
        assert finish(ended) == (0, b"all\n", b"")


def test_input_that_nobody_reads_does_not_keep_the_writer(pod):
    with pod.start("exit 3").followed(None) as process:
        with pytest.raises(BrokenPipeError):
            process.write(LARGE)
        assert finish(process) == (3, b"", b"")


def test_a_terminal_has_a_size_ctrl_c_and_an_end_of_input(pod):
    script = "echo ready; read x; stty size; cat; trap 'exit 9' INT; echo waiting; sleep 99"
    with pod.start(script, terminal=True).followed(None) as process:
        read_until(process, b"ready\r\n")
        process.resize(91, 33)
        process.write(b"\npart")
        process.end_input()
        assert b"33 91\r\n" in read_until(process, b"waiting")
        wait_for(lambda: processes(pod) == 2)
        process.write(b"\x03")
        assert finish(process)[0] == 9


def test_a_signal_reaches_the_command_alone(pod):
    script = "sleep 99 & trap 'kill $!; wait $!; echo $?; exit' USR1; echo ready; wait"
    with pod.start(script).followed(None) as process:
        read_until(process, b"ready\n")
        process.signal(signal.SIGUSR1)
        assert finish(process)[1] == b"143\n"


def test_a_time_out_kills_all_that_the_command_started_and_no_other(pod):
    script = "(setsid sleep 99 &); env -i sleep 99 & exec sleep 99"
    with pod.start(["cat"]).followed(None) as other:
        process = pod.start(script, env=ENV | {MARKER: "late"})
        wait_for(lambda: pod.run("cat /proc/*/comm")[1].count(b"sleep") == 3)
        with process.followed(0.2):
            assert process.wait() == Exit(124, timed_out=True)
        wait_for(lambda: processes(pod) == 1)
        other.end_input()
        assert finish(other)[0] == 0


def test_a_server_left_in_the_background_lives_on_and_may_print(pod):
    server = "(until test -e go; do sleep 0.02; done; seq 99999 && touch printed) & echo started"
    assert pod.run(server) == (0, b"started\n", b"")
    (pod.workspace / "go").touch()
    wait_for((pod.workspace / "printed").exists)


def test_a_pause_stops_every_process_and_leaves_a_stopped_one_so(pod):
    counted = pod.workspace / "counted"
    script = "sleep 99 & kill -STOP $!; echo $!; while :; do echo >>counted; sleep 0.01; done"
    with pod.start(script).followed(None) as process:
        stopped = int(read_until(process, b"\n"))
        wait_for(counted.exists)
        pod.link.ask("pause")
        size = counted.stat().st_size
        time.sleep(0.2)
        assert counted.stat().st_size == size
        pod.link.ask("resume")
        wait_for(lambda: counted.stat().st_size > size)
        assert b"(stopped)" in pod.files.read(f"/proc/{stopped}/status", 10**4)
        process.cancel()


def test_no_command_can_end_the_supervisor_or_write_to_its_log(pod):
    script = "for s in TERM INT HUP STOP KILL; do kill -$s 1; done; echo x >/proc/1/fd/1"
    status, _, errors = pod.run(script)
    assert status != 0
    assert b"Permission denied" in errors
    assert pod.run("echo alive")[1] == b"alive\n"


def test_files_go_in_and_out_whole_and_are_on_record_before_they_change(pod):
    path, seen = pod.workspace / "new/file", []
    pod.files.write(str(path), b"first", 0o755, lambda: None)
    pod.files.write(str(path), LARGE, None, lambda: seen.append(path.read_bytes()))
    assert (seen, path.stat().st_mode & 0o777) == ([b"first"], 0o755)
    assert pod.files.read(str(path), len(LARGE)) == LARGE

    def refuse():
        raise EgressError("the log is full")

    with pytest.raises(EgressError, match="the log is full"):
        pod.files.write(str(path), b"unrecorded", None, refuse)
    assert hashlib.sha256(path.read_bytes()).digest() == hashlib.sha256(LARGE).digest()


def test_a_file_that_cannot_be_moved_has_its_errno(pod):
    assert pod.run("mkfifo pipe; echo 12 >two; echo >shut; chmod 0 shut")[0] == 0
    wanted = {"none": errno.ENOENT, ".": errno.EISDIR, "pipe": errno.ENXIO, "shut": errno.EACCES}
    for name, number in (wanted | {"two": errno.EFBIG}).items():
        with pytest.raises(FileError) as caught:
            pod.files.read(f"{pod.workspace}/{name}", 2)
        assert caught.value.errno == number
    with pytest.raises(FileError) as caught:
        pod.files.write(f"{pod.workspace}/shut", b"x", None, lambda: None)
    assert caught.value.errno == errno.EACCES


def test_only_what_was_written_since_the_start_is_measured(pod, tmp_path):
    (tmp_path / "of-the-image").write_bytes(LARGE)
    time.sleep(0.05)
    since = pod.link.ask("describe")["now"]
    time.sleep(0.05)
    pod.run("head -c 1000000 /dev/zero >new; ln new again; ln -s / root", folder=str(tmp_path))
    written, places = pod.files.measure([str(tmp_path)], since, [])
    assert 10**6 <= written < 1.1 * 10**6
    assert places == [str(tmp_path)]


def test_an_image_needs_no_file_of_its_own(tmp_path):
    with LocalPod(tmp_path, is_empty=True) as pod:
        assert pod.run("true", folder="/")[0] == 127
        pod.files.write("/home/a/b", b"\xff", None, lambda: None)
        assert pod.files.gather("/home") == {"/home/a/b": b"\xff"}
        assert pod.files.measure(["/home"], 0, [])[0] > 0
        assert pod.run(["/runtime/loader", "--version"], folder="/")[0] == 0
        assert pod.log.read_text() == ""


def test_the_end_kills_every_process_and_keeps_the_output(own_pod):
    main = own_pod.start("setsid sleep 99 & echo last words; touch said; sleep 99", main=True)
    wait_for((own_pod.workspace / "said").exists)
    own_pod.link.ask("end")
    assert processes(own_pod) == 0
    with main.followed(None):
        assert finish(main) == (137, b"last words\n", b"")
    with pytest.raises(WorkloadGone):
        own_pod.start("true")


def test_the_workload_and_its_pod_end_with_the_connection(own_pod):
    with own_pod.start("trap '' TERM HUP; sleep 999").followed(None) as process:
        own_pod.link.close()
        assert (own_pod.container.wait(60), own_pod.hold.wait(60)) == (0, 0)
        with pytest.raises(WorkloadGone):
            process.wait()
    wait_for(lambda: LOST in own_pod.news)


def test_a_relay_that_falls_silent_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(pod_link, "BEAT_SECONDS", 0.1)
    with LocalPod(tmp_path) as pod:
        pod.relay.process.send_signal(signal.SIGSTOP)
        wait_for(lambda: pod.relay.process.stdin.closed)


def test_the_host_hears_of_an_eviction_and_of_a_dead_container_which_stays_idle(own_pod):
    own_pod.hold.terminate()
    wait_for(lambda: own_pod.news == [POD_IS_GOING])
    assert own_pod.run("echo still here")[1] == b"still here\n"
    own_pod.container.kill()
    wait_for(lambda: own_pod.news == [POD_IS_GOING, WORKLOAD_IS_GONE])
    own_pod.start_container()
    with pytest.raises(WorkloadGone):
        own_pod.start("true")


def with_work(pod, folder):
    """Gives a run's lock and its store, as they are once its workload has written a file."""
    (lock := folder / "lock").mkdir()
    (lock / WORKSPACE_NOTE).symlink_to(folder / "run")
    store = Store(RunFolder(folder / "run"))
    store.copy.mkdir(parents=True)
    (store.copy / "given").write_text("mine\n")
    mirror = Mirror(store, pod.link.mirror, 2**30)
    rescue.note_pod(lock, "the-pod", mirror)
    mirror.push()
    pod.link.keep_work(True)
    assert pod.run("cat given given >made")[0] == 0
    return lock, store


@pytest.mark.parametrize("is_closed", [True, False], ids=["closed", "silent"])
def test_work_is_fetched_after_its_connection_is_gone(own_pod, tmp_path, is_closed):
    lock, store = with_work(own_pod, tmp_path)
    if is_closed:
        own_pod.link.close()
        assert own_pod.container.wait(60) == 0
        own_pod.hold.terminate()
    assert rescue.has_work_in_pod(lock)
    rescue.rescue(own_pod, lock)
    assert (store.copy / "made").read_text() == "mine\nmine\n"
    assert read_notes(store) == Notes()
    assert (own_pod.container.wait(60), own_pod.hold.wait(60)) == (0, 0)


def test_work_is_given_up_only_once_its_pod_is_gone(own_pod, tmp_path):
    lock, store = with_work(own_pod, tmp_path)

    def refuse(*_, **__):
        raise EgressError("no answer from the cluster")

    for cluster in (SimpleNamespace(find=refuse), SimpleNamespace(find=own_pod.find, exec=refuse)):
        with pytest.raises(EgressError, match="no answer"):
            rescue.rescue(cluster, lock)
        assert rescue.has_work_in_pod(lock)
    own_pod.hold.kill()
    own_pod.hold.wait()
    rescue.rescue(own_pod, lock)
    assert read_notes(store) == Notes(lost=rescue.POD_IS_GONE)


def test_output_that_is_cut_or_damaged_never_ends_as_a_success():
    def frame(kind, content):
        return bytes([kind]) + len(content).to_bytes(4) + content

    def message(**fields):
        return frame(messages.MESSAGE, json.dumps(fields).encode())

    def status_after(answers):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            theirs.sendall(answers)
            theirs.shutdown(socket.SHUT_WR)
            try:
                return PodProcess(SimpleNamespace(open=lambda *_: ours), {}).wait().status
            except EgressError:
                return None

    start, end = message(pid=2) + message(failure=""), message(status=0, sent=6)
    whole, chance = start + frame(OUTPUT, b"abc") * 2 + end, random.Random(2)
    assert status_after(whole) == 0
    assert status_after(start + frame(OUTPUT, b"abc") + end) is None
    assert {status_after(whole[:size]) for size in range(len(whole))} == {None}
    for _ in range(300):
        assert status_after(start + chance.randbytes(chance.randrange(40))) is None
