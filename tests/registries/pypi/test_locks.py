"""What a lock file approves at the gateway."""

import json
from pathlib import Path

import pytest

from egress.launch.clients import client_env
from egress.policyfile.load import policy_from
from egress.registries.discovery import find_registries
from tests.registries.driver import Driver
from tests.registries.pypi.support import AS_JSON, INDEX, gateway, listed
from tests.registries.servers import JSON_PAGE, PythonIndex, sha256, uv_lock, wheel
from tests.support.routes import Reply


def written(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return str(path)


def requirement(name, version, hashed_as=None):
    return f"{name}=={version} --hash=sha256:{sha256(wheel(name, hashed_as or version))}\n"


def test_a_locked_version_matches_its_local_version_with_the_locked_hash(index, tmp_path):
    plain, cpu, gpu = (index.add("torch", v) for v in ("2.1.0", "2.1.0+cpu", "2.1.0+cu121"))
    later = index.add("torch", "2.1.1+cpu")
    lock = written(tmp_path / "lock", requirement("torch", "2.1.0", "2.1.0+cpu"))
    driver = gateway(index, lockfile=lock)
    assert listed(driver.get(INDEX + "torch/", AS_JSON)) == [cpu]
    assert driver.get(cpu.replace("+", "%2B")).packages[0].version == "2.1.0+cpu"
    assert [driver.get(url).refusal for url in (plain, gpu)] == ["hash-mismatch"] * 2
    assert driver.get(later).refusal == "package-not-allowed"


def test_a_locked_local_version_matches_no_other(index, tmp_path):
    plain, cpu = (index.add("torch", version) for version in ("2.1.0", "2.1.0+cpu"))
    driver = gateway(index, lockfile=written(tmp_path / "lock", requirement("torch", "2.1.0+cpu")))
    assert (driver.get(cpu).status, driver.get(plain).refusal) == (200, "package-not-allowed")


def test_a_list_of_lock_files_approves_what_any_of_them_has(index, tmp_path):
    locks = [written(tmp_path / v, requirement("foo_bar", v)) for v in ("1.0", "2.0")]
    driver = gateway(index, lockfile=locks)
    assert [driver.get(url).status for url in (index.old, index.new)] == [200, 200]
    assert driver.get(index.evil).message == "evil is not in 1.0 or 2.0"


def test_a_package_with_no_hash_is_pinned_by_version_with_one_notice(index, tmp_path):
    text = uv_lock(("foo_bar", "1.0", INDEX, None), ("evil", "1.0", INDEX, "0" * 64))
    driver = gateway(index, lockfile=written(tmp_path / "uv.lock", text))
    assert "uv.lock has no hash for foo_bar-1.0" in driver.get(index.old).notice
    assert (driver.get(index.old).status, driver.get(index.old).notice) == (200, None)
    assert driver.get(index.new).refusal == "package-not-allowed"
    assert driver.get(index.evil).refusal == "hash-mismatch"


def test_each_index_of_a_lock_file_serves_only_its_own_packages(index, tmp_path):
    second = PythonIndex("https://second.test/cpu/", "https://second.test/files/")
    torch, twin = second.add("torch", "1.0"), index.add("torch", "1.0")
    index.paths |= second.paths
    text = uv_lock(("foo_bar", "1.0", INDEX, None), ("torch", "1.0", second.url, None))
    lock = written(tmp_path / "uv.lock", text)
    entries = [{"url": url, "lockfile": lock} for url in (INDEX, second.url)]
    driver = Driver(index, {"registries": {"pypi": entries}})
    assert [driver.get(url).status for url in (index.old, torch)] == [200, 200]
    for url in (twin, INDEX + "torch/", second.url + "foo-bar/"):
        assert driver.get(url).refusal == "package-not-allowed"


def test_min_age_except_takes_names_patterns_and_ranges(index):
    for excepted in ("Foo.Bar", "foo-*", "foo_bar==2.0.0"):
        assert gateway(index, min_age="7d", min_age_except=[excepted]).get(index.new).status == 200
    got = gateway(index, min_age="7d", min_age_except=["foo-bar<2"]).get(index.new)
    assert got.fix == 'registries: {pypi: {min_age_except: ["foo-bar==2.0"]}}'


@pytest.mark.parametrize("in_policy", [INDEX, INDEX.rstrip("/")])
@pytest.mark.parametrize("in_lock", [INDEX, INDEX.rstrip("/")])
@pytest.mark.parametrize("place", ["lockfile", "workspace", "subfolder"])
def test_uv_is_given_the_index_as_its_lock_file_spells_it(tmp_path, in_policy, in_lock, place):
    folder = tmp_path / "api" if place == "subfolder" else tmp_path
    lock = written(folder / "uv.lock", uv_lock(("foo", "1.0", in_lock, None)))
    given = {"registries": {"pypi": {"url": in_policy}}}
    if place == "lockfile":
        given["registries"]["pypi"]["lockfile"] = lock
    else:
        given["sandbox"] = {"workspace": str(tmp_path)}
    policy, _ = find_registries(policy_from(given, Path()), None)
    env = client_env(policy, proxy_url="http://proxy.test", folder="/x")
    assert env["UV_DEFAULT_INDEX"] == in_lock


@pytest.mark.parametrize("speaks", ["html", "json"])
def test_an_html_page_keeps_provenance_and_the_projects_status(index, speaks):
    proof = index.put("https://index.test/integrity/foo-bar/1.0/provenance", b"{}")
    if speaks == "html":
        page = Reply(
            '<meta name="pypi:repository-version" content="1.4">'
            '<meta name="pypi:project-status" content="archived">'
            '<meta name="pypi:project-status-reason" content="a &amp; b">'
            f'<a href="{index.old}" data-provenance="{proof}">x</a>'
        )
    else:
        link = index.projects["foo-bar"][0] | {"provenance": proof}
        status = {"status": "archived", "reason": "a & b"}
        body = {"meta": {"api-version": "1.4"}, "project-status": status, "files": [link]}
        page = Reply(json.dumps(body), 200, {"content-type": JSON_PAGE})
    index.put(INDEX + "foo-bar/", page)
    driver = gateway(index)
    html = driver.get(INDEX + "foo-bar/").body.decode()
    assert '<meta name="pypi:repository-version" content="1.4">' in html
    assert '<meta name="pypi:project-status" content="archived">' in html
    assert '<meta name="pypi:project-status-reason" content="a &amp; b">' in html
    assert f'data-provenance="{proof}"' in html
    assert driver.get(proof).body == b"{}"
    denying = gateway(index, deny=["foo-bar==1.0"])
    assert proof.encode() not in denying.get(INDEX + "foo-bar/").body
    assert denying.get(proof).refusal == "package-not-allowed"
