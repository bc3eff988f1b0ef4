"""The gateway without Docker: the same program, as a child process."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple, Self

from msgspec import structs

from egress.audit.log_file import LogUnwritable, create_log
from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.gateway.messages import ANSWER_SECONDS, Halted
from egress.launch.clients import client_env, client_files, java_proxy_options, java_word
from egress.launch.gateway_client import GatewayClient
from egress.launch.prepare import prepare
from egress.notices import say
from egress.policy.hosts import bracketed
from egress.policy.model import Policy

PASSWORD_VARIABLE = "EGRESS_PROXY_PASSWORD"
# All that the child needs to start and to resolve names. Credentials reach it through its input.
INHERITED = ("PATH", "PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "LANG", "TMPDIR", "RES_OPTIONS")


class Front(NamedTuple):
    """A stock mitmproxy: clients connect to it, and its addons are shown each request."""

    host: str
    port: int
    authority: Secret
    addons_socket: str


class Proxy:
    """Serves from entering until leaving, which seals the log."""

    def __init__(
        self,
        policy: Policy,
        listen: str,
        run_dir: Path | None,
        private_network: bool = False,
        front: Front | None = None,
        answer_seconds: float = ANSWER_SECONDS,
    ) -> None:
        if policy.addons:
            raise EgressError(
                "the policy has `addons`, which run only beside a sandbox, in a container that "
                "keeps them from the credentials and the network. Use `egress run`. Or remove the "
                'key, and give scripts that you trust to mitmdump -s "$(egress addon)" -s SCRIPT.'
            )
        for key in ("publish", "setup"):
            if getattr(policy.sandbox, key):
                say(f"sandbox.{key} has no effect here: a proxy starts no sandbox")
        self._host, self.port = _parse_listen(listen)
        self._front = front
        self._answer_seconds = answer_seconds
        self._public_host = front.host if front else self._host
        password = os.environ.get(PASSWORD_VARIABLE)
        self.password = Secret(password.encode()) if password else None
        if not (self.password or private_network or ip_address(self._public_host).is_loopback):
            address = f"{front.host}:{front.port}" if front else listen
            flag = "--set egress_private_network=true" if front else "--private-network"
            raise EgressError(
                f"anyone who can reach {address} could use the proxy and its credentials. "
                f"Set a proxy password in {PASSWORD_VARIABLE}, listen on 127.0.0.1, or pass "
                f"{flag} if only the workload can reach that address."
            )
        _check_free(self._host, self.port)
        self._prepared = prepare(policy, run_dir=run_dir)
        self.folder = self._prepared.folder
        self.ended = threading.Event()
        self.url = ""

    @property
    def halted(self) -> Halted | None:
        return self._client.halted

    def __enter__(self) -> Self:
        with self.folder.starting():
            self._start_child()
            try:
                self._start()
            except BaseException:
                self._stop(failed=True)
                raise
        return self

    def _start_child(self) -> None:
        """It gets the open log, which spares each request two round trips to this process."""
        try:
            self._log_fd = create_log(self.folder.log)
        except LogUnwritable as error:
            raise EgressError(self.folder.located(str(error))) from None
        try:
            self._child = child = subprocess.Popen(
                # -P: a folder called `egress` in the current one must not be taken for ours.
                [sys.executable, "-P", "-m", "egress.addons.engine"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[self._log_fd],
                env={name: os.environ[name] for name in INHERITED if name in os.environ},
                # mitmproxy is slow to act on a signal to its group, and must hear of it first.
                start_new_session=bool(self._front),
            )
        finally:
            os.close(self._log_fd)
        assert child.stdout
        self._client = GatewayClient(
            child.stdout, self._write, self._prepared, lambda _: self.ended.set()
        )

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stop(failed=kind is not None)

    def _start(self) -> None:
        prepared, front = self._prepared, self._front
        launch = prepared.launch(
            answer_seconds=self._answer_seconds,
            log_fd=self._log_fd,
            listen_host=self._host,
            listen_port=self.port,
            start=structs.replace(prepared.start, mode="proxy"),
            proxy_password=self.password,
            addons_socket=front.addons_socket if front else None,
            authority=front.authority if front else None,
        )
        ready = self._client.start(launch)
        self.port = ready.port
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self._public_host, self._public_host)
        self.url = f"http://{bracketed(host)}:{front.port if front else ready.port}"
        clients = self.folder.path.resolve() / "clients"
        files = client_files(
            prepared.policy,
            folder=str(clients),
            ca_pem=ready.ca_pem,
            trusted_pem=prepared.trusted_pem,
        )
        files["java.options"] = java_proxy_options(self.url)
        for name, content in files.items():
            (clients / name).parent.mkdir(parents=True, exist_ok=True)
            (clients / name).write_bytes(content)
        env = client_env(prepared.policy, proxy_url=self.url, folder=str(clients))
        env["JDK_JAVA_OPTIONS"] = java_word(f"@{clients}/java.options")
        prepared.publish(ready.ca_pem, env)

    def _write(self, data: bytes) -> None:
        assert self._child.stdin
        self._child.stdin.write(data)
        self._child.stdin.flush()

    def _stop(self, failed: bool) -> None:
        self._client.finish("failed" if failed else "exited", None)
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout=5)
        self._child.kill()
        self._child.wait()


def _check_free(host: str, port: int) -> None:
    """Before the run folder is made, so that the same command works once the port is free."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError as error:
            raise EgressError(
                f"cannot listen on {host}:{port}: {error.strerror}. Choose another with --listen; "
                "port 0 picks a free one."
            ) from None


def _parse_listen(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    host = "127.0.0.1" if host in ("", "localhost") else host.strip("[]")
    with suppress(ValueError):
        if 0 <= int(port) < 2**16:
            return str(ip_address(host)), int(port)
    raise EgressError(
        f"--listen takes an IP address and a port, such as 127.0.0.1:8080, not {text}"
    )
