"""Looking at a run from the engine's side."""

import json
import subprocess
import sys
import textwrap
import uuid
from contextlib import contextmanager

from egress.sandbox.run_lock import run_locks_directory
from tests.support.cli import EGRESS, execute, read_records
from tests.support.docker import docker
from tests.support.waiting import wait_for


def container(run_id, role):
    return f"egress-{run_id}-{role}"


def inspect(run_id, role):
    return json.loads(docker("inspect", container(run_id, role)))[0]


def remains():
    """The containers, networks, volumes and run locks of this test's runs."""
    label = '{{.Label "egress.lease"}}'
    lines = docker("ps", "-a", "--format", label + " {{.Names}}").splitlines()
    lines += docker("network", "ls", "--format", label + " {{.Name}}").splitlines()
    lines += docker("volume", "ls", "--format", label + " {{.Name}}").splitlines()
    ours = [line for line in lines if line.startswith(str(run_locks_directory()))]
    return ours + list(run_locks_directory().glob("*"))


@contextmanager
def copy_of(original):
    """The name of a running container, as a user makes one: from a commit, with all its labels."""
    name = f"test-copy-{uuid.uuid4().hex[:12]}"
    docker("commit", original, name)
    try:
        flags = ["--detach", "--pull=never", "--network=none", "--name", name]
        docker("run", *flags, "--entrypoint=sleep", name, "600")
        yield name
    finally:
        execute(["docker", "rm", "-fv", name])
        docker("rmi", name)


def python(box, source, *arguments):
    result = box.exec(["python3", "-c", textwrap.dedent(source), *map(str, arguments)], timeout=120)
    assert result.ok, result.stderr.decode()
    return result.text.strip()


def recorded(box, event, **fields):
    def found():
        return read_records(box.run_dir, event, **fields)

    return wait_for(found, f"a {event} record with {fields}")


@contextmanager
def running(folder, script, *flags, **options):
    """`egress run`, from the moment its script says `up`. It has `run_id` and `folder`."""
    command = [*EGRESS, "run", "--run-dir", folder, *flags, "--", "sh", "-c", script]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes, **options) as process:
        try:
            assert process.stdout.readline() == "up\n", process.stderr.read()
            process.folder = folder
            process.run_id = read_records(folder, "start")[0]["run"]
            yield process
        finally:
            if process.poll() is None:
                process.terminate()
                print(process.communicate(timeout=120)[1], file=sys.stderr)
