"""The real gateway and the real GatewayClient, with a pipe between them that a test controls."""

import queue
import subprocess
import sys
import threading
from contextlib import suppress

from msgspec import structs

from egress.launch.clients import client_env
from egress.launch.gateway_client import GatewayClient
from egress.launch.prepare import prepare
from egress.policyfile.load import load_policy
from tests.support.cli import environment, write_policy
from tests.support.proxy import TIMEOUT, RunningProxy


class PipedGateway(RunningProxy):
    """It gets no file, as in a container. While `up` or `down` is clear, nothing goes that way.

    `output` has every line that it wrote, and `change` may alter them on their way.
    """

    def __init__(self, scratch, ca, policy, *, env=None):
        self._said = scratch / "stderr"
        policy = load_policy(write_policy(scratch, policy, ca))
        self.prepared = prepare(policy, run_dir=scratch / "run")
        self.folder = self.prepared.folder.path
        self.output, self.halts = [], []
        self.change = lambda line: [line]
        self.up, self.down = threading.Event(), threading.Event()
        self.up.set()
        self.down.set()
        self._lines = queue.SimpleQueue()
        with self._said.open("wb") as said:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "egress.addons.engine"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=said,
                env=environment(env),
            )
        threading.Thread(target=self._collect, daemon=True).start()
        self.client = GatewayClient(self._read(), self._write, self.prepared, self.halts.append)

    def start(self, **settings):
        prepared = self.prepared
        start = structs.replace(prepared.start, mode="proxy")
        ready = self.client.start(
            prepared.launch(listen_host="127.0.0.1", listen_port=0, start=start, **settings)
        )
        self.address, self.url = ("127.0.0.1", ready.port), f"http://127.0.0.1:{ready.port}"
        prepared.folder.ca.write_text(ready.ca_pem)
        self.env = client_env(prepared.policy, proxy_url=self.url, folder=str(self.folder))
        self.env |= {"CURL_CA_BUNDLE": str(prepared.folder.ca), **prepared.variables}
        return self

    def has_sent(self, text):
        return any(text.encode() in line for line in list(self.output))

    def stop(self):
        self.up.set()
        self.down.set()
        self.client.finish("exited", 0)
        with suppress(OSError):
            self.process.stdin.close()
        try:
            self.process.wait(TIMEOUT)
        finally:
            self.process.kill()
        return self

    def _collect(self):
        with self.process.stdout as lines:
            for line in lines:
                self.output.append(line)
                self._lines.put(line)
        self._lines.put(None)

    def _read(self):
        while True:
            line = self._lines.get()
            self.up.wait()
            if line is None:
                return
            yield from self.change(line)

    def _write(self, data):
        self.down.wait()
        self.process.stdin.write(data)
        self.process.stdin.flush()
