"""A set-up's image is used again only where the same things could have been installed."""

import json

import pytest

from egress.sandbox.settings import policy_for
from egress.sandbox.setup_key import setup_key

PYPI = {"url": "https://packages.test/simple"}
POLICY = {"allow": ["api.test"], "registries": {"pypi": PYPI}}


def key(policy=POLICY, steps=("pip install uv",), base="sha256:1", **flags):
    return setup_key(policy_for(policy, **flags), steps, base)


@pytest.mark.parametrize(
    "change",
    [
        {"allow": []},
        {"allow": [{"host": "api.test", "methods": ["GET"]}]},
        {"deny": ["packages.test"]},
        {"registries": {"pypi": PYPI | {"min_age": "7d"}}},
        {"registries": {"pypi": PYPI | {"deny": ["uv"]}}},
        {"registries": {"pypi": PYPI | {"packages": ["uv"]}}},
        {"upstream": {"hosts": {"api.test": "127.0.0.1"}}},
        {"sandbox": {"env": {"source": "elsewhere"}}},
        {"sandbox": {"host_ports": [8000]}},
    ],
)
def test_another_policy_has_another_key(change):
    assert key(POLICY | change) != key()


def test_the_base_and_the_steps_count():
    keys = [key(), key(base="sha256:2"), key(steps=["a", "b"]), key(steps=["b", "a"])]
    assert len(set(keys)) == len(keys)


def test_the_content_of_a_lock_file_and_of_a_script_counts(tmp_path):
    lock, script = tmp_path / "requirements.txt", tmp_path / "addon.py"
    policy = {"registries": {"pypi": PYPI | {"lockfile": str(lock)}}, "addons": [str(script)]}
    keys = set()
    for pin, source in (("uv==1", ""), ("uv==2", ""), ("uv==2", "x = 1")):
        lock.write_text(f"{pin} --hash=sha256:{bytes(32).hex()}")
        script.write_text(source)
        keys.add(key(policy))
    assert len(keys) == 3


def test_where_a_policy_is_written_and_what_the_steps_never_see_do_not_count(tmp_path):
    (path := tmp_path / "egress.yaml").write_text(json.dumps({"task": "x", **POLICY}, indent=2))
    assert key(path, workspace=tmp_path, user="root", limits={"memory": "1GB"}) == key()
