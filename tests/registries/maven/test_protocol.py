import hashlib
import re

import pytest

from egress.errors import EgressError
from egress.registries.maven import Maven
from tests.registries.driver import Driver
from tests.registries.maven.support import GEAR, MavenRepository
from tests.registries.servers import days_ago, sha256
from tests.support.cli import egress
from tests.support.routes import Reply

AT = "https://maven.test/repository/all/"
LIST = f"{AT}com/acme/gear/maven-metadata.xml"


@pytest.fixture
def repository():
    repository = MavenRepository()
    repository.parent = repository.add("org.base:parent", "7", only_pom=True)
    repository.old = repository.add(GEAR, "1.0", parent="org.base:parent:7")
    repository.new = repository.add(GEAR, "1.1", days=1)
    repository.other = repository.add("com.acme:other", "1.0")
    return repository


def gateway(repository, allow=(), **entry):
    registries = {"maven": {"url": repository.url} | entry}
    return Driver(repository, {"allow": list(allow), "registries": registries})


def pom_of(jar):
    return jar.removesuffix(".jar") + ".pom"


@pytest.mark.parametrize("allow", [[], ["*"]])
@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"min_age": "7d"}, "package-too-new"),
        ({"as_of": days_ago(30)[:10]}, "package-too-new"),
        ({"deny": [f"{GEAR}:1.1.0"]}, "package-not-allowed"),
        ({"packages": ["com.acme:*:[1,1.1)"]}, "package-not-allowed"),
    ],
)
def test_a_version_is_hidden_and_its_code_is_refused(repository, allow, entry, reason):
    driver = gateway(repository, allow, **entry)
    for url in (repository.new, repository.new.replace(".jar", "-linux-x86_64.tar.gz")):
        assert driver.get(url).refusal == reason
    assert not any(path.endswith((".jar", ".gz")) for path in driver.paths())
    listed = driver.get(LIST)
    assert re.findall(r"<(\w+)>1\.(\d)<", listed.body.decode()) == [
        (tag, "0") for tag in ("latest", "release", "version")
    ]
    assert "1.1" in listed.notice
    assert not any(b"checksum" in name for name, _ in listed.headers)
    for kind in ("sha1", "md5"):
        assert (
            driver.get(f"{LIST}.{kind}").body.decode() == hashlib.new(kind, listed.body).hexdigest()
        )
    described = driver.get(pom_of(repository.new))
    assert (described.status, described.packages) == (200, [])
    assert driver.get(repository.old).packages[0].name == GEAR


def test_a_list_from_which_nothing_is_hidden_is_passed_as_it_is(repository):
    for entry in ({}, {"deny": [f"{GEAR}:9"]}):
        listed = gateway(repository, **entry).get(LIST)
        assert listed.body == repository.paths[LIST.partition("test")[2]].body


def test_a_parent_passes_once_a_pom_has_named_it_and_never_its_code(repository):
    driver = gateway(repository, packages=[GEAR])
    for url in (pom_of(repository.parent), pom_of(repository.other), repository.other + ".sha1"):
        assert driver.get(url).refusal == "package-not-allowed"
    assert not driver.sent
    driver.get(pom_of(repository.old))
    assert driver.get(pom_of(repository.parent)).status == 200
    assert driver.get(pom_of(repository.parent) + ".sha1").status == 200
    assert driver.get(repository.parent).refusal == "package-not-allowed"
    denying = gateway(repository, packages=[GEAR], deny=["org.base:*"])
    denying.get(pom_of(repository.old))
    assert denying.get(pom_of(repository.parent)).refusal == "package-not-allowed"


@pytest.mark.parametrize(
    "path",
    [
        "com/acme/GEAR/1.1/GEAR-1.1.jar",
        "com.acme/gear/1.1/gear-1.1.jar",
        "com/acme/gear/1.0/gear-1.1.jar",
        "com/acme/gear/1.0/../1.1/gear-1.1.jar",
        "com/acme/gear/1.1/gear-1.1.jar;a.pom",
        "com/acme/gear/1.1/gear-1.1.jar%3f.pom",
        "com/acme/gear/1.1/gear-1.1.jar/",
        "com/acme//gear/1.1/gear-1.1.jar",
    ],
)
def test_another_spelling_does_not_get_round_deny(repository, path):
    driver = gateway(repository, ["*"], deny=[f"{GEAR}:1.1"])
    assert driver.get(AT + path).refusal
    assert not driver.sent


@pytest.mark.parametrize("allow", [[], ["*"]])
def test_nothing_can_be_deployed(repository, allow):
    driver = gateway(repository, allow)
    for url in (repository.old, LIST, repository.old.replace(AT, Maven.public_url)):
        assert driver.get(url, method="PUT").refusal == "registry-read-only"
    assert not driver.sent


def test_what_is_asked_of_central_goes_to_the_first_entry(repository):
    driver = gateway(repository)
    assert driver.get(repository.old.replace(AT, Maven.public_url)).packages[0].registry == AT
    both = Driver(repository, {"registries": {"maven": [{"url": AT}, {"url": Maven.public_url}]}})
    both.get(repository.old.replace(AT, Maven.public_url))
    assert [request.host for request in (*driver.sent, *both.sent)] == [
        "maven.test",
        Maven.public_url.split("/")[2],
    ]


def test_a_snapshot_is_dated_by_its_own_build(repository):
    folder = f"{AT}com/acme/gear/2.0-SNAPSHOT/"
    repository.file(f"{folder}maven-metadata.xml", b"<metadata/>")
    for build, days in (("20260101.120000-1", 100), ("20260301.120000-2", 1)):
        for kind in ("pom", "jar"):
            repository.file(f"{folder}gear-2.0-{build}.{kind}", b"content", days)
    driver = gateway(repository, min_age="7d")
    assert driver.get(f"{folder}maven-metadata.xml").status == 200
    assert (
        driver.get(f"{folder}gear-2.0-20260101.120000-1.jar").packages[0].version == "2.0-SNAPSHOT"
    )
    assert driver.get(f"{folder}gear-2.0-20260301.120000-2.jar").refusal == "package-too-new"


def test_a_repository_that_tells_no_time_has_nothing_old_enough(repository):
    jar = repository.add(GEAR, "0.1", days=None)
    assert "no publication time" in gateway(repository, min_age="1d").get(jar).message


def test_a_list_with_a_doctype_is_not_read(repository):
    repository.file(LIST, b'<!DOCTYPE m [<!ENTITY v "1.1">]><metadata>&v;</metadata>')
    assert gateway(repository, deny=[f"{GEAR}:1.1"]).get(LIST).refusal == "uninspectable"


def test_mavens_recorded_checksums_hold_for_their_own_files(repository, tmp_path):
    path = repository.old.removeprefix(AT)
    lock = tmp_path / "checksums-central.sha256"
    lock.write_text(f"{sha256(repository.paths['/repository/all/' + path].body)}  {path}\n")
    driver = gateway(repository, lockfile=str(lock))
    assert driver.get(repository.old).packages
    assert driver.get(pom_of(repository.old)).status == 200
    assert driver.get(repository.new).refusal == "package-not-allowed"
    repository.file(repository.old, b"another jar")
    assert driver.get(repository.old).refusal == "hash-mismatch"


@pytest.mark.parametrize("text", ["gear", f"{GEAR}:[1", f"{GEAR}:1.+", f"{GEAR}:jar:1.0"])
def test_what_would_match_nothing_is_an_error(repository, text):
    with pytest.raises(EgressError, match="is not a group and an artifact"):
        gateway(repository, deny=[text])


def verification_file(path, repository, components):
    def artifact(url):
        digest = sha256(repository.paths["/" + url.split("/", 3)[3]].body)
        return f'<artifact name="{url.rpartition("/")[2]}"><sha256 value="{digest}"/></artifact>'

    listed = (
        f'<component group="com.acme" name="gear" version="{version}">'
        f"{''.join(map(artifact, urls))}</component>"
        for version, urls in components.items()
    )
    text = f"<components>{''.join(listed)}</components>"
    path.write_text(f"<verification-metadata>{text}</verification-metadata>")
    return str(path)


def test_a_lock_approves_the_code_of_no_other_version(repository, tmp_path):
    longer = repository.add(GEAR, "1.0+other")
    repository.put(bare := repository.add(GEAR, "2.0", only_pom=True), Reply("", 404))
    listed = {"1.0": [repository.old], "1.1": [pom_of(repository.new)], "2.0": [pom_of(bare)]}
    driver = gateway(repository, lockfile=verification_file(tmp_path / "v.xml", repository, listed))
    assert driver.get(repository.old).packages
    for jar in (longer, repository.new):
        got = driver.get(jar)
        assert (got.refusal, got.body) == ("package-not-allowed", b"")
    assert (driver.get(bare).status, driver.get(bare).refusal) == (404, None)


def test_a_jar_that_gradle_lists_under_another_version_is_pinned(repository, tmp_path):
    android, jre = repository.add(GEAR, "3-android"), repository.add(GEAR, "3-jre")
    lock = verification_file(tmp_path / "v.xml", repository, {"3-android": [pom_of(android), jre]})
    driver = gateway(repository, lockfile=lock)
    assert driver.get(jre).packages
    repository.file(jre, b"another jar")
    assert driver.get(jre).refusal == "hash-mismatch"

    guava = "com.google.guava:guava"
    (tmp_path / "gradle.lockfile").write_text(f"{guava}:33.0-android=runtimeClasspath\n")
    driver = gateway(repository, lockfile=str(tmp_path / "gradle.lockfile"))
    assert driver.get(repository.add(guava, "33.0-jre")).packages
    assert driver.get(repository.add(guava, "33.1-jre")).refusal == "package-not-allowed"


def test_a_time_is_read_from_the_host_that_keeps_the_files(repository):
    for jar in (repository.old, repository.new):
        path = "/" + pom_of(jar).split("/", 3)[3]
        repository.paths[f"/store{path}"] = repository.paths[path]
        repository.paths[path] = Reply("", 303, {"location": f"https://store.test/store{path}"})
    driver = gateway(repository, min_age="7d")
    assert driver.get(repository.old).packages
    assert "is newer than min_age" in driver.get(repository.new).message
    assert driver.get(f"https://store.test/store{path}").refusal == "host-not-allowed"


def test_a_time_that_cannot_be_had_now_hides_no_version(repository):
    repository.put(pom_of(repository.new), Reply("", 429))
    got = gateway(repository, min_age="1h").get(LIST)
    assert (got.refusal, got.body) == ("uninspectable", b"")
    assert "gear-1.1.pom" in got.message


def test_init_does_not_take_a_lock_that_lacks_the_builds_plugins(tmp_path):
    (tmp_path / "gradle.lockfile").write_text(f"{GEAR}:1.0=runtimeClasspath\n")
    for script, is_taken in (("", True), ("buildscript { classpath 'a.b:plugin:1' }", False)):
        (tmp_path / "build.gradle").write_text(script)
        assert egress("init", cwd=tmp_path).status == 0
        assert ("lockfile:" in (tmp_path / "egress.yaml").read_text()) == is_taken
        (tmp_path / "egress.yaml").unlink()
