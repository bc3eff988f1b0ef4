"""Real engines that are reached by ssh, TCP and TLS, and Podman and rootless ones."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from egress import EgressError
from egress.audit.folder import runs_directory
from egress.backends.docker import connections
from egress.backends.docker.engine import DockerEngine, explained
from egress.backends.docker.images import builder
from egress.backends.image_names import chosen_registry, pushed_names
from tests.support.certificates import Authority
from tests.support.cli import egress, environment, execute
from tests.support.docker import LABEL, docker
from tests.support.named import removing_sandboxes
from tests.support.waiting import wait_for

pytestmark = pytest.mark.docker


@pytest.fixture
def connect(monkeypatch):
    with ExitStack() as stack:

        def to(env):
            for name, value in env.items():
                monkeypatch.setenv(name, value)
            return stack.enter_context(closing(DockerEngine()))

        yield to


@pytest.fixture
def started():
    """Starts a command in a container, and gives the container and its streams."""
    with ExitStack() as stack:

        def start(engine, image, *command):
            options = {"OpenStdin": True, "StdinOnce": True, "Labels": dict([LABEL.split("=")])}
            host = {"NetworkMode": "none"}
            container = engine.create(None, image=image, Cmd=command, host=host, **options)
            stack.callback(engine.remove, container)
            streams = stack.enter_context(closing(engine.attach(container)))
            engine.api.start(container)
            return container, streams

        yield start


def output(streams):
    return b"".join(piece for _, piece in streams)


def ssh_processes(port):
    found = subprocess.run(["ps", "-wweo", "args"], capture_output=True, text=True, check=True)
    return [line for line in found.stdout.splitlines() if f"-p {port} -- " in line]


@pytest.mark.parametrize("way", ["ssh", "tls", "tcp"])
def test_a_stream_is_written_while_it_is_read_and_answers_after_its_input_ends(
    platform_named, connect, started, way
):
    platform, data = platform_named(way), os.urandom(5 * 2**20)
    engine = connect(platform.env)
    assert (engine.about.is_remote, engine.about.address) == (True, platform.env["DOCKER_HOST"])
    _, streams = started(engine, platform.image, "sh", "-c", "cat; sleep 0.2; printf last")
    writer = threading.Thread(target=lambda: (streams.write(data), streams.end_input()))
    writer.start()
    assert output(streams) == data + b"last"
    writer.join()


def test_more_streams_than_a_login_may_have_share_a_few_logins(platform_named, connect, started):
    platform = platform_named("ssh")
    engine = connect(platform.env)
    container, _ = started(engine, platform.image, "cat")
    jobs = [engine.api.exec_create(container, ["cat"], stdin=True)["Id"] for _ in range(13)]
    with ExitStack() as stack:
        streams = [stack.enter_context(closing(engine.start_exec(job))) for job in jobs]
        logins = [line for line in ssh_processes(engine.endpoint.port) if " -M -N " in line]
        assert len([line for line in logins if "/bin/sh" not in line]) == 2
        for number, each in enumerate(streams):
            each.write(b"%d" % number)
            each.end_input()
        assert list(map(output, streams)) == [b"%d" % number for number in range(13)]


SURVIVOR = """
import os, signal, sys
from egress.backends.docker.engine import DockerEngine
DockerEngine().close()
if os.fork():
    os._exit(0)
signal.signal(signal.SIGINT, lambda *_: None)
engine = DockerEngine()
print(os.getpid(), flush=True)
sys.stdin.readline()
print(engine.about.kind, flush=True)
sys.stdin.readline()
"""


def test_ssh_lasts_through_a_fork_and_ctrl_c_and_not_past_a_kill(platform_named, tmp_path):
    deep = tmp_path / ("too deep for a socket's path, 100% " * 3)
    with platform_named("ssh").connection() as line:
        port = line.env["DOCKER_HOST"].rpartition(":")[2]
        with subprocess.Popen(
            [sys.executable, "-c", SURVIVOR],
            env=environment(line.env | {"XDG_STATE_HOME": deep}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        ) as parent:
            child = int(parent.stdout.readline())
            wait_for(lambda: len(list(deep.glob("egress/ssh/*"))) == 1, "the parent's login to end")
            login = list(deep.glob("egress/ssh/*"))
            os.killpg(parent.pid, signal.SIGINT)
            parent.stdin.write(b"\n")
            assert parent.stdout.readline() == b"Docker\n"
            assert list(deep.glob("egress/ssh/*")) == login
            assert ssh_processes(port)
            os.kill(child, signal.SIGKILL)
            wait_for(lambda: not ssh_processes(port) and not list(deep.glob("egress/ssh/*")))


def test_each_way_in_which_ssh_fails_names_the_engine_and_the_fix(platform_named, tmp_path):
    platform = platform_named("ssh")
    theirs, host = platform.machine.share / "ssh", platform.env["DOCKER_HOST"]
    (tmp_path / "wrong").write_text(f"rig {(theirs / 'client.pub').read_text()}")
    (ssh := tmp_path / "ssh").touch(0o755)
    without_docker = 'for word; do shift; set -- "$@" "${word/#docker /PATH=/none docker }"; done'
    cases = [
        (host, 'set -- -o UserKnownHostsFile=/dev/null "$@"', "check the host's key"),
        (host, f'set -- -o UserKnownHostsFile={tmp_path}/wrong "$@"', "check the host's key"),
        (host.replace("root@", "nobody@"), "", "cannot answer a prompt.*ssh-add"),
        (host, without_docker, "Install the docker command there"),
        (f"{host}/no/such.sock", "", "such.sock.*docker version` works"),
    ]
    for address, change, words in cases:
        ssh.write_text(f'#!/bin/bash\n{change}\nexec {theirs}/bin/ssh "$@"\n')
        env = {"DOCKER_HOST": address, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
        run = egress("run", "--", "true", env=env)
        assert run.status == 125
        assert re.search(f"cannot reach the engine at {address}: .*{words}", run.stderr), run.stderr
    assert list((runs_directory().parent / "ssh").iterdir()) == []


def test_tls_is_verified_both_ways(platform_named, connect, tmp_path):
    env = platform_named("tls").env
    theirs, ours = Path(env["DOCKER_CERT_PATH"]), {"DOCKER_CERT_PATH": str(tmp_path)}
    shutil.copy(theirs / "ca.pem", tmp_path)
    with pytest.raises(
        EgressError, match=r"cannot reach the engine at tcp://.*DOCKER_CERT|key\.pem"
    ):
        connect(env | ours)
    for name in ("cert.pem", "key.pem"):
        shutil.copy(theirs / name, tmp_path)
    assert connect(env | ours).about.kind == "Docker"
    with pytest.raises(EgressError, match="Hostname mismatch"):
        connect({"DOCKER_HOST": env["DOCKER_HOST"].replace("127.0.0.1", "localhost")})
    shutil.copy(Authority(tmp_path).path, tmp_path / "ca.pem")
    with pytest.raises(EgressError, match=r"TLS failed .* ca\.pem"):
        connect(env | ours)
    (tmp_path / "key.pem").write_text("no key")
    with pytest.raises(EgressError, match="cannot use the engine's certificates"):
        connect(env | ours)
    with pytest.raises(EgressError, match="DOCKER_TLS_VERIFY=1"):
        connect(env | {"DOCKER_TLS_VERIFY": ""})


@pytest.mark.parametrize("way", ["tcp", "tls"])
def test_an_engine_that_falls_silent_is_given_up_by_name(platform_named, connect, monkeypatch, way):
    monkeypatch.setattr(connections, "PING_SECONDS", 0.1)
    with platform_named(way).connection() as line:
        engine = connect(line.env)
        assert engine.api.ping()
        line.silence()
        monkeypatch.setattr(connections, "SILENCE_SECONDS", 0.5)
        with (
            pytest.raises(
                EgressError, match=f"lost the connection .* at {line.env['DOCKER_HOST']}"
            ),
            explained("wait"),
        ):
            engine.ask("GET", "info")


@pytest.mark.parametrize("name", ["ssh", "rootless-podman"])
def test_a_build_needs_no_folder_of_ours_and_explains_a_mirror_on_our_loopback(
    platform_named, connect, monkeypatch, name
):
    platform, tag = platform_named(name), f"test-image:{os.urandom(6).hex()}"
    engine, password = connect(platform.env), os.urandom(12).hex()
    monkeypatch.setenv("PIP_INDEX_URL", f"http://me:{password}@127.0.0.1:9/it's/simple/")
    script = b'. /run/egress-build/build-settings.sh; echo "${PIP_INDEX_URL#*@}" >/index; exit $1'
    real = builder.recipe
    monkeypatch.setattr(builder, "recipe", lambda name: script if name == "x.sh" else real(name))
    with pytest.raises(EgressError, match=r"127\.0\.0\.1:9.* this machine's loopback") as failure:
        builder.install(engine, platform.image, tag, "x.sh", ["1"], print)
    assert password not in str(failure.value)
    builder.install(engine, platform.image, tag, "x.sh", ["0"], print)
    try:
        search = f"cat /index; grep -rls {password} /etc /root /run /tmp; true"
        found = platform.docker("run", "--rm", "--network=none", tag, "sh", "-c", search)
        assert found == "127.0.0.1:9/it's/simple/"
    finally:
        engine.api.remove_image(tag)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("ssh", r"Docker 2\d\S+ \(\w+, remote\) at ssh://"),
        ("podman", r"Podman \S+ \(\w+\) at /"),
        ("rootless-podman", r"Podman \S+ \(\w+, rootless\) at /"),
        ("rootless-docker", r"Docker \S+ \(\w+, rootless\) at /"),
    ],
)
def test_doctor_names_the_engine_and_says_of_limits_what_a_container_found(
    platform_named, name, words
):
    env = platform_named(name).env
    assert egress("setup", env=env).status == 0
    checks = {each["name"]: each for each in egress("doctor", "--json", env=env).json()["checks"]}
    assert re.match(words, checks["engine"]["detail"])
    assert checks["sandbox"]["state"] == "ok", checks
    # The rig hands no cgroups to its user.
    if "rootless" not in name:
        assert checks["limits"]["state"] == "ok", checks
        return
    assert "does not limit memory, pids, cpus" in checks["limits"]["detail"]
    refused = egress("run", "--memory", "100MB", "--", "echo", "ran", env=env)
    assert (refused.status, refused.stdout) == (125, "")
    assert "cannot limit memory, and this run sets a limit" in refused.stderr


@pytest.mark.parametrize("name", ["podman", "rootless-podman"])
def test_podman_gives_the_statuses_and_keeps_the_limits_that_docker_does(platform_named, name):
    env = platform_named(name).env
    missing = egress("run", "--", "no-such-command", env=env)
    assert missing.status == 127
    assert 'cannot run "no-such-command": not found in $PATH' in missing.stderr
    late = egress("run", "--timeout", "1s", "--", "sleep", "100", env=env)
    assert late.status == 124, late.stderr
    writing = "head -c 9000000 /dev/zero > ~/large; sleep 100"
    full = egress("run", "--disk", "5MB", "--", "sh", "-c", writing, env=env)
    assert full.status == 123
    assert "past its disk limit" in full.stderr


def test_on_podman_a_commands_own_127_is_no_failure_to_start(platform_named, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", platform_named("podman").env["DOCKER_HOST"])
    with removing_sandboxes():
        own = egress("run", "--name", "quick", "--", "sh", "-c", "echo said; exit 127")
        assert (own.status, own.stdout) == (127, "said\n"), own.stderr
        refused = egress("run", "--name", "quick", "--", "/etc/passwd")
        assert refused.status == 126
        assert 'cannot run "/etc/passwd"' in refused.stderr


def test_a_context_of_the_docker_command_leads_to_its_engine(
    platform_named, connect, monkeypatch, tmp_path
):
    tls, ssh = platform_named("tls").env, platform_named("ssh").env
    files = ",".join(f"{n}={tls['DOCKER_CERT_PATH']}/{n}.pem" for n in ("ca", "cert", "key"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    docker("context", "create", "safe", "--docker", f"host={tls['DOCKER_HOST']},{files}")
    docker("context", "create", "far", "--docker", f"host={ssh['DOCKER_HOST']}")
    docker("context", "use", "safe")
    by_tls, by_ssh = connect({}), connect({"DOCKER_CONTEXT": "far", "PATH": ssh["PATH"]})
    assert (by_tls.about.address, by_ssh.about.address) == (tls["DOCKER_HOST"], ssh["DOCKER_HOST"])
    assert by_tls.endpoint.tls.verifies
    assert by_tls.about.id == by_ssh.about.id


@pytest.mark.parametrize("name", ["ssh", "podman"])
def test_setup_pushes_both_images_and_remembers_only_a_registry_that_took_them(
    platform_named, rig, name
):
    platform, registry = platform_named(name), f"{rig.registry()}/from-{name}"
    refused = egress("setup", "--push", "127.0.0.1:9/team", env=platform.env)
    assert refused.status != 0
    assert "could not push 127.0.0.1:9/team/egress-gateway" in refused.stderr
    assert chosen_registry() is None
    pushed = egress("setup", "--push", registry, env=platform.env)
    assert pushed.stdout.split() == list(pushed_names(registry)), pushed.stderr
    assert chosen_registry() == registry
    for image in pushed.stdout.split():
        repository, _, tag = image.partition("/")[2].partition(":")
        url = f"http://{rig.registry()}/v2/{repository}/tags/list"
        assert tag in execute(["curl", "-fsS", "--noproxy", "*", url]).json()["tags"]
    assert "127.0.0.1:9" not in platform.docker("images")
    assert registry not in platform.docker("images")
