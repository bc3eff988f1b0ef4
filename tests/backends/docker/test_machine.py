"""Finding the engine, `egress doctor` and `egress clean`."""

import hashlib
import json
import os
import time
from pathlib import Path

import pytest

from egress import EgressError
from egress.audit.folder import create_run_folder, runs_directory
from egress.backends.docker.engine import api_version, find_socket
from tests.backends.docker.support import remains
from tests.support.cli import egress


@pytest.fixture
def contexts(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    for name, host in {"a": "unix:///a", "b": "unix:///b", "far": "ssh://me@build.test"}.items():
        folder = tmp_path / "contexts" / "meta" / hashlib.sha256(name.encode()).hexdigest()
        folder.mkdir(parents=True)
        (folder / "meta.json").write_text(json.dumps({"Endpoints": {"docker": {"Host": host}}}))
    return tmp_path


def test_the_engine_is_found_as_the_docker_command_finds_it(contexts, monkeypatch):
    assert find_socket() == Path("/var/run/docker.sock")
    (contexts / "config.json").touch()
    assert find_socket() == Path("/var/run/docker.sock")
    (contexts / "config.json").write_text('{"currentContext": "a"}', encoding="utf-8-sig")
    assert find_socket() == Path("/a")
    monkeypatch.setenv("DOCKER_CONTEXT", "b")
    assert find_socket() == Path("/b")
    monkeypatch.setenv("DOCKER_HOST", "unix:///c")
    assert find_socket() == Path("/c")


def test_an_unknown_context_is_refused(contexts, monkeypatch):
    monkeypatch.setenv("DOCKER_CONTEXT", "unknown")
    with pytest.raises(EgressError, match="no Docker context"):
        find_socket()


def test_no_context_is_taken_from_the_current_folder(contexts, monkeypatch):
    monkeypatch.setenv("DOCKER_CONTEXT", "a")
    assert find_socket() == Path("/a")
    monkeypatch.chdir(contexts)
    for name in ("DOCKER_CONFIG", "HOME"):
        monkeypatch.setenv(name, str(contexts / "empty"))
    with pytest.raises(EgressError, match="no Docker context 'a'"):
        find_socket()


def test_a_newer_engine_is_spoken_to_in_the_version_that_we_know():
    engines = [("1.12", "1.41"), ("1.24", "1.51"), ("1.44", "1.53"), ("1.50", "1.100")]
    assert [api_version(*engine) for engine in engines] == ["1.41", "1.44", "1.44", "1.50"]
    with pytest.raises(EgressError, match="too old"):
        api_version("1.12", "1.40")


def test_without_an_engine_run_and_doctor_name_the_fix(tmp_path):
    env = {"DOCKER_HOST": f"unix://{tmp_path}/none"}
    run, doctor = egress("run", "--", "true", env=env), egress("doctor", env=env)
    assert (run.status, doctor.status) == (125, 1)
    assert "Install or start Docker" in run.stderr
    assert "Install or start Docker" in doctor.stdout


@pytest.mark.docker
def test_doctor_tries_a_real_sandbox_and_leaves_no_run():
    assert egress("setup").status == 0
    report = egress("doctor", "--json").json()
    assert report["ok"]
    assert {check["name"]: check["state"] for check in report["checks"]}["sandbox"] == "ok"
    assert remains() == list(runs_directory().iterdir()) == []


@pytest.mark.docker
def test_clean_deletes_old_runs_only_if_asked_and_never_the_users_own_folder(tmp_path):
    places = {"old": None, "new": None, "named": tmp_path / "mine"}
    folders = {run: create_run_folder(run, at) for run, at in places.items()}
    for run, folder in folders.items():
        folder.log.touch()
        os.utime(folder.log, (0, time.time() - (29 if run == "new" else 31) * 86400))
    assert egress("clean", "--json").json()["run_folders"] == []
    assert egress("clean", "--older-than", "30d", "--json").json()["run_folders"] == [
        "named",
        "old",
    ]
    assert [run for run, folder in folders.items() if folder.log.exists()] == ["new", "named"]
