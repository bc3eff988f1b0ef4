"""The image with every common client. It is rebuilt only when its base or its recipe changes."""

import hashlib
import shutil
import tempfile
import uuid
from pathlib import Path

from egress.backends.docker.images.builder import SETTINGS, recipe
from egress.backends.docker.images.host_settings import write_settings
from egress.backends.docker.turns import turn
from tests.support.cli import execute
from tests.support.docker import LABEL, docker

RECIPE = [Path(__file__).with_name(name) for name in ("install-clients.sh", "fetch.go")]
# On a host without micromamba, pnpm comes from its makers' own package.
INSTALL = f"sh {SETTINGS}/install-clients.sh && {{ command -v pnpm || npm install -g pnpm@10; }}"


def clients_image(base):
    digest = hashlib.sha256(b"".join([base.encode(), *map(Path.read_bytes, RECIPE)]))
    tag = f"test-clients:{digest.hexdigest()[:12]}"
    with turn(tag, lambda: print(f"waiting for {tag}")):
        if not docker("images", "-q", tag):
            with tempfile.TemporaryDirectory() as folder:
                _build(base, tag, Path(folder))
    return tag


def _build(base, tag, folder):
    write_settings(folder)
    (folder / "build-settings.sh").write_bytes(recipe("build-settings.sh"))
    for part in RECIPE:
        shutil.copy(part, folder)
    if shutil.which("micromamba"):
        create = ["micromamba", "create", "-y", "--no-deps", "-p", folder / "pnpm"]
        done = execute([*create, "-c", "conda-forge", "pnpm=10"])
        assert done.status == 0, done.stdout + done.stderr
    name = f"test-build-{uuid.uuid4().hex[:12]}"
    run = ["run", "--name", name, "--label", LABEL, "--network", "host", "--user", "0"]
    try:
        run += ["-v", f"{folder}:{SETTINGS}:ro", base, "sh", "-c", INSTALL]
        docker(*run, timeout=1800)
        docker("commit", "--change", 'CMD ["sh"]', name, tag, timeout=900)
    finally:
        execute(["docker", "rm", "-f", name])
