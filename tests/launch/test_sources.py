import fcntl
import subprocess
import sys
import threading
from random import Random

import pytest

from egress.credentials.secret import Secret
from egress.credentials.strength import is_unlike
from egress.errors import EgressError
from egress.launch import sources
from egress.launch.sources import read_again, read_protected, read_secret
from egress.policy.model import Origin
from egress.policyfile.load import policy_from
from tests.credentials.samples import BASE62, VALUES
from tests.support.waiting import wait_for


@pytest.mark.parametrize(
    "content",
    [
        *(b"s3cret", b"s3cret\n", "s3cret\r\n".encode("utf-16"), b"\xef\xbb\xbfs3cret \n\n"),
        *(b"s3cret\n   ", b"\n \ts3cret\r\n \t\r\n", "s3cret\n\xa0\n".encode(), b"s3cret\r\n\x1a"),
    ],
)
def test_blank_lines_and_a_byte_order_mark_are_not_part_of_the_secret(tmp_path, content):
    (tmp_path / "key").write_bytes(content)
    assert read_secret(Origin("file", str(tmp_path / "key")), "KEY").reveal() == b"s3cret"


def test_a_command_runs_in_its_policys_folder(tmp_path):
    (tmp_path / "key").write_text("s3cret\n")
    [binding] = policy_from(
        {"credentials": {"A": {"from": "command:cat key"}}}, tmp_path
    ).credentials
    assert read_secret(binding.origin, "A").reveal() == b"s3cret"


def test_a_process_that_a_command_leaves_behind_is_not_waited_for(monkeypatch, tmp_path):
    waiter = "(while [ -e here ]; do sleep 0.1; done; echo late) &"
    (tmp_path / "here").touch()
    try:
        secret = read_secret(Origin("command", f"{waiter} echo s3cret", str(tmp_path)), "A")
    finally:
        (tmp_path / "here").unlink()
    assert secret.reveal() == b"s3cret"


@pytest.mark.parametrize(
    ("origin", "cause"),
    [
        (Origin("env", "EGRESS_TEST_UNSET"), "EGRESS_TEST_UNSET is not set"),
        (Origin("env", "EGRESS_TEST_BLANK"), "EGRESS_TEST_BLANK is empty"),
        (Origin("file", "/no/such/key"), "/no/such/key: no such file"),
        (Origin("command", "true"), "output is empty"),
        (Origin("command", "echo null"), "a word for no value"),
        (Origin("command", "echo s3cret; echo s3cret >&2; exit 3"), "status 3"),
        (Origin("command", "echo s3cret; echo more"), "more than one line"),
        (Origin("command", "no-such-program s3cret"), "was not found"),
        (Origin("command", "yes s3cret"), "more than 64 KiB"),
        (Origin("command", "true", "/no/such/folder"), "cannot start"),
    ],
)
def test_a_credential_that_cannot_be_read_is_an_error_without_its_value(
    monkeypatch, capfd, origin, cause
):
    monkeypatch.setenv("EGRESS_TEST_BLANK", " ")
    with pytest.raises(EgressError, match="credential KEY") as raised:
        read_secret(origin, "KEY")
    assert cause in str(raised.value)
    assert "s3cret" not in str(raised.value) + "".join(capfd.readouterr())


def test_a_command_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(sources, "MAX_COMMAND_SECONDS", 0.2)
    with pytest.raises(EgressError, match="did not end"):
        read_secret(Origin("command", "sleep 600"), "KEY")


@pytest.mark.parametrize(
    "output",
    [
        *(
            "null",
            "None",
            "true",
            "0",
            "401",
            "-",
            "N/A",
            "expired",
            "Unauthorized",
            "[object Object]",
        ),
        *(
            '{"error":"invalid_grant"}',
            "ERROR: please log in again",
            "<html></html>",
            "Bearer null",
        ),
        *("InvalidClientTokenId", "token_refresh_failed_please_retry", "ExpiredTokenException"),
        *("https://login.test/device?code=A1B2", "2026-01-01T00:00:00Z", "/home/me/.cache/token"),
        *("1767225600000", "*" * 40),
    ],
)
@pytest.mark.parametrize("first", ["github", "hex", "jwt", "with its scheme"])
def test_a_value_unlike_the_first_is_a_failed_refresh(monkeypatch, output, first):
    monkeypatch.setenv("OUTPUT", output)
    command = Origin("command", 'echo "$OUTPUT"')
    with pytest.raises(EgressError, match=r"unlike its first value|a word for no value"):
        read_again(command, "KEY", Secret(VALUES[first]), threading.Event())


@pytest.mark.parametrize("alphabet", [BASE62, BASE62[:10], BASE62[36:], "0123456789abcdef"])
def test_another_random_token_is_a_good_refresh(alphabet):
    chance = Random(10)
    for _ in range(2000):
        prefix, size = chance.choice(["", "Bearer ", "shop_live_"]), chance.randint(16, 80)
        sizes = size, size + chance.randrange(20) * (size > 40)
        first, later = (prefix + "".join(chance.choices(alphabet, k=each)) for each in sizes)
        assert not is_unlike(later.encode(), first.encode()), (first, later)


@pytest.mark.parametrize("ending", ["stop.set()", "os._exit(0)", "os.kill(os.getpid(), 9)"])
def test_a_hung_command_ends_with_egress_however_that_ends(tmp_path, ending):
    program = f"""if True:
        import os, sys, threading
        from egress.launch.sources import read_secret
        from egress.policy.model import Origin
        stop = threading.Event()
        origin = Origin("command", "flock lock sh -c 'touch begun; sleep 300' | cat", sys.argv[1])
        threading.Thread(target=read_secret, args=(origin, "KEY", stop)).start()
        input()
        {ending}"""

    def is_running():
        with (tmp_path / "lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    with subprocess.Popen([sys.executable, "-c", program, tmp_path], stdin=subprocess.PIPE) as host:
        wait_for((tmp_path / "begun").exists, "the command to begin")
        assert is_running()
        host.communicate(b"\n", timeout=50)
    wait_for(lambda: not is_running(), "the command to end")


def test_protected_content_is_read_whole_and_must_be_there(tmp_path):
    policy = policy_from({"leaks": {"protect": "file:list.csv"}}, tmp_path)
    with pytest.raises(EgressError, match=r"leaks\.protect .*list\.csv: no such file"):
        read_protected(policy)
    (tmp_path / "list.csv").write_bytes(b"a\r\nb\n")
    assert read_protected(policy)[f"file:{tmp_path}/list.csv"].reveal() == b"a\r\nb\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("value", ["ab", "1234", "pässword", "+/v8Zg", "x#$%&*!?"])
def test_a_short_secret_is_read_exactly(tmp_path, value, encoding):
    (tmp_path / "key").write_bytes(value.encode(encoding))
    assert read_secret(Origin("file", str(tmp_path / "key")), "KEY").reveal() == value.encode()


def test_a_secret_in_a_code_page_is_an_error_without_its_value(tmp_path):
    (tmp_path / "key").write_bytes("s3cretä!".encode("cp1252"))
    with pytest.raises(EgressError, match=r"credential KEY .*key:1: .* Save it as UTF-8") as raised:
        read_secret(Origin("file", str(tmp_path / "key")), "KEY")
    assert "s3cret" not in str(raised.value)
