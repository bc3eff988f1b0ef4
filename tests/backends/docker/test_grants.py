"""What a workload can read, write and keep: mounts, users, host ports and the disk."""

import os
import socket
from pathlib import Path

import pytest

from egress import EgressError, Sandbox
from egress.audit.folder import create_run_folder, runs_directory
from egress.audit.keys import key_directory
from egress.in_container.tripwire.program import OWN_UID
from egress.in_container.usage import tree_size
from egress.sandbox.commands import variables
from egress.sandbox.mounts import check_mounts
from egress.sandbox.settings import policy_for
from tests.backends.docker.support import recorded
from tests.support.cli import egress
from tests.support.docker import docker


class TestMountRefusals:
    """Decided before anything starts, so no container is involved."""

    @pytest.fixture(autouse=True)
    def folder(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        for name in ("data", "engine", "policies"):
            (tmp_path / name).mkdir()
        (tmp_path / "engine" / "socket").touch()

    def check(self, *mounts, policy=None, run_dir=None):
        loaded = policy_for(policy, mounts=mounts)
        check_mounts(loaded, Path("engine/socket").resolve(), run_dir)
        return loaded.sandbox.mounts

    def test_an_ordinary_folder_is_read_only_unless_asked(self):
        assert [m.writable for m in self.check("data:/a", "./data:/b:rw")] == [False, True]

    @pytest.mark.parametrize("source", ["engine/socket", "engine", ".", "link", "/"])
    def test_the_engines_socket_is_refused_however_it_is_reached(self, source):
        Path("link").symlink_to("engine")
        with pytest.raises(EgressError, match="engine's socket"):
            self.check(f"{source}:/x")

    def test_a_second_name_for_what_is_refused_is_refused(self):
        Path("data/other").hardlink_to("engine/socket")
        with pytest.raises(EgressError, match="engine's socket"):
            self.check("data/other:/x")

    def test_a_folder_with_any_socket_in_it_is_refused(self):
        Path("data/deep").mkdir()
        Path("policies/link").symlink_to("../data")
        with socket.create_server("data/deep/server", family=socket.AF_UNIX):
            assert self.check("policies:/x")
            with pytest.raises(EgressError, match=r"holds the socket .*deep/server"):
                self.check("data:/x")

    @pytest.mark.parametrize("source", ["data/link", "data/link/inner", "outer"])
    def test_a_link_that_a_workload_could_have_made_is_not_followed(self, source):
        Path("policies/inner").mkdir()
        Path("data/link").symlink_to("../policies")
        Path("outer").symlink_to("data/link")
        assert self.check("data:/a", f"{source}:/b")
        with pytest.raises(EgressError, match="inside a writable mount"):
            self.check("data:/a:rw", f"{source}:/b")
        with pytest.raises(EgressError, match="inside a writable mount"):
            self.check("data:/a:rw", policy={"sandbox": {"workspace": source}})

    def test_the_key_and_the_run_folders_are_refused(self):
        key_directory().mkdir(parents=True)
        run = create_run_folder("abc", None).path
        for source in (key_directory(), key_directory().parent):
            with pytest.raises(EgressError, match="signing key"):
                self.check(f"{source}:/x")
        for source in (run, runs_directory(), runs_directory().parents[1]):
            with pytest.raises(EgressError, match="run folders"):
                self.check(f"{source}:/x")

    def test_a_run_folder_elsewhere_is_refused_now_and_later(self):
        with pytest.raises(EgressError, match="the run folder"):
            self.check("data:/x", run_dir=Path("data/run"))
        create_run_folder("abc", Path("data/run")).log.touch()
        with pytest.raises(EgressError, match="a run folder"):
            self.check("data:/x")

    def test_a_credentials_file_is_refused(self):
        with pytest.raises(EgressError, match="the credential KEY"):
            self.check("data:/x", policy={"credentials": {"KEY": {"from": "file:data/key"}}})

    @pytest.mark.parametrize("included", ["../data/hosts.txt", "link.txt"])
    def test_a_writable_mount_may_not_hold_the_policy_or_what_it_includes(self, included):
        Path("data/hosts.txt").write_text("api.test\n")
        Path("policies/link.txt").symlink_to("../data/hosts.txt")
        Path("policies/egress.yaml").write_text(f"include: [./{included}]\n")
        for source in ("policies", "data", "data/hosts.txt"):
            assert self.check(f"{source}:/x", policy="policies/egress.yaml")
            with pytest.raises(EgressError, match="the next run would obey"):
                self.check(f"{source}:/x:rw", policy="policies/egress.yaml")

    @pytest.mark.parametrize(
        "part", ["addons", "addons/engine", "allowlists", "compose", "egress/gateway/run_state.py"]
    )
    def test_a_writable_mount_may_be_no_part_of_egress_itself(self, part):
        checkout = Path(__file__).parents[3]
        Path("link").symlink_to(checkout / part)
        assert self.check(f"{checkout / part}:/x")
        assert self.check(f"{checkout / 'docs'}:/x:rw")
        for source in (checkout / part, "link", Path(pytest.__file__).parent):
            with pytest.raises(EgressError, match="Egress itself"):
                self.check(f"{source}:/x:rw")

    def test_a_writable_mount_may_not_hold_a_link_on_the_way_to_the_policy(self):
        Path("policies/egress.yaml").touch()
        Path("data/link.yaml").symlink_to("../policies/egress.yaml")
        with pytest.raises(EgressError, match="the next run would obey"):
            self.check("data:/x:rw", policy="data/link.yaml")

    @pytest.mark.parametrize(
        ("mount", "words"),
        [
            ("missing:/x", "Create it first"),
            ("pipe:/x", "only ordinary files"),
            ("/proc:/x", "only ordinary files"),
            ("data:/etc", "needs that place"),
            ("data:/etc/egress/ca.pem", "needs that place"),
            ("data", "--mount"),
        ],
    )
    def test_a_mount_that_cannot_work_says_why(self, mount, words):
        os.mkfifo("pipe")
        with pytest.raises(EgressError, match=words):
            self.check(mount)


def test_flags_replace_single_values_and_join_lists():
    section = {"image": "a", "env": {"A": "1", "B": "1"}, "host_ports": [1], "limits": {"cpus": 1}}
    flags = {"image": "b", "env": {"B": "2"}, "host_ports": ["2"], "limits": {"disk": "10 mb"}}
    settings = policy_for({"sandbox": section}, **flags).sandbox
    assert (settings.image, settings.env, settings.host_ports) == (
        "b",
        {"A": "1", "B": "2"},
        (1, 2),
    )
    assert (settings.limits.cpus, settings.limits.disk) == (1, 10**7)


def test_a_flag_cannot_hand_the_workload_a_real_credential(monkeypatch):
    monkeypatch.setenv("KEY", "real")
    with pytest.raises(EgressError, match="KEY is a credential"):
        policy_for({"credentials": {"KEY": {"hosts": ["api.test"]}}}, env=variables(["KEY"]))


def test_a_trees_size_is_the_room_that_it_takes(tmp_path):
    (tmp_path / "file").write_bytes(os.urandom(10**6))
    (tmp_path / "same").hardlink_to(tmp_path / "file")
    (tmp_path / "link").symlink_to("/usr")
    with (tmp_path / "sparse").open("wb") as sparse:
        sparse.truncate(10**9)
    assert 10**6 <= tree_size(str(tmp_path)) < 1.2 * 10**6


@pytest.mark.docker
def test_mounts_are_read_only_unless_asked_and_what_is_written_is_the_users(tmp_path, uplink):
    seen, written, outside = tmp_path / "seen", tmp_path / "written here", tmp_path / "outside"
    for folder in (seen, written):
        folder.mkdir()
        (folder / "old").write_text("old\n")
    seen.chmod(0o777)
    outside.touch()
    script = f"cd /w; echo more >> old; mkdir d; cp /r/old d/new; ln -s {outside} link"
    with Sandbox(mounts=[f"{seen}:/r", f"{written}:/w:rw"], uplink=uplink) as box:
        with Sandbox(mounts=[f"{written}:/w:rw"], uplink=uplink) as brief:
            assert brief.exec("touch /w/brief").ok
        assert box.exec(["sh", "-ec", script]).ok
        assert b"Read-only" in box.exec("touch /r/new").stderr
        assert box.exec("id -u").text != "0\n"
    assert (written / "old").read_text() == "old\nmore\n"
    assert (written / "d" / "new").read_text() == "old\n"
    owners = {(p.lstat().st_uid, p.lstat().st_gid) for p in [written, outside, *written.rglob("*")]}
    assert owners == {(os.getuid(), os.getgid())}


@pytest.mark.docker
def test_root_can_install_a_package_but_not_touch_the_network_or_the_tripwire(uplink):
    script = """
        mkdir -p p/DEBIAN p/usr/share repo; echo installed > p/usr/share/probe
        printf 'Package: probe\\nVersion: 1\\nArchitecture: all\\n' > p/DEBIAN/control
        printf 'Maintainer: a\\nDescription: a\\n' >> p/DEBIAN/control
        dpkg-deb -b p /tmp/probe.deb; apt-get install -y /tmp/probe.deb; cat /usr/share/probe
    """
    with Sandbox(user="root", uplink=uplink) as box:
        assert box.exec(["sh", "-ec", script]).text.endswith("installed\n")
        anew = "update-ca-certificates --fresh; env -i curl -sS https://attacker.test/"
        assert "host-not-allowed" in box.exec(["sh", "-ec", anew]).text
        status = box.exec("grep CapEff /proc/self/status").text
        assert int(status.split()[1], 16) == 0b11001011  # CHOWN, DAC_OVERRIDE, FOWNER, SETxID
        assert not box.exec("ls /proc/1/root/").ok
        # Root may take the tripwire's own id, which must gain it nothing.
        as_it = f"setpriv --reuid {OWN_UID} --regid {OWN_UID} --clear-groups"
        assert box.exec(f"{as_it} sh -ec 'for s in $(seq 64); do kill -$s 1; done'").ok
        assert not box.exec(f"{as_it} ls /proc/1/fd/ /proc/1/root/").stdout
        box.exec("curl --noproxy '*' http://attacker.test:81/")
        recorded(box, "connection", port=81)


@pytest.mark.docker
def test_an_image_whose_user_has_no_home_gets_one(default_image, uplink):
    image = f"test-nobody:{os.urandom(6).hex()}"
    source = docker("create", default_image)
    docker("commit", "-c", "USER nobody", "-c", 'ENTRYPOINT ["env", "VIA=entry"]', source, image)
    try:
        script = "touch ~/file && echo $(id -un) $VIA"
        run = egress("run", "--image", image, "--uplink", uplink, "--", "sh", "-c", script)
        assert (run.status, run.stdout) == (0, "nobody entry\n")
    finally:
        docker("rm", source)
        docker("rmi", image)


@pytest.mark.docker
def test_only_a_granted_host_port_is_reached_and_it_is_on_the_record(make_origin, uplink):
    granted, other = make_origin(), make_origin()
    with Sandbox(host_ports=[granted.plain_port], uplink=uplink) as box:
        assert not box.exec(f"curl -fsS host.docker.internal:{other.plain_port}").ok
        assert box.exec(f"curl -fsS host.docker.internal:{granted.plain_port}").text == "ok"
        recorded(box, "connection", port=granted.plain_port, decision="allow")
        recorded(box, "connection", port=other.plain_port, decision="deny")
        status = docker("exec", f"egress-{box.run_id}-gateway", "cat", "/proc/1/status")
        assert {line.split()[1] for line in status.splitlines() if "Cap" in line} == {"0" * 16}
    assert other.received_nothing()


@pytest.mark.docker
@pytest.mark.parametrize("place", ["/tmp", "/workspace"])
def test_a_run_that_writes_past_its_disk_limit_is_stopped(tmp_path, uplink, place):
    script = f"head -c 8000000 /dev/urandom > {place}/large; sleep 600"
    flags = ["--disk", "5MB", "--workspace", tmp_path, "--uplink", uplink]
    run = egress("run", *flags, "--", "sh", "-c", script)
    assert run.status == 123
    assert "past its disk limit of 5 MB" in run.stderr


@pytest.mark.docker
def test_a_mount_that_shows_a_credential_is_refused_and_the_same_command_then_works(
    tmp_path, uplink
):
    real, project = os.urandom(16).hex(), tmp_path / "project"
    (project / "config").mkdir(parents=True)
    (project / "config/local.env").write_text(f"OTHER_NAME={real}\n")
    policy = tmp_path / "egress.yaml"
    policy.write_text("credentials: {KEY: {hosts: [api.test]}}")
    flags = ["--policy", policy, "--mount", f"{project}:/app", "--run-dir", tmp_path / "run"]
    command = ["run", *flags, "--uplink", uplink, "--", "cat", "/app/config/local.env"]
    run = egress(*command, env={"KEY": real})
    assert (run.status, run.stdout, real in run.stderr) == (125, "", False)
    assert "config/local.env' holds the credential KEY" in run.stderr
    (project / "config/local.env").write_text("DEBUG=1\n")
    assert egress(*command, env={"KEY": real}).stdout == "DEBUG=1\n"
