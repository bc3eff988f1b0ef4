"""Where the base image comes from, and what a build keeps of the host's settings."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from egress import EgressError
from egress.backends.docker.engine import DockerEngine
from egress.backends.docker.images import builder, catalog
from egress.backends.docker.images.catalog import Images
from tests.support.cli import egress, execute
from tests.support.docker import docker
from tests.support.waiting import free_port, wait_for_port

pytestmark = pytest.mark.docker


@pytest.fixture
def name():
    """Makes image names, and removes the images."""
    made = []

    def make(repository="test-image"):
        made.append(f"{repository}:{os.urandom(6).hex()}")
        return made[-1]

    yield make
    execute(["docker", "rmi", *made])


@pytest.fixture
def registry(tmp_path):
    port = free_port()
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(tmp_path / "registry")}},
        "http": {"addr": f"127.0.0.1:{port}"},
    }
    (tmp_path / "registry.yml").write_text(json.dumps(settings))
    command = ["docker-registry", "serve", tmp_path / "registry.yml"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for_port(port)
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()


def tiny_image(tag, folder):
    (folder / "mark").write_text(tag)
    docker("import", "-", tag, input=subprocess.check_output(["tar", "-cC", folder, "mark"]))
    return docker("inspect", "-f", "{{.Id}}", tag)


def test_the_official_base_is_pulled_where_it_can_be(registry, name, tmp_path, monkeypatch):
    monkeypatch.delenv("EGRESS_NO_PULL")
    official, base, said = name(f"{registry}/python"), name(), []
    published = tiny_image(official, tmp_path)
    docker("push", official)
    docker("rmi", official)
    assert Images(DockerEngine(), notify=said.append).base(official, base) == base
    assert docker("inspect", "-f", "{{.Id}}", base) == published
    assert f"pulling {official}" in said
    with pytest.raises(EgressError, match="could not be pulled"):
        Images(DockerEngine(), notify=said.append).fetch(f"{registry}/no-such-image")


def test_a_base_is_made_from_debians_packages_without_installing_anything(name):
    """The tests' own packages leave mmdebstrap out, so this is what a new machine does."""
    assert "mmdebstrap" not in (Path(__file__).parents[2] / "system-packages.txt").read_text()
    base = Images(DockerEngine(), notify=print).base(name(), name())
    source = "import ensurepip, ssl, sys; print(sys.version_info >= (3, 12))"
    assert docker("run", "--rm", "--network=none", base, "python3", "-c", source) == "True"


def test_a_missing_credential_helper_stops_neither_a_build_nor_a_pull(
    default_image, registry, name, tmp_path, monkeypatch
):
    tiny_image(public := name(f"{registry}/public"), tmp_path)
    docker("push", public)
    docker("rmi", public)
    (tmp_path / "config.json").write_text('{"credsStore": "no-such-helper"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("EGRESS_NO_PULL")
    engine = DockerEngine()
    builder.build(engine, default_image, built := name(), "workload.Dockerfile", {})
    assert engine.image(built)
    assert Images(engine, notify=print).fetch(public)["RepoTags"] == [public]
    with pytest.raises(EgressError, match="could not build"):
        builder.build(engine, default_image, name(), "gateway.Dockerfile", {})


def test_a_base_that_cannot_work_is_explained_and_not_remembered(name, tmp_path):
    tiny_image(base := name(), tmp_path)
    run = egress("setup", "--base-image", base)
    assert run.status == 2
    assert "--base-image" in run.stderr
    assert not catalog.base_choice_file().exists()


def test_the_gateways_tag_follows_the_code_and_the_base(default_image):
    engine = DockerEngine()
    plain, edited = Images(engine), Images(engine)
    assert {"egress/addons/engine/__main__.py", "egress/in_container/tripwire/program.py"} <= set(
        edited._code
    )
    edited._code["egress/errors.py"] += b"\n"
    assert plain.gateway_tag == Images(engine).gateway_tag != edited.gateway_tag
    assert plain.workload_tag == edited.workload_tag
    assert Images(engine, base=default_image).gateway_tag != plain.gateway_tag


def test_a_build_uses_the_hosts_index_and_keeps_its_password_out_of_the_image(
    default_image, name, origin, tmp_path, monkeypatch
):
    password, tag = os.urandom(12).hex(), name()
    index = f"http://me:{password}@127.0.0.1:{origin.plain_port}/simple/"
    (tmp_path / "pip.conf").write_text(f"[global]\nindex_url = {index}\nextra-index-url =\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    for variable in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.delenv(variable, raising=False)
    script = b". /run/egress-build/build-settings.sh; echo $PIP_INDEX_URL; pip download probe; true"
    real, said = builder.recipe, []
    monkeypatch.setattr(
        builder, "recipe", lambda name: script if name == "probe.sh" else real(name)
    )
    builder.install(DockerEngine(), default_image, tag, "probe.sh", [], said.append)
    assert b"GET /simple/probe/" in origin.raw
    assert b"authorization: basic" in bytes(origin.raw).lower()
    assert password not in str(said) + docker("inspect", tag) + docker("history", "--no-trunc", tag)
    search = ["grep", "-rls", password, "/etc", "/root", "/run", "/tmp", "/var"]
    found = execute(["docker", "run", "--rm", "--network=none", tag, *search])
    assert (found.status, found.stdout) == (1, "")


def test_the_gateways_imports_all_come_from_the_bundle():
    """Also mitmproxy's, which the gateway makes only once it is listening."""
    source = """
import sys
from egress.in_container import bundle
sys.meta_path.insert(0, bundle._Finder())
before = set(sys.modules)
import uvloop, egress.gateway.service
import egress.addons.engine.listeners, egress.addons.engine.accepting
import egress.in_container.tripwire.program
for name in set(sys.modules) - before:
    print(type(getattr(sys.modules[name], "__loader__", None)).__name__, name)
"""
    command = ["run", "--rm", "--pull=never", "--network=none", Images(DockerEngine()).gateway()]
    loaded = docker(*command, catalog.PYTHON, "-c", source).splitlines()
    assert {"_Loader mitmproxy.http", "_Loader egress.in_container.tripwire.program"} <= set(loaded)
    assert [line for line in loaded if line.startswith("SourceFileLoader")] == []
