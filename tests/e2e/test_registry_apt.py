import gzip
from email.utils import formatdate

import pytest

from tests.registries.sandboxes import shell_for
from tests.registries.servers import Server, sha256
from tests.support.cli import execute
from tests.support.docker import docker

pytestmark = pytest.mark.docker

APT = "https://apt.test/repo/"
PACKAGES = {"good++": "1:1.0~rc1-1", "ranged": "2.0-1", "evil": "1.0-1", "other": "1.0-1"}


def must(*command, **options):
    done = execute(command, **options)
    assert done.status == 0, done.stderr
    return done.stdout


def build_package(folder, name, version):
    """The package's paragraph of the index, and its file."""
    control = f"Package: {name}\nVersion: {version}\nArchitecture: all\n"
    control += "Maintainer: Nobody <nobody@example.com>\nDescription: a test\n"
    (folder / name / "DEBIAN").mkdir(parents=True)
    (folder / name / "DEBIAN").chmod(0o755)
    (folder / name / "DEBIAN/control").write_text(control)
    (folder / name / f"{name}.installed").touch()
    must("dpkg-deb", "--root-owner-group", "--build", folder / name, folder / "built.deb")
    return control, (folder / "built.deb").read_bytes()


def signed_repository(folder, suite="stable"):
    server, paragraphs = Server(APT, APT), []
    for name, version in PACKAGES.items():
        control, content = build_package(folder, name, version)
        path = f"pool/main/{name}_{version.rpartition(':')[2]}_all.deb"
        server.put(APT + path, content)
        paragraphs.append(
            f"{control}Filename: {path}\nSize: {len(content)}\nSHA256: {sha256(content)}\n"
        )
    index = "\n".join(paragraphs).encode()
    packed = gzip.compress(index)
    server.put(f"{APT}dists/{suite}/main/binary-all/by-hash/SHA256/{sha256(packed)}", packed)
    release = (
        f"Suite: {suite}\nDate: {formatdate(usegmt=True)}\nArchitectures: all\nComponents: main\n"
        f"Acquire-By-Hash: yes\nSHA256:\n {sha256(index)} {len(index)} main/binary-all/Packages\n"
        f" {sha256(packed)} {len(packed)} main/binary-all/Packages.gz\n"
    )
    (folder / "g").mkdir(mode=0o700)
    gpg = ("gpg", "--homedir", folder / "g", "--batch", "--passphrase", "")
    try:
        must(*gpg, "--quick-generate-key", "nobody@example.com", "ed25519")
        signed = must(*gpg, "--clearsign", input=release)
        server.key = must(*gpg, "--export", "--armor")
    finally:
        execute(["gpgconf", "--homedir", folder / "g", "--kill", "gpg-agent"])
    server.put(f"{APT}dists/{suite}/InRelease", signed.encode())
    return server


@pytest.fixture(scope="module")
def shell(ca, portal, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("apt")
    server = signed_repository(scratch)
    entry = {
        "url": APT,
        "suites": ["stable"],
        "signed_by": "/tmp/key.asc",
        "packages": ["good*", "ranged (<< 2)", "evil"],
        "deny": ["evil"],
    }
    policy = {"registries": {"apt": entry}}
    with shell_for(server, policy, scratch, ca, portal, user="root") as shell:
        shell.box.write_file("/tmp/key.asc", server.key)
        update = shell("apt-get update --error-on=any")
        assert (update.status, update.refusals) == (0, set()), update.output
        yield shell


def test_root_installs_an_approved_package_from_a_signed_repository(shell):
    step = shell("apt-get install -y good++; ls /good++.installed")
    assert (step.status, step.packages) == (0, {("good++", "1:1.0~rc1-1")}), step.output


@pytest.mark.parametrize(
    ("name", "shown"),
    [("ranged", "is not approved"), ("evil", "is denied"), ("other", "is not approved")],
)
def test_each_rule_stops_an_install_and_apt_shows_why(shell, name, shown):
    step = shell(f"apt-get install -y {name}")
    assert (step.status, step.refusals, step.received) == (100, {"package-not-allowed"}, [])
    assert shown in step.output


def test_a_url_alone_takes_the_place_of_the_images_source(ca, portal, default_image, tmp_path):
    script = ". /etc/os-release; echo $VERSION_CODENAME"
    suite = docker("run", "--rm", "--network", "none", default_image, "sh", "-c", script).strip()
    server = signed_repository(tmp_path, suite)
    policy = {"registries": {"apt": {"url": APT}}}
    with shell_for(server, policy, tmp_path, ca, portal, user="root") as shell:
        shell.box.write_file("/etc/apt/trusted.gpg.d/test.asc", server.key)
        step = shell("apt-get update --error-on=any; apt-get install -y other")
        edited = shell("rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*")
    assert (step.status, step.refusals) == (0, set()), step.output
    assert (step.packages, edited.status) == ({("other", "1.0-1")}, 0)
