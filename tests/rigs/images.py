"""Brings the real machine's images to the rig, where nothing can be downloaded."""

import subprocess

from egress.backends.docker.engine import DockerEngine
from egress.backends.docker.images.catalog import Images, gateway_requirements
from tests.support.cli import execute
from tests.support.docker import docker


def heavy_images():
    """The default workload image, and the one on which Egress builds its code layer."""
    images = Images(DockerEngine(), pull=False)
    return images.workload(), images._installed("dependencies", gateway_requirements())


def load(names, env):
    """Into the engine that `env` leads to, unless it has them."""
    inspect = ["docker", "image", "inspect"]
    missing = [name for name in names if execute([*inspect, name], env=env).status]
    if missing:
        with subprocess.Popen(["docker", "save", *missing], stdout=subprocess.PIPE) as saving:
            loading = ["docker", "--host", env["DOCKER_HOST"], "load"]
            done = subprocess.run(loading, stdin=saving.stdout, capture_output=True, text=True)
        assert (saving.returncode, done.returncode) == (0, 0), done.stderr


def push(name, registry):
    """Gives its name there. Only the layers that the registry lacks are sent."""
    pushed = f"{registry}/{name}"
    repository, _, tag = name.partition(":")
    ask = ["curl", "--fail", "--silent", "--noproxy", "*"]
    if f'"{tag}"' not in execute([*ask, f"http://{registry}/v2/{repository}/tags/list"]).stdout:
        docker("tag", name, pushed)
        try:
            docker("push", pushed, timeout=600)
        finally:
            docker("rmi", pushed)
    return pushed


def push_current(registry):
    """The names there of the default workload image and of this code's gateway image."""
    images = Images(DockerEngine(), pull=False)
    return push(images.workload(), registry), push(images.gateway(), registry)
