"""Real servers on loopback: nginx, httpbin behind it, and SeaweedFS's S3."""

import json
import secrets
import shutil
import signal
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.support.daemons import running
from tests.support.programs import conda_program
from tests.support.waiting import free_port

RETIRED_AFTER = 20
"""Requests, after which nginx gives up a connection."""


def _free_ports(count):
    ports = set()
    while len(ports) < count:
        ports.add(free_port())
    return ports


@contextmanager
def httpbin():
    from httpbin import app
    from werkzeug.serving import make_server

    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield server.server_port
    finally:
        server.shutdown()


@contextmanager
def nginx(ca, httpbin_port):
    """It serves and stores the files in `.files` under /files/, and passes the rest to httpbin."""
    (port, plain_port), certificate = _free_ports(2), ca.issue("api.test", "www.test")
    with tempfile.TemporaryDirectory(prefix="nginx-") as name:
        folder = Path(name)
        (folder / "files").mkdir()
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid;
            events {{ worker_connections 2048; }}
            http {{
                {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                access_log off; client_max_body_size 0; keepalive_requests {RETIRED_AFTER};
                server {{
                    listen 127.0.0.1:{port} ssl http2; listen 127.0.0.1:{plain_port};
                    ssl_certificate {certificate}; ssl_certificate_key {certificate};
                    ssl_protocols TLSv1.2 TLSv1.3;
                    root {folder}; gzip_http_version 1.0;
                    location /files/ {{ dav_methods PUT; gzip on; gzip_types *; gzip_static on; }}
                    location /files/stored {{ add_header Content-Encoding gzip; }}
                    location /closed {{ client_max_body_size 1k; }}
                    location / {{
                        proxy_pass http://127.0.0.1:{httpbin_port};
                        proxy_set_header Host $http_host;
                        proxy_set_header HTTP2-Settings "";
                    }}
                }}
            }}
        """)
        program = shutil.which("nginx") or "/usr/sbin/nginx"
        command = [program, "-p", folder, "-e", "stderr", "-c", "nginx.conf"]
        with running(command, folder, port, plain_port):
            yield SimpleNamespace(port=port, plain_port=plain_port, files=folder / "files")


@contextmanager
def s3(ca):
    """It checks signatures and checksums. Its certificate is for api.test and 127.0.0.1."""
    names = ("master.port", "volume.port", "filer.port", "s3.port")
    names = [*(name + kind for name in names for kind in ("", ".grpc")), "s3.port.https"]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    port = ports["s3.port.https"]
    key, secret = secrets.token_hex(8), secrets.token_hex(20)
    user = {"name": "test", "actions": ["Admin"]}
    user["credentials"] = [{"accessKey": key, "secretKey": secret}]
    certificate = ca.issue("api.test", "127.0.0.1")
    with tempfile.TemporaryDirectory(prefix="s3-") as name:
        folder = Path(name)
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))
        command = [conda_program("seaweedfs=4.18", "weed"), "server", "-dir=.", "-s3"]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        command += ["-master.electionTimeout=1s", "-master.volumeSizeLimitMB=256"]
        command += ["-volume.max=20", "-volume.minFreeSpace=0", "-s3.port.iceberg=0"]
        command += [f"-s3.{part}.file={certificate}" for part in ("cert", "key")]
        command += [f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")]
        command += ["-s3.config=users.json", *(f"-{name}={n}" for name, n in ports.items())]
        with running(command, folder, port, stop=signal.SIGKILL):
            yield SimpleNamespace(port=port, key=key, secret=secret)
