"""The rig's programs, from Debian 13 and conda-forge. They are installed once, and kept."""

import fcntl
import hashlib
import shutil
from contextlib import contextmanager
from pathlib import Path

from tests.support.cli import execute
from tests.support.programs import KEPT, conda_program

KUBERNETES = "1.34.3"
PACKAGES = """
    aardvark-dns catatonit conntrack containerd containernetworking-plugins crun curl docker-cli
    docker-registry docker.io etcd-server fuse-overlayfs iproute2 iptables netavark nftables
    openssh-server openssl passt passwd podman procps rootlesskit runc runsc slirp4netns socat tini
    uidmap
""".split()  # noqa: SIM905


@contextmanager
def locked(path):
    with Path(path).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def debian_root():
    """The files of each of the rig's machines: Egress's base image, and PACKAGES."""
    root = KEPT / f"rig-{hashlib.sha256(' '.join(PACKAGES).encode()).hexdigest()[:12]}"
    KEPT.mkdir(parents=True, exist_ok=True)
    with locked(KEPT / "rig.lock"):
        if not (root / "installed").exists():
            shutil.rmtree(root, ignore_errors=True)
            script = Path(__file__).with_name("install.sh")
            done = execute(["bash", script, root, _base_image(), *PACKAGES], timeout=1200)
            assert done.status == 0, done.stdout[-2000:] + done.stderr[-2000:]
            (root / "installed").touch()
    return root


def _base_image():
    # Slow to import, and every test run imports this file.
    from egress.backends.docker.engine import DockerEngine
    from egress.backends.docker.images.catalog import DEFAULT_BASE, Images

    return Images(DockerEngine(), base=DEFAULT_BASE, pull=False).base()


def kubernetes_programs():
    """The folder that has the control plane, the kubelet and kubeadm."""
    return conda_program(f"kubernetes-server={KUBERNETES}", "kubelet").parent


def kubectl_program():
    return conda_program(f"kubernetes-client={KUBERNETES}", "kubectl")
