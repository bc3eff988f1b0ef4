"""What can be tried here of a Mac, and of arm64."""

import errno
import platform
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from egress import EgressError
from egress.agents.sandbox import project_folder
from egress.audit.folder import create_run_folder
from egress.policyfile.load import load_policy
from egress.real_paths import real_path
from egress.registries.machines import HostMachine
from egress.registries.pypi.finder import pip_settings
from egress.sandbox.linux_numbers import linux_signal
from egress.sandbox.mounts import check_mounts
from egress.sandbox.pause_program import pause_program
from egress.sandbox.recorded_commands import file_error
from egress.unix_sockets import socket_address
from egress.workspace.snapshot import snapshot
from tests.registries.machines import bare_host
from tests.support.waiting import wait_for


@pytest.fixture
def folding(tmp_path):
    """A folder on a real file system in which, as on a Mac's, case makes no difference."""
    image, folder = tmp_path / "image", tmp_path / "disk"
    folder.mkdir()
    subprocess.run(["mkfs.fat", "-C", image, "4096"], check=True, capture_output=True)
    serving = ["fusefat", "-f", "-o", "rw+", image, folder]
    with subprocess.Popen(serving, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(folder.is_mount, "the FAT file system")
            yield folder
        finally:
            server.terminate()


def policy_of(tmp_path, text):
    (tmp_path / "egress.yaml").write_text(text)
    return load_policy(tmp_path / "egress.yaml")


@pytest.mark.slow
def test_a_path_in_another_case_passes_no_guard(folding, tmp_path, monkeypatch):
    home, shouted = folding / "Home", folding / "HOME"
    (home / "Config/egress/more").mkdir(parents=True)
    (home / "Project").mkdir()
    for name in ("Config/egress/key", "Project/Login", "Project/notes"):
        (home / name).write_text("text")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "Config"))
    assert real_path(shouted / "project/New") == home / "Project/New"

    def mount(source):
        policy = policy_of(tmp_path, f"sandbox: {{mounts: ['{source}:/data']}}")
        check_mounts(policy, tmp_path / "socket", None)

    mount(shouted / "project")
    for source in (shouted, shouted / "CONFIG/EGRESS/MORE"):
        with pytest.raises(EgressError, match="the signing key"):
            mount(source)
    with pytest.raises(EgressError, match="is your home folder"):
        project_folder(str(shouted))
    login = f"credentials: {{A: {{hosts: [a.test], from: 'file:{home}/project/login'}}}}"
    policy = policy_of(tmp_path, f"allow: [a.test]\n{login}")
    run = create_run_folder("abc123", tmp_path / "run")
    owner = (tmp_path.stat().st_uid, tmp_path.stat().st_gid)
    copy = snapshot(shouted, run, owner=owner, policy=policy, secrets={}).path
    assert [path.name for path in copy.rglob("*") if path.is_file()] == ["notes"]


def test_where_case_matters_two_spellings_stay_two_folders(tmp_path):
    for name in ("Keys", "kEYS"):
        (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to("kEYS")
    found = [real_path(tmp_path / name).name for name in ("Keys", "kEYS", "keys", "link")]
    assert found == ["Keys", "kEYS", "keys", "kEYS"]


def test_a_macs_numbers_for_signals_and_errors_are_not_taken_for_linuxs(monkeypatch):
    assert [file_error(n).errno for n in range(1, 125)] == list(range(1, 125))
    assert [linux_signal(n) for n in range(1, 32)] == list(range(1, 32))
    too_long = errno.ENAMETOOLONG
    monkeypatch.setattr(errno, "ENAMETOOLONG", 63)
    monkeypatch.setattr(signal, "SIGUSR1", 30)
    assert (file_error(too_long).errno, linux_signal(30)) == (63, 10)


@pytest.mark.parametrize("system", ["linux", "darwin"])
def test_a_socket_is_made_and_reached_in_a_folder_of_any_depth(system, tmp_path, monkeypatch):
    (folder := tmp_path / ("deep" * 40)).mkdir()
    monkeypatch.setattr(sys, "platform", system)
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as caller:
        with socket_address(folder / "s") as address:
            listener.bind(address)
        listener.listen()
        with socket_address(folder / "s") as address:
            caller.connect(address)
    assert (folder / "s").is_socket()
    assert address.startswith("/proc") == (system == "linux")


def test_pips_settings_are_found_where_a_mac_keeps_them(monkeypatch):
    files = bare_host(monkeypatch)
    place = f"{HostMachine().home}/Library/Application Support/pip/pip.conf"
    files[place] = "[global]\nindex-url = https://a.test/\n"
    assert pip_settings(HostMachine()) == {}
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    assert pip_settings(HostMachine()) == {"index-url": "https://a.test/"}


@pytest.mark.slow
def test_the_pause_program_for_arm64_waits_in_the_kernel(tmp_path):
    (program := tmp_path / "pause").write_bytes(pause_program("arm64"))
    program.chmod(0o755)
    with subprocess.Popen(["qemu-aarch64", program]) as emulator:
        try:
            waiting_in = Path(f"/proc/{emulator.pid}/wchan")
            wait_for(lambda: "poll" in waiting_in.read_text(), "its call of ppoll")
        finally:
            emulator.terminate()
    assert emulator.returncode == -signal.SIGTERM
