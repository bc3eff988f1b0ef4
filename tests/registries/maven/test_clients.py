"""The real `mvn` and `gradle`, through a real gateway."""

import random
import re
from pathlib import Path

import pytest

from egress.registries.maven.versions import order
from tests.registries.maven.support import GEAR, MavenRepository, coordinates, pom
from tests.support.cli import egress, execute
from tests.support.programs import conda_program
from tests.support.proxy import RunningProxy

BUILD = """
plugins { id 'java-base' }
repositories { mavenCentral() }
configurations { parts }
dependencies { parts 'com.acme:gear:1.+' }
dependencyLocking { lockAllConfigurations() }
tasks.register('show') { def parts = configurations.parts; doLast { println parts.files*.name } }
"""


@pytest.fixture
def repository(origin):
    repository = MavenRepository(origin.url("maven.test", "/repository/all/")).serve_on(origin)
    repository.add("org.base:parent", "7", only_pom=True)
    repository.add(GEAR, "1.0", parent="org.base:parent:7")
    repository.add(GEAR, "1.1", days=50)
    repository.add(GEAR, "1.2", days=1)
    return repository


@pytest.fixture
def start(ca, repository, tmp_path_factory):
    def started(**entry):
        policy = {"registries": {"maven": {"url": repository.url} | entry}}
        return RunningProxy(tmp_path_factory.mktemp("gateway"), ca, policy)

    return started


def jars(origin):
    return {Path(each.path).name for each in origin.requests if each.path.endswith(".jar")}


def mvn(gateway, project, extension):
    """An extension is resolved as a dependency is, and needs none of Central's plugins."""
    build = (
        f"<build><extensions><extension>{coordinates(extension)}</extension></extensions></build>"
    )
    (project / "pom.xml").write_text(pom("shop:shop:1", build))
    own = f"-Dmaven.repo.local={gateway.folder.parent / 'm2'}"
    return gateway.run("mvn", "--batch-mode", "--strict-checksums", own, "validate", cwd=project)


def test_maven_resolves_round_what_is_refused(start, repository, origin, osv, tmp_path):
    osv.add("GHSA-aaaa-bbbb-cccc", "Maven", GEAR, events=[("introduced", "1.1"), ("fixed", "1.2")])
    repository.add("com.acme:tool", "1", needs=[f"{GEAR}:[1,2)"])
    repository.add("org.codehaus.plexus:plexus-utils", "1.1")  # Maven 3.8 adds it to each plugin.
    approved = ["com.acme:*", "org.codehaus.plexus:plexus-utils"]
    with start(packages=approved, min_age="7d", advisories=str(osv)) as gateway:
        built = mvn(gateway, tmp_path, "com.acme:tool:1")
        assert built.status == 0, built.stdout
        assert not gateway.records(decision="deny")
        refused = mvn(gateway, tmp_path, f"{GEAR}:1.1")
    assert "GHSA-aaaa-bbbb-cccc; the nearest clean version is 1.0" in refused.stdout
    assert jars(origin) - {"plexus-utils-1.1.jar"} == {"tool-1.jar", "gear-1.0.jar"}
    sbom = egress("export", gateway.folder, "--format", "cyclonedx").json()
    assert any(
        each["purl"].startswith("pkg:maven/com.acme/gear@1.0?") for each in sbom["components"]
    )
    assert "gear-1.0.jar" in egress("log", gateway.folder, "--package", f"{GEAR}:1.0").stdout
    assert GEAR in egress("learn", gateway.folder).stdout.partition("packages:")[2]


def gradle(gateway, project, *words):
    program = conda_program("gradle=9", "gradle")
    java = program.parents[1] / "lib/jvm"
    env = {"GRADLE_USER_HOME": gateway.folder.parent / "gradle", "JAVA_HOME": java}
    return gateway.run(program, "--no-daemon", "--quiet", *words, env=env, cwd=project)


def test_the_files_that_gradle_writes_pin_its_next_build(start, repository, origin, tmp_path):
    (tmp_path / "build.gradle").write_text(BUILD)
    with start(deny=[f"{GEAR}:[1.1,)"]) as gateway:
        writing = ("--write-locks", "--write-verification-metadata", "sha256")
        built = gradle(gateway, tmp_path, "show", *writing)
    assert "[gear-1.0.jar]" in built.stdout, built.stderr
    assert egress("init", cwd=tmp_path).status == 0
    assert "lockfile: gradle/verification-metadata.xml" in (tmp_path / "egress.yaml").read_text()

    with start(lockfile=str(tmp_path / "gradle.lockfile")) as gateway:
        built = gradle(gateway, tmp_path, "show")
    assert "[gear-1.0.jar]" in built.stdout, built.stderr
    assert not gateway.records(decision="deny")

    jar = f"{repository.folder(GEAR)}1.0/gear-1.0.jar"
    with start(lockfile=str(tmp_path / "gradle/verification-metadata.xml")) as gateway:
        assert gateway.request("GET", jar).status == 200
        repository.file(jar, b"another jar")
        assert gateway.request("GET", jar).refusal == "hash-mismatch"


def test_versions_sort_as_maven_sorts_them():
    chance = random.Random(15)
    endings = ["", "", "-alpha-1", "-beta2", "-M3", "-RC1", ".RC2", "-rc.1", "-SNAPSHOT", ".Final"]
    endings += [".RELEASE", "-jre", "-android", "-sp1", ".v20240101", "-1", "-b07", "a1", ".GA"]
    versions = [
        ".".join(chance.choices(["0", "0", "1", "2", "10"], k=chance.randint(1, 3)))
        + chance.choice(endings)
        for _ in range(3000)
    ]
    versions.sort(key=lambda version: version[:3])
    [jar] = Path("/usr/share/maven/lib").glob("maven-artifact*.jar")
    main = "org.apache.maven.artifact.versioning.ComparableVersion"
    said = re.findall(
        r"^ +(\S+) (<|==|>) (\S+)$", execute(["java", "-cp", jar, main, *versions]).stdout, re.M
    )
    assert len(said) == len(versions) - 1
    ours = [(a, "==" if order(a) == order(b) else "<>"[order(a) > order(b)], b) for a, _, b in said]
    assert [pair for pair, own in zip(said, ours, strict=True) if pair != own] == []
