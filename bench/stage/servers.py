"""nginx over TLS, and the four ways to reach it."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.support.certificates import Authority

DIRECT, SQUID, MITMDUMP, EGRESS = "no proxy", "Squid", "mitmdump", "Egress"
EVERYONE = (DIRECT, SQUID, MITMDUMP, EGRESS)
HOST = "localhost"
RULES, CREDENTIALS = 200, 5
START_SECONDS = 60

NGINX = """
daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
  access_log off; keepalive_requests 1000000; client_max_body_size 0;
  client_body_temp_path {folder}/tmp; proxy_temp_path {folder}/tmp; fastcgi_temp_path {folder}/tmp;
  uwsgi_temp_path {folder}/tmp; scgi_temp_path {folder}/tmp;
  server {{
    listen 127.0.0.1:{port} ssl http2; ssl_protocols TLSv1.3;
    ssl_certificate {certificate}; ssl_certificate_key {certificate};
    root {folder}/www; default_type application/octet-stream; dav_methods PUT;
    location /small {{ default_type application/json; return 200 '{small}'; }}
  }}
}}
"""
SQUID_CONF = """
http_port 127.0.0.1:{port} ssl-bump tls-cert={authority} generate-host-certificates=on
sslcrtd_program /usr/lib/squid/security_file_certgen
tls_outgoing_options cafile={trusted}
acl first at_step SslBump1
ssl_bump peek first
ssl_bump bump all
http_access allow localhost
hosts_file {folder}/hosts
dns_nameservers 127.0.0.1
visible_hostname squid.test
cache deny all
# With the default, it drops an upload that the origin reads more slowly than it arrives.
client_request_buffer_max_size 250 MB
access_log none
cache_log /dev/null
pid_filename none
pinger_enable off
shutdown_lifetime 0 seconds
"""


@dataclass(frozen=True)
class Way:
    """How a client reaches the origin, and the process that carries it there."""

    trust: Path
    proxy_port: int | None = None
    pid: int = 0
    token: str = "none"

    def megabytes(self, kind: str = "VmHWM") -> float:
        """Resident memory: at its peak, or now with VmRSS."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split(f"{kind}:")[1].split()[0]) * 1024 / 1e6


@dataclass
class Stage:
    folder: Path
    processes: ExitStack
    port: int = field(default_factory=lambda: free_port())
    spare_port: int = field(default_factory=lambda: free_port())
    """Allowed too, for an origin that a benchmark plays itself."""
    ways: dict[str, Way] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.authority = Authority(self.folder)
        self.www = self.folder / "www"
        self.www.mkdir()

    def url(self, path: str) -> str:
        return f"https://{HOST}:{self.port}{path}"

    def run(self, *command: object, port: int, env: dict[str, str] | None = None) -> int:
        log = self.processes.enter_context((self.folder / f"{port}.log").open("w+"))
        arguments = list(map(str, command))
        process = subprocess.Popen(arguments, stdout=log, stderr=log, env=os.environ | (env or {}))
        self.processes.enter_context(process)
        self.processes.callback(process.terminate)
        deadline = time.monotonic() + START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return process.pid
            time.sleep(0.05)
        raise RuntimeError(f"{command[0]} did not start: {Path(log.name).read_text()}")

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name


@contextmanager
def stage(*who: str, egress_env: dict[str, str] | None = None) -> Iterator[Stage]:
    with tempfile.TemporaryDirectory(prefix="egress-bench-") as name, ExitStack() as processes:
        # Squid gives up root before it reads its files.
        Path(name).chmod(0o755)
        made = Stage(Path(name), processes)
        starters: dict[str, Callable[[Stage], Way]] = {
            DIRECT: _direct,
            SQUID: _squid,
            MITMDUMP: _mitmdump,
            EGRESS: lambda made: egress(made, egress_env or {}),
        }
        _nginx(made)
        made.ways = {one: starters[one](made) for one in who}
        yield made


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def program(name: str) -> str:
    places = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"))
    if not (found := shutil.which(name, path=places)):
        raise SystemExit(f"{name} is not installed. `make bench` installs what it needs.")
    return found


def _nginx(made: Stage) -> None:
    small = '{"items": [' + ", ".join(['{"id": 1, "name": "an item"}'] * 30) + "]}"
    certificate = made.authority.issue(HOST)
    text = NGINX.format(folder=made.folder, port=made.port, certificate=certificate, small=small)
    made.run(program("nginx"), "-e", "stderr", "-c", made.write("nginx.conf", text), port=made.port)


def _direct(made: Stage) -> Way:
    return Way(made.authority.path)


def _squid(made: Stage) -> Way:
    port, authority = free_port(), made.folder / "squid.pem"
    make = [
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-subj",
        "/CN=Squid",
    ]
    pem = subprocess.run(
        [program("openssl"), *make, "-keyout", "-"], capture_output=True, check=True, text=True
    )
    authority.write_text(pem.stdout)
    made.write("hosts", f"127.0.0.1 {HOST}\n")
    text = SQUID_CONF.format(
        port=port, authority=authority, trusted=made.authority.path, folder=made.folder
    )
    configuration = made.write("squid.conf", text)
    pid = made.run(program("squid"), "-N", "-n", f"b{port}", "-f", configuration, port=port)
    return Way(authority, port, pid)


def _mitmdump(made: Stage) -> Way:
    port, folder = free_port(), made.folder / "mitmproxy"
    options = {
        "confdir": folder,
        "ssl_verify_upstream_trusted_ca": made.authority.path,
        # Without it, a gigabyte is held in memory and passed on more slowly still.
        "stream_large_bodies": "1m",
    }
    settings = [f"--set={name}={value}" for name, value in options.items()]
    listen = ("--listen-host", "127.0.0.1", "--listen-port", port)
    pid = made.run(program("mitmdump"), "--quiet", *listen, *settings, port=port)
    return Way(folder / "mitmproxy-ca-cert.pem", port, pid)


def egress(made: Stage, env: dict[str, str], rules: Sequence[object] = (), **keys: object) -> Way:
    """`rules` and `keys` are added to its policy."""
    port = free_port()
    run = made.folder / f"run-{port}"
    own = [f"{HOST}:{made.port}", f"{HOST}:{made.spare_port}"]
    others = [f"service{number}.example.com" for number in range(RULES - len(own))]
    names = [f"TOKEN_{number}" for number in range(CREDENTIALS)]
    policy = {
        **keys,
        "allow": [*others, *own, *rules],
        "credentials": {
            name: {"hosts": [host]} for name, host in zip(names, [HOST, *others], strict=False)
        },
        "upstream": {"ca": str(made.authority.path), "hosts": {HOST: "127.0.0.1"}},
    }
    env = env | {name: secrets.token_urlsafe(30) for name in names}
    env |= dict.fromkeys(("XDG_STATE_HOME", "XDG_CONFIG_HOME"), str(made.folder / "home"))
    options = ("--policy", made.write("policy.yaml", yaml.safe_dump(policy)), "--run-dir", run)
    listen = ("--listen", f"127.0.0.1:{port}")
    pid = made.run(program("egress"), "proxy", *options, *listen, port=port, env=env)
    for _ in range(START_SECONDS * 20):
        if (run / "env").exists():
            break
        time.sleep(0.05)
    settings = dict(line.split("=", 1) for line in (run / "env").read_text().splitlines())
    children = ["ps", "-o", "pid=", "--ppid", str(pid)]
    gateway = int(subprocess.run(children, capture_output=True, check=True).stdout)
    return Way(run / "ca.pem", port, gateway, settings[names[0]])
