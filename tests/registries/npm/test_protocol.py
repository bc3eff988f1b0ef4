import json
import random
import tracemalloc

import pytest

from egress.policy.normalise import request_for
from egress.registries import ecosystem_of
from egress.registries.npm.json_members import JsonMembers
from tests.registries.driver import Driver
from tests.registries.servers import NpmRegistry, PythonIndex, days_ago

NPM = "https://npm.test/"


@pytest.fixture
def registry():
    registry = NpmRegistry()
    registry.add("@acme/pad", "1.9.0")
    registry.old = registry.add("@acme/pad", "1.10.0")
    registry.add("@acme/pad", "2.0.0-rc.1")
    registry.new = registry.add("@acme/pad", "2.0.0", days=1)
    registry.evil = registry.add("evil", "1.0.0")
    return registry


def gateway(registry, allow=(), **entry):
    policy = {"allow": list(allow), "registries": {"npm": {"url": registry.url} | entry}}
    return Driver(registry, policy)


@pytest.mark.parametrize("name", ["@acme/pad", "@acme%2fpad", "%40acme%2Fpad"])
def test_spellings_of_a_scoped_name_are_one_package(registry, name):
    driver = gateway(registry, packages=["@acme/*"])
    assert driver.get(NPM + name).status == 200
    assert driver.paths() == ["/@acme%2fpad"]
    assert gateway(registry, deny=["@acme/pad"]).get(NPM + name).refusal == "package-not-allowed"


def test_with_nothing_to_hide_the_document_means_the_same(registry):
    got = gateway(registry).get(NPM + "@acme/pad", {"Accept": "application/json"})
    assert json.loads(got.body) == registry.documents["@acme/pad"]
    assert got.notice is None


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"min_age": "7d"}, "package-too-new"),
        ({"deny": ["@acme/pad@2.0.0"]}, "package-not-allowed"),
    ],
)
def test_hiding_the_newest_version_moves_latest_back(registry, entry, reason):
    registry.documents["@acme/pad"]["dist-tags"] |= {"next": "2.0.0", "old": "1.9.0"}
    got = gateway(registry, **entry).get(NPM + "@acme/pad")
    document = json.loads(got.body)
    assert document["dist-tags"] == {"latest": "1.10.0", "old": "1.9.0"}
    assert list(document["versions"]) == ["1.9.0", "1.10.0", "2.0.0-rc.1"]
    assert "2.0.0" in got.notice
    fresh = gateway(registry, ["*"], **entry)
    assert fresh.get(registry.new).refusal == reason
    assert fresh.get(registry.old).packages[0].version == "1.10.0"


def test_a_locked_file_needs_no_document_and_is_checked(registry, tmp_path):
    lock = tmp_path / "package-lock.json"
    lock.write_text(registry.lock(("@acme/pad", "1.10.0")))
    driver = gateway(registry, lockfile=str(lock))
    assert driver.get(registry.old).packages[0].name == "@acme/pad"
    assert driver.get(registry.new).refusal == driver.get(registry.evil).refusal
    assert driver.paths() == ["/@acme/pad/-/pad-1.10.0.tgz"]
    registry.put(registry.old, b"another file")
    got = driver.get(registry.old)
    assert (got.refusal, got.body) == ("hash-mismatch", b"")


def test_files_on_another_host_pass_as_listed():
    registry = NpmRegistry("https://npm.test/repo/npm/", "https://files.test/store/")
    url = registry.add("pad", "1.0.0")
    driver = gateway(registry)
    assert driver.get(url).status == 200
    assert driver.get(url.replace("1.0.0", "1.0.1")).refusal == "package-not-allowed"


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("PUT", "@acme%2fpad"),
        ("PUT", "-/user/org.couchdb.user:me"),
        ("POST", "-/npm/v1/security/advisories/bulk"),
        ("DELETE", "evil/-/evil-1.0.0.tgz"),
        ("GET", "-/v1/search?text=hello"),
        ("GET", "-/whoami"),
        ("GET", "@acme/../evil"),
        ("GET", "@acme/.."),
        ("GET", "@acme%252fpad"),
    ],
)
def test_all_but_downloads_is_read_only(registry, method, path):
    driver = gateway(registry, ["*"])
    assert driver.get(NPM + path, method=method).refusal == "registry-read-only"
    assert driver.sent == []


def test_two_ecosystems_can_share_a_host():
    server = NpmRegistry("https://all.test/")
    tarball = server.add("pad", "1.0.0")
    index = PythonIndex("https://all.test/simple/", "https://all.test/packages/")
    wheel = index.add("foo", "1.0")
    server.paths |= index.paths
    driver = Driver(
        server, {"registries": {"npm": {"url": server.url}, "pypi": {"url": index.url}}}
    )
    assert driver.get(wheel).packages[0].ecosystem == "pypi"
    assert driver.get(index.url + "foo/").status == 200
    assert driver.get(tarball).packages[0].ecosystem == "npm"


def test_a_30_mb_document_is_filtered_in_a_fraction_of_its_size(registry):
    count, rng = 6000, random.Random(1)

    def document():
        yield b'{"name": "big", "dist-tags": {"latest": "1.0.5999"}, "versions": {'
        for n in range(count):
            needs = {f"dependency-{rng.randrange(300)}-{i}": "^1.2.3" for i in range(170)}
            dist = {"tarball": f"{NPM}big/-/big-1.0.{n}.tgz"}
            manifest = json.dumps({"dependencies": needs, "dist": dist})
            yield f'{"," if n else ""}"1.0.{n}": {manifest}'.encode()
        times = {f"1.0.{n}": days_ago(1 if n >= 5000 else 99) for n in range(count)}
        yield b'}, "time": %s}' % json.dumps(times).encode()

    chunks = list(document())
    assert sum(map(len, chunks)) > 30 * 10**6
    route = gateway(registry, min_age="7d").judge.route(request_for("GET", NPM + "big"))
    _, download = route.incoming(200, ())
    tracemalloc.start()
    try:
        for chunk in chunks:
            download.feed(chunk)
        seen = [
            (b'"latest": "1.0.4999"' in part, part.count(b"tarball")) for part in download.finish()
        ]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert seen[0][0]
    assert sum(tarballs for _, tarballs in seen) == 5000
    assert peak < 15 * 10**6


def members(data, size):
    splitter, found = JsonMembers("versions"), {}
    chunks = [data[at : at + size] for at in range(0, len(data), size)]
    for member in [m for chunk in chunks for m in splitter.feed(chunk)] + list(splitter.finish()):
        assert json.loads(f"{{{member.text}}}") == {member.key: member.value}
        (found.setdefault("versions", {}) if member.nested else found)[member.key] = member.value
    return found


def test_members_are_the_same_however_the_document_is_cut():
    rng = random.Random(2)
    leaves = [12345, -1.5e10, True, None, 'é😀"\\}', "", [], {}, {"versions": {"a": [1, "}"]}}]
    for _ in range(100):
        inner = {f"v{n}": rng.choice(leaves) for n in range(rng.randint(1, 4))}
        entries = [("versions", inner), *[(f"k{n}", rng.choice(leaves)) for n in range(3)]]
        document = dict(rng.sample(entries, 4))
        text = json.dumps(document, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
        for size in (1, rng.randint(2, 30), 10_000):
            assert members(text.encode(), size) == document


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b"<html>", b'{"a": 1', b'{"a": 1,}', b"{} {}", b'{"versions": 1}', b'{"a" 1}'],
)
def test_a_document_that_is_not_whole_is_not_passed_on(registry, body):
    registry.put(NPM + "evil", body)
    got = gateway(registry).get(NPM + "evil")
    assert (got.refusal, got.body) == ("uninspectable", b"")


@pytest.mark.parametrize("text", ["", "pad@", "pad@latest", "@acme", "pad@github:a/b"])
def test_a_requirement_that_would_not_mean_what_it_says_is_an_error(text):
    with pytest.raises(ValueError, match="not a package"):
        ecosystem_of("npm").naming.requirement(text)
