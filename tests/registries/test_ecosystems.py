"""An ecosystem is one folder and one line."""

import ast
import sys
import tomllib
from pathlib import Path

import jsonschema
import msgspec
import pytest
import yaml

from egress.authoring.init import starter_policy
from egress.authoring.learn.policy import learn
from egress.errors import EgressError
from egress.launch.clients import client_env
from egress.policy.model import Policy
from egress.policyfile.dump import dump_policy
from egress.policyfile.keys import policy_schema
from egress.policyfile.load import load_policy, policy_from
from egress.registries import ECOSYSTEMS, ecosystem_of
from egress.registries.discovery import find_registries
from egress.registries.finder import Finder
from egress.registries.project import Project
from egress.registries.registry import PackageRegistry
from tests.audit.runs import Recording
from tests.registries.driver import Driver
from tests.support.cli import execute
from tests.support.routes import Reply

ROOT = Path(__file__).parents[2]
URL = "https://toys.test/shop/"
TOYS = {"registries": {"toy": {"url": URL, "shelves": ["Top"], "packages": ["kite"]}}}


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setitem(ECOSYSTEMS, "toy", "tests.registries.toy:Toy")


def test_without_its_line_an_ecosystem_is_unknown():
    with pytest.raises(EgressError, match="unknown key 'toy' in registries"):
        policy_from(TOYS, Path())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(TOYS, policy_schema())


def test_a_new_ecosystems_keys_reach_the_reader_and_the_schema(toy):
    jsonschema.validate(TOYS, policy_schema())
    [entry] = policy_from(TOYS, Path()).registries
    assert entry.option("shelves") == ("top",)
    assert ecosystem_of("toy").summary(entry) == ["some shelves"]


@pytest.mark.parametrize(
    ("registries", "error"),
    [
        ({"games": {}}, "Did you mean 'toy'"),
        ({"toy": {"min_age": "7d"}}, "unknown key 'min_age'"),
        ({"pypi": {"shelves": ["top"]}}, "unknown key 'shelves'"),
    ],
)
def test_an_ecosystem_has_only_its_own_keys(toy, registries, error):
    with pytest.raises(EgressError, match=error):
        policy_from({"registries": registries}, Path())


def test_a_new_ecosystems_entry_survives_the_dump_and_the_way_to_the_gateway(toy):
    policy = policy_from(TOYS, Path())
    assert policy_from(yaml.safe_load(dump_policy(policy)), Path()) == policy
    assert msgspec.json.decode(msgspec.json.encode(policy), type=Policy) == policy


def test_a_new_ecosystems_registry_is_found_and_given_to_the_workload(toy, monkeypatch):
    monkeypatch.setenv("TOY_INDEX", URL)
    policy, _ = find_registries(
        policy_from({"registries": {"toy": {"shelves": "a"}}}, Path()), None
    )
    env = client_env(policy, proxy_url="http://gateway.test", folder="/files")
    assert (env["TOY_INDEX"], env["TOY_SHELVES"]) == (URL, "a")


def test_the_gateway_decides_a_new_ecosystems_requests(toy):
    driver = Driver(lambda _: Reply("a toy"), TOYS)
    assert driver.get(URL + "drum-1.toy").refusal == "package-not-allowed"
    assert driver.get(URL + "kite-1.toy", method="PUT").refusal == "registry-read-only"
    assert driver.paths() == []
    [package] = driver.get(URL + "kite-1.toy").packages
    assert (package.ecosystem, package.name, package.version) == ("toy", "kite", "1")
    assert driver.paths() == ["/shop/kite-1.toy"]


def test_init_finds_a_new_ecosystems_lock_file(toy, tmp_path):
    (tmp_path / "toy.lock").write_text("kite 2\n")
    (tmp_path / "egress.yaml").write_text(starter_policy(tmp_path, tmp_path, lambda _: None))
    [entry] = load_policy(tmp_path / "egress.yaml").registries
    assert (entry.ecosystem, [(p.name, p.version) for p in entry.pins]) == ("toy", [("kite", "2")])


def test_learn_recognises_a_new_ecosystems_registry(toy):
    run = Recording('allow: ["*"]\n')
    run.allowed("toys.test", "/shop/toys.txt")
    run.allowed("toys.test", "/shop/kite-1.toy")
    learned = yaml.safe_load(learn(run.seal()))
    assert (learned["registries"]["toy"]["url"], learned.get("allow")) == (URL, None)
    assert learned["registries"]["toy"]["packages"] == ["kite"]


@pytest.mark.parametrize("name", ECOSYSTEMS)
def test_each_part_that_an_ecosystem_names_is_there_and_of_its_kind(name):
    ecosystem = ecosystem_of(name)
    assert issubclass(ecosystem.protocol(), PackageRegistry)
    assert isinstance(ecosystem.finder(), Finder)
    assert issubclass(ecosystem.part(ecosystem.project_at) or Project, Project)
    assert callable(ecosystem.part(ecosystem.lock_reader_at)) == bool(ecosystem.lock_formats)


def test_no_source_outside_its_folder_spells_an_ecosystems_name():
    table = ROOT / "egress/registries/__init__.py"
    sources = [path for folder in ("egress", "addons") for path in (ROOT / folder).rglob("*.py")]
    spelled = {
        (str(path.relative_to(ROOT)), node.value)
        for path in sources
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant)
        and isinstance(node.value, str)
        and (name := node.value.removeprefix("registries.")) in ECOSYSTEMS
        and not path.is_relative_to(table.with_name(name))
    }
    assert spelled == {("egress/registries/__init__.py", name) for name in ECOSYSTEMS}


def test_each_folder_has_its_line_and_is_known_to_the_build_and_the_import_check():
    folders = {path.parent.name for path in ROOT.glob("egress/registries/*/__init__.py")}
    assert folders == set(ECOSYSTEMS)
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
    [contract] = [c for c in tools["importlinter"]["contracts"] if "Ecosystems" in c["name"]]
    packages = {f"egress.registries.{name}" for name in folders}
    assert packages == set(contract["modules"])
    assert packages <= set(tools["setuptools"]["packages"])


@pytest.mark.parametrize(
    ("policy", "loaded"),
    [
        ({"allow": ["a.test"]}, set()),
        ({"registries": {"npm": {"audit": True}}}, {"ecosystem", "npm"}),
    ],
)
def test_reading_a_policy_loads_no_more_of_an_ecosystem_than_it_needs(policy, loaded):
    source = (
        "import sys, pathlib, egress.gateway.service, egress.policyfile.load as load;"
        f"load.policy_from({policy}, pathlib.Path()); print(*sys.modules)"
    )
    modules = execute([sys.executable, "-c", source]).stdout.split()
    ours = {name.split(".", 2)[2] for name in modules if name.startswith("egress.registries.")}
    assert ours == {"sections", *loaded}
