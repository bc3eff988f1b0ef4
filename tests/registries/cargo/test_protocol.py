import json

import pytest

from tests.registries.driver import Driver
from tests.registries.servers import CargoRegistry

INDEX = "https://cargo.test/index/"


@pytest.fixture
def registry():
    registry = CargoRegistry()
    registry.old = registry.add("Tiny_Log", "1.0.0")
    registry.new = registry.add("Tiny_Log", "1.1.0+abc", days=1)
    registry.evil = registry.add("evil", "1.0.0", days=None)
    return registry


def gateway(registry, allow=(), **entry):
    policy = {"allow": list(allow), "registries": {"cargo": {"url": registry.url} | entry}}
    return Driver(registry, policy)


def test_cargo_is_not_asked_for_a_token_that_the_gateway_holds(registry):
    got = gateway(registry, packages=[], credential="TOKEN").get(INDEX + "config.json")
    assert json.loads(got.body) == {"dl": registry.files, "api": "https://cargo.test"}
    assert got.route.authorization(b"token") == b"token"


@pytest.mark.parametrize("allow", [[], ["*"]])
@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"min_age": "7d"}, "package-too-new"),
        ({"packages": ["tiny-log@~1.0"]}, "package-not-allowed"),
    ],
)
def test_a_version_is_hidden_and_refused_with_no_index_request_first(
    registry, allow, entry, reason
):
    for url in (registry.new, registry.evil):
        assert gateway(registry, allow, **entry).get(url).refusal == reason
    driver = gateway(registry, allow, **entry)
    assert driver.get(registry.old).packages[0].file == "Tiny_Log-1.0.0.crate"
    index = driver.get(INDEX + "ti/ny/tiny_log")
    assert [json.loads(line)["vers"] for line in index.body.splitlines()] == ["1.0.0"]
    assert "1.1.0" in index.notice


def test_a_locked_crate_is_checked(registry, tmp_path):
    lock = tmp_path / "Cargo.lock"
    lock.write_text(registry.lock("Tiny_Log", "1.0.0"))
    driver = gateway(registry, lockfile=str(lock))
    assert driver.get(registry.old).status == 200
    assert driver.get(registry.new).refusal == "package-not-allowed"
    registry.put(registry.old, b"another file")
    assert driver.get(registry.old).refusal == "hash-mismatch"


def test_a_download_template_is_filled_in(registry):
    template = "https://files.test/{lowerprefix}/{crate}/{crate}_{version}.bin?h={sha256-checksum}"
    registry.put(INDEX + "config.json", json.dumps({"dl": template}).encode())
    digest = registry.releases["Tiny_Log"]["1.0.0"]["cksum"]
    url = f"https://files.test/ti/ny/Tiny_Log/Tiny_Log_1.0.0.bin?h={digest}"
    registry.put(url, registry.paths["/crates/Tiny_Log/1.0.0/download"])
    driver = gateway(registry)
    driver.get(INDEX + "config.json")
    assert driver.get(url).packages[0].sha256 == digest
    assert driver.get(url + "0").refusal == "package-not-allowed"


@pytest.mark.parametrize(
    ("method", "url"),
    [
        ("PUT", "https://cargo.test/api/v1/crates/new"),
        ("DELETE", "https://cargo.test/api/v1/crates/evil/1.0.0/yank"),
        ("GET", "https://cargo.test/api/v1/crates?q=hello"),
        ("GET", INDEX + "he/ll/evil"),
    ],
)
@pytest.mark.parametrize("allow", [[], ["*"]])
def test_all_but_downloads_is_read_only(registry, method, url, allow):
    driver = gateway(registry, allow)
    driver.get(INDEX + "config.json")
    assert driver.get(url, method=method).refusal == "registry-read-only"
    assert driver.paths() == ["/index/config.json"]
