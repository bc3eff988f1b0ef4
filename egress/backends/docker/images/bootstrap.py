"""A base image from Debian's packages, for machines that can pull none."""

import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from egress.backends.docker.engine import DockerEngine, explained
from egress.backends.docker.images.commit import DEFAULT_PATH
from egress.backends.docker.images.host_settings import debian_mirror
from egress.errors import EgressError

SUITE = "trixie"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
"""By the kernel's name, the engine's, where they differ."""
PACKAGES = "python3,python3-venv,ca-certificates"
LEFT_OUT = ("/usr/share/doc/*", "/usr/share/man/*", "/usr/share/info/*", "/usr/share/locale/*")
FIX = (
    "Install mmdebstrap (`sudo apt-get install mmdebstrap debian-archive-keyring`), or load an "
    "image that has Python 3.12 or newer and run `egress setup --base-image IMAGE`."
)


def bootstrap(engine: DockerEngine, tag: str, progress: Callable[[str], None]) -> None:
    """It is made on the host, and so only for an engine with the host's architecture."""
    ours, theirs = platform.machine(), engine.about.architecture
    if platform.system() != "Linux" or ARCHITECTURES.get(ours, ours) != theirs:
        raise EgressError(
            f"no base image can be pulled, and none for Linux on {theirs} can be made on this "
            "machine. Let the engine reach its image registry, or load an image that has Python "
            "3.12 or newer and run `egress setup --base-image IMAGE`."
        )
    with tempfile.TemporaryDirectory(prefix="egress-bootstrap-") as name:
        folder = Path(name)
        archive = folder / "base.tar"
        path = os.environ.get("PATH", os.defpath)
        if not shutil.which("mmdebstrap"):
            path += f"{os.pathsep}{_unpack_mmdebstrap(folder)}"
        command = ["env", f"PATH={path}", "mmdebstrap", "--variant=apt", f"--include={PACKAGES}"]
        command += [f"--dpkgopt=path-exclude={pattern}" for pattern in LEFT_OUT]
        # A mirror's address may hold a password, which must not stay in the image.
        command += [r"""--customize-hook=sed -i 's|://[^/ ]*@|://|' "$1/etc/apt/sources.list" """]
        command += [SUITE, str(archive), *filter(None, [debian_mirror()])]
        _run(command, folder, progress)
        repository, _, version = tag.partition(":")
        with explained("import the base image"):
            engine.api.import_image_from_file(
                str(archive), repository, version, changes=[f"ENV PATH={DEFAULT_PATH}"]
            )


def _unpack_mmdebstrap(folder: Path) -> Path:
    """The folder of its programs. They are scripts, so they run without being installed."""
    if not all(map(shutil.which, ("apt-get", "dpkg-deb", "perl"))):
        raise EgressError(f"no base image can be pulled or made here. {FIX}")
    (folder / "lists" / "partial").mkdir(parents=True)
    apt = ["apt-get", "-q", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
    # One broken source among the host's must not stop this: the download says if it mattered.
    subprocess.run([*apt, "update"], capture_output=True, check=False)
    _run([*apt, "download", "mmdebstrap"], folder, lambda _: None)
    package = next(folder.glob("mmdebstrap_*.deb"))
    _run(["dpkg-deb", "-x", str(package), "tool"], folder, lambda _: None)
    return folder / "tool" / "usr" / "bin"


def _run(command: list[str], folder: Path, progress: Callable[[str], None]) -> None:
    with subprocess.Popen(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        lines = []
        for line in process.stdout or ():
            lines.append(line)
            progress(line)
    if process.returncode:
        said = "".join(lines[-8:])
        raise EgressError(f"could not make a base image from Debian's packages:\n{said}{FIX}")
