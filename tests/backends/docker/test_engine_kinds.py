"""Addresses of engines, and what is made of their answers. Most of these engines are not here."""

import random
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from egress import EgressError
from egress.backends.docker import doctor, endpoint
from egress.backends.docker.about import describe
from egress.backends.docker.connections import Dialer
from egress.backends.docker.endpoint import Endpoint, Tls, find_endpoint, parse
from egress.backends.docker.engine import DockerEngine, tags_of
from egress.backends.docker.start_failures import cannot_run
from egress.backends.docker.weaker import TRUST_VARIABLE, weaker_on
from egress.policyfile.load import load_policy

SOCKET = Endpoint("unix", "/run/engine.sock")
ALL_LIMITS = {"CgroupVersion": "2", "MemoryLimit": True, "PidsLimit": True, "CpuCfsQuota": True}
ROOTLESS = {"SecurityOptions": ["name=seccomp,profile=builtin", "name=rootless"]}


def engine_that_says(info, *, kind="Engine", at=SOCKET, controllers=()):
    version = {"Version": "1.2", "Arch": "arm64", "Components": [{"Name": kind}]}
    about = describe(at, version, ALL_LIMITS | info, lambda: controllers)
    return SimpleNamespace(about=about, endpoint=at)


@pytest.fixture
def prepared(tmp_path):
    def with_(policy="", **fields):
        (tmp_path / "egress.yaml").write_text(policy)
        nothing = {"secrets": {}, "protected": {}, "token_store": None}
        return SimpleNamespace(policy=load_policy(tmp_path / "egress.yaml"), **nothing | fields)

    return with_


def test_an_address_is_read_as_the_docker_command_reads_it():
    tls = Tls(Path("/certificates"))
    assert parse("ssh://me@Build:2222/run/e.sock", "X") == Endpoint(
        "ssh", "/run/e.sock", "Build", 2222, "me"
    )
    assert str(parse("build.test", "X")) == "tcp://build.test:2375"
    assert str(parse("tcp://[::1]", "X", tls)) == "tcp://[::1]:2376"
    assert str(parse("unix://", "X")) == "/var/run/docker.sock"


@pytest.mark.parametrize(
    "text",
    ["ssh://", "ssh://-v", "ssh://-l@a", "ssh://a b", "tcp://a:x", "fd://", "ssh://me:word@a"],
)
def test_a_bad_address_is_refused_and_not_repeated(text):
    with pytest.raises(EgressError, match=r"^DOCKER_HOST .* Write unix:///PATH") as refusal:
        parse(text, "DOCKER_HOST")
    assert "word@" not in str(refusal.value)


def test_any_address_is_refused_or_gives_ssh_no_option():
    choose, accepted = random.Random(14), 0
    parts = [*"a-@:/[]%?# \n.", "%2d", "::1", "22", "host"]
    for _ in range(5000):
        rest = "".join(choose.choices(parts, k=choose.randrange(6)))
        with suppress(EgressError):
            found = parse(choose.choice(["ssh://", "tcp://", ""]) + rest, "X")
            assert found.host[0] != "-" != found.user[:1]
            assert str(found).isprintable()
            accepted += 1
    assert accepted > 500


@pytest.mark.parametrize(
    "place", [".docker/run/docker.sock", ".colima/default/docker.sock", "run/podman/podman.sock"]
)
def test_without_dockers_own_socket_the_users_is_found(place, tmp_path, monkeypatch):
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))
    monkeypatch.setattr(endpoint, "DOCKER_SOCKET", tmp_path / "absent")
    (tmp_path / place).parent.mkdir(parents=True)
    (tmp_path / place).touch()
    assert find_endpoint() == Endpoint("unix", str(tmp_path / place))


@pytest.mark.parametrize(
    ("info", "words"),
    [
        ({"SecurityOptions": ["name=selinux"]}, "SELinux, which was not tried"),
        ({"DockerRootDir": "/var/snap/docker/common/var-lib-docker"}, "from the snap"),
        ({"OperatingSystem": "Docker Desktop"}, "(arm64, in a desktop VM)"),
        ({"Name": "colima"}, "no engine in a desktop VM was tried"),
    ],
)
def test_doctor_warns_of_an_engine_that_was_not_tried(info, words):
    assert doctor._engine(engine_that_says({})) == ("ok", f"Docker 1.2 (arm64) at {SOCKET}")
    state, detail = doctor._engine(engine_that_says(info))
    assert state == "warning"
    assert words in detail


def test_on_a_mac_any_socket_leads_to_a_virtual_machine(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert engine_that_says({}).about.is_desktop
    assert not engine_that_says({}, at=parse("ssh://build.test", "X")).about.is_desktop


def test_an_engine_is_not_believed_about_limits_that_it_cannot_keep():
    def ignored(info, **options):
        return engine_that_says(info, **options).about.ignored_limits

    assert ignored({}) == ignored(ROOTLESS) == ignored({}, kind="Podman Engine") == ()
    assert ignored({"MemoryLimit": False}) == ("memory",)
    assert ignored(ROOTLESS | {"CgroupVersion": "1"}) == ("memory", "pids", "cpus")
    assert ignored(ROOTLESS, kind="Podman Engine", controllers=["memory", "pids"]) == ("cpus",)


def test_an_ignored_limit_is_refused_if_it_was_set_and_else_recorded(prepared):
    engine = engine_that_says({"CpuCfsQuota": False})
    [line] = weaker_on(engine, prepared("sandbox: {limits: {memory: 1GB}}"))
    assert line == "This engine enforces no limit on cpus."
    with pytest.raises(EgressError, match="cannot limit cpus, and this run sets a limit"):
        weaker_on(engine, prepared("sandbox: {limits: {cpus: 0.5}}"))


@pytest.mark.parametrize("tls", [None, Tls(Path("/certificates"), verifies=False)])
def test_no_secret_crosses_a_network_that_others_can_read(prepared, monkeypatch, tls):
    monkeypatch.delenv(TRUST_VARIABLE, raising=False)
    engine = engine_that_says({}, at=parse("tcp://build.test", "X", tls))
    with_secret = prepared(secrets={"API_TOKEN": None})
    for run in (with_secret, prepared(protected={"notes": None}), prepared(token_store=True)):
        with pytest.raises(EgressError, match="would cross the network"):
            weaker_on(engine, run)
    assert "without verified TLS" in weaker_on(engine, prepared())[0]
    for at in (parse("ssh://build.test", "X"), parse("build.test", "X", Tls(Path("/")))):
        assert weaker_on(engine_that_says({}, at=at), with_secret) == ()
    monkeypatch.setenv(TRUST_VARIABLE, "1")
    assert "without verified TLS" in weaker_on(engine, with_secret)[0]


def test_a_command_that_did_not_start_gets_a_shells_status_from_each_runtime():
    missing = 'cannot run "x": {}not found in $PATH'
    cases = {
        'process caused: exec: "x": executable file not found in $PATH: unknown': (
            127,
            missing.format("executable file ") + ". If the image",
        ),
        "Error: crun: executable file `x` not found in $PATH: No such file or directory: OCI "
        "runtime attempted to invoke a command that was not found\nError: read unixpacket\n": (
            127,
            missing.format("") + ": No such file or directory. If the image",
        ),
        'exec: "not found": permission denied: unknown\r\n': (126, '"not found": permission'),
        "crun: the path `/etc` is not a regular file: Operation not permitted: OCI permission "
        "denied": (126, 'cannot run "/etc": is not a regular file'),
        'OCI runtime exec failed: executing command "x" in sandbox: error finding executable "x" '
        "in PATH [/bin]: no such file or directory: unknown\r\n": (127, '"x": no such file'),
        'executing command "/etc" in sandbox: failed to load /etc: permission denied: unknown': (
            126,
            'cannot run "/etc": permission denied',
        ),
    }
    for said, (status, words) in cases.items():
        failure = cannot_run(said)
        assert (failure.status, words in str(failure)) == (status, True), said
        assert "OCI" not in str(failure)
    assert cannot_run("crun: chdir to `/none`: No such file or directory") is None


def test_podmans_names_for_images_are_read_as_dockers():
    tags = ["localhost/a:1", "docker.io/library/b:1", "localhost:5000/c:1"]
    assert tags_of({"RepoTags": tags}) == ["a:1", "b:1", "localhost:5000/c:1"]


def test_a_connection_that_is_reset_as_it_is_made_is_a_lost_connection(monkeypatch):
    def reset(_):
        raise ConnectionResetError

    monkeypatch.setattr(Dialer, "for_requests", reset)
    with pytest.raises(EgressError, match="no Docker engine answers"):
        DockerEngine()
