"""Servers on loopback for as long as a test needs them, such as Debian's PostgreSQL and Squid."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.cli import execute
from tests.support.waiting import free_port, wait_for, wait_for_port

# Options of `subprocess`, for the servers that refuse to run as root.
NOT_ROOT = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.getuid() == 0 else {}


@contextmanager
def server_folder():
    with tempfile.TemporaryDirectory(prefix="daemon-") as name:
        if NOT_ROOT:
            shutil.chown(name, "nobody")
        yield Path(name)


@contextmanager
def running(command, folder, *ports, stop=signal.SIGTERM, **options):
    """Starts it in `folder` and waits for its ports. What it prints is in `output` there."""
    with (folder / "output").open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, **options)
    try:
        for port in ports:
            wait_for_port(port)
        yield
    finally:
        process.send_signal(stop)
        process.wait(60)


@contextmanager
def postgres(name):
    """Its port and its log's path. `name` is its `cluster_name`; `app` needs no password."""
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
    with server_folder() as folder:
        create = [
            programs / "initdb",
            "--no-sync",
            "--no-locale",
            "-A",
            "trust",
            "-U",
            "app",
            "data",
        ]
        subprocess.run(create, cwd=folder, check=True, capture_output=True, **NOT_ROOT)
        command = [
            programs / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-k",
            "",
        ]
        command += [f"--cluster_name={name}", "--log_connections=on"]
        with running(command, folder, stop=signal.SIGQUIT, **NOT_ROOT):
            log = folder / "output"
            wait_for(lambda: "ready to accept connections" in log.read_text(), "PostgreSQL")
            yield port, log


@contextmanager
def squid(user, password, names):
    """Its port and its access log's path. It serves only `names`, which it finds on loopback."""
    port = free_port()
    with server_folder() as folder:
        hashed = execute(["openssl", "passwd", "-apr1", "-stdin"], input=password).stdout
        (folder / "passwords").write_text(f"{user}:{hashed}")
        (folder / "hosts").write_text(f"127.0.0.1 {' '.join(names)}\n")
        (folder / "squid.conf").write_text(f"""
            http_port 127.0.0.1:{port}
            auth_param basic program /usr/lib/squid/basic_ncsa_auth {folder}/passwords
            acl known proxy_auth REQUIRED
            acl ours dstdomain -n {" ".join(names)}
            http_access allow ours known
            hosts_file {folder}/hosts
            dns_nameservers 127.0.0.1
            visible_hostname squid.test
            access_log stdio:{folder}/access.log
            cache_log /dev/null
            cache deny all
            pid_filename none
            pinger_enable off
            shutdown_lifetime 0 seconds
        """)
        command = [
            "/usr/sbin/squid",
            "-N",
            "-n",
            f"test{secrets.token_hex(4)}",
            "-f",
            folder / "squid.conf",
        ]
        with running(command, folder, port, stop=signal.SIGINT, **NOT_ROOT):
            yield port, folder / "access.log"
