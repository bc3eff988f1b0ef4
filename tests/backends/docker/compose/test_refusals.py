"""A project whose own settings would open another way out is never started."""

import secrets
from types import SimpleNamespace

import pytest

from egress import EgressError
from egress.audit.keys import key_directory
from egress.backends.docker.compose.fit_engine import check_kind
from egress.backends.docker.compose.settings import check_settings, local_names
from egress.backends.docker.engine import find_socket
from tests.support.docker import docker

SERVICE = {"image": "egress-workload", "command": "true"}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("networks", {"default": None, "outside": None}),
        ("network_mode", "host"),
        ("network_mode", "bridge"),
        ("network_mode", "container:other"),
        ("ports", ["8000:8000"]),
        ("privileged", True),
        ("cap_add", ["NET_ADMIN"]),
        ("pid", "host"),
        ("ipc", "host"),
        ("devices", ["/dev/net/tun"]),
        ("dns", ["192.0.2.1"]),
        ("volumes_from", ["other"]),
        ("security_opt", ["no-new-privileges", "seccomp=unconfined"]),
        ("logging", {"driver": "syslog"}),
        ("post_start", [{"command": "id", "privileged": True}]),
        ("provider", {"type": "program-on-the-host"}),
        ("deploy", {"resources": {"reservations": {"devices": [{"count": 1}]}}}),
        ("a_setting_of_next_year", 1),
    ],
)
def test_a_setting_that_could_lead_out_is_refused_by_name(key, value):
    with pytest.raises(EgressError, match=rf"services\.agent\.{key}: "):
        check_settings({"services": {"agent": SERVICE | {key: value}}})


@pytest.mark.parametrize(
    ("kind", "name", "entry"),
    [
        ("volumes", "root", {"driver_opts": {"type": "none", "o": "bind", "device": "/"}}),
        ("volumes", "far", {"driver": "nfs"}),
        ("networks", "default", {"external": True, "name": "shared"}),
        ("secrets", "token", {"environment": "TOKEN"}),
    ],
)
def test_so_is_a_volume_a_network_or_a_secret(kind, name, entry):
    with pytest.raises(EgressError, match=rf"{kind}\.{name}: "):
        check_settings({"services": {"agent": SERVICE}, kind: {name: entry}})


def test_settings_that_ask_for_nothing_pass_and_every_name_is_local():
    settings = {"privileged": False, "ports": [], "x-note": 1, "logging": {"driver": "local"}}
    names = {"hostname": "box", "networks": {"default": {"aliases": ["sql"]}}}
    model = {"services": {"db": SERVICE | settings | names, "job": {"network_mode": "none"}}}
    check_settings(model)
    assert local_names(model) == ["db", "box", "sql", "job"]


def refusal(project, policy=None):
    run = project.up(policy or {}, "-d")
    assert (run.status, project.containers("-a")) == (125, []), run.stderr
    assert "Traceback" not in run.stderr
    return run.stderr


@pytest.mark.docker
def test_what_an_override_file_adds_is_seen_and_all_is_said_at_once(any_project):
    any_project.write({"agent": SERVICE})
    override = "services: {agent: {privileged: true, network_mode: host}}"
    (any_project.path / "compose.override.yaml").write_text(override)
    said = refusal(any_project)
    assert "agent.privileged" in said
    assert "agent.network_mode" in said
    assert not any_project.folder.exists()


@pytest.mark.docker
def test_mounts_follow_a_sandboxs_rules(any_project):
    key_directory().mkdir(parents=True)
    for volume, why in {
        f"{find_socket()}:/engine.sock:ro": "engine's socket",
        f"{key_directory()}:/keys:ro": "the signing key",
        ".:/app": "compose.yaml), which the next run would obey",
    }.items():
        any_project.write({"agent": SERVICE | {"volumes": [volume]}})
        assert why in refusal(any_project)


@pytest.mark.docker
def test_a_mount_that_another_service_could_redirect_is_refused(project):
    (project.path / "out/logs").mkdir(parents=True)
    writer, reader = {"volumes": ["./out:/out"]}, {"volumes": ["./out/logs:/logs:ro"]}
    project.write({"writer": SERVICE | writer, "reader": SERVICE | reader})
    assert "Mount only one of the two" in refusal(project)


@pytest.mark.docker
def test_a_mounted_env_file_with_the_real_credential_is_refused(project):
    project.env["TOKEN"] = real = secrets.token_hex(16)
    (project.path / ".env").write_text(f"TOKEN={real}\n")
    project.write({"agent": SERVICE | {"volumes": [".:/app:ro"]}})
    said = refusal(project, {"credentials": {"TOKEN": {"hosts": ["api.test"]}}})
    assert ".env holds the real TOKEN" in said
    assert real not in said


@pytest.mark.docker
def test_an_existing_volume_that_is_a_bind_in_disguise_is_refused(project, tmp_path):
    options = ["-o", "type=none", "-o", "o=bind", "-o", f"device={tmp_path}"]
    label = f"com.docker.compose.project={project.name}"
    docker("volume", "create", *options, "--label", label, f"{project.name}_data")
    project.write({"agent": SERVICE | {"volumes": ["data:/data"]}}, volumes={"data": {}})
    assert "Use a plain volume" in refusal(project)


@pytest.mark.docker
def test_bad_input_names_its_cause(project):
    (project.path / "compose.yaml").write_text("services: [")
    assert "Compose could not read the project" in refusal(project)
    project.write({"agent": {"image": "no-such-image.test/none"}})
    assert "service agent: the image" in refusal(project)
    assert "sandbox.workspace" in refusal(project, {"sandbox": {"workspace": "."}})
    assert "sandbox.setup is for" in refusal(project, {"sandbox": {"setup": ["true"]}})
    project.env["PATH"] = str(project.path)
    assert "Install Docker Compose" in refusal(project)


@pytest.mark.parametrize(
    ("traits", "why"),
    [
        ({"kind": "Podman"}, "is Podman"),
        ({"remaps_users": True}, "other user ids"),
        ({"has_selinux": True}, "SELinux"),
    ],
)
def test_an_engine_that_treats_our_files_otherwise_is_refused(traits, why):
    plain = {"kind": "Docker", "remaps_users": False, "has_selinux": False, "address": "here"}
    check_kind(SimpleNamespace(**plain), seems_local=True)
    with pytest.raises(EgressError, match=f"{why}.*Use `egress run`"):
        check_kind(SimpleNamespace(**plain | traits), seems_local=True)


@pytest.mark.docker
@pytest.mark.parametrize(("way", "why"), [("socket", "does not see"), ("tcp", "another machine")])
def test_so_is_one_that_lacks_our_folders(project, platform_named, way, why):
    engine = platform_named(way)
    project.write({"agent": SERVICE})
    project.env |= engine.env
    assert why in refusal(project)
    assert project.name not in engine.docker("ps", "--all")
