"""A few ordinary installs from the registries that this machine's own clients use."""

from contextlib import closing

import pytest

import egress
from egress.backends.docker.engine import DockerEngine
from egress.backends.docker.files import ImageContent
from egress.policy.refusals import POETRY_SOURCE
from egress.policyfile.load import policy_from
from egress.registries.discovery import find_registries
from tests.registries.sandboxes import Shell

pytestmark = pytest.mark.docker


@pytest.fixture(scope="module")
def shell(clients_image, tmp_path_factory):
    registries = {
        "pypi": {"packages": ["six", "idna", "iniconfig"], "min_age": "7d"},
        "cargo": {"packages": ["itoa@=1.0.11", "cfg-if", "fnv"]},
        "apt": {"packages": ["hello", "tree"]},
    }
    run_dir = tmp_path_factory.mktemp("real") / "run"
    with egress.Sandbox(
        {"registries": registries}, image=clients_image, user="root", run_dir=run_dir
    ) as box:
        yield Shell(box)


CRATES = """[package]
name = "mine"
version = "0.1.0"
[dependencies]
itoa = "1"
cfg-if = "1"
fnv = "1"
"""


@pytest.mark.parametrize(
    ("script", "names"),
    [
        ("pip install --target site six idna iniconfig", {"six", "idna", "iniconfig"}),
        ("uv pip install --target site six idna iniconfig", {"six", "idna", "iniconfig"}),
        (f'poetry init -n --python ">=3.9"; {POETRY_SOURCE}; poetry add six', {"six"}),
        ("apt-get update --error-on=any; apt-get install -y hello tree; hello", {"hello", "tree"}),
        (
            f"mkdir src; touch src/lib.rs; echo '{CRATES}' > Cargo.toml; cargo fetch",
            {"itoa", "cfg-if", "fnv"},
        ),
    ],
    ids=["pip", "uv", "poetry", "apt", "cargo"],
)
def test_a_real_client_installs_approved_packages(shell, script, names):
    step = shell(script)
    assert (step.status, step.refusals) == (0, set()), step.output
    assert {name for name, _ in step.packages} == names


def test_pip_installs_in_the_default_image_and_is_refused_what_is_not_approved():
    with egress.Sandbox({"registries": {"pypi": {"packages": ["six"]}}}) as box:
        shell = Shell(box)
        installed = shell("pip install six==1.16.0; python3 -c 'import six'")
        refused = shell("pip install idna==3.7")
    assert (installed.status, installed.packages) == (0, {("six", "1.16.0")}), installed.output
    assert (refused.status, refused.refusals) == (1, {"package-not-allowed"})


def test_a_host_with_no_cargo_uses_the_registry_of_the_images(clients_image, monkeypatch, tmp_path):
    policy = policy_from({"registries": {"cargo": {}}}, tmp_path)
    engine = DockerEngine()
    image = ImageContent(engine, engine.image(clients_image), {})
    monkeypatch.setenv("CARGO_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with closing(engine), closing(image):
        [found] = find_registries(policy, image)[0].registries
    assert (found.url.partition(":")[0], found.private) == ("https", False)
