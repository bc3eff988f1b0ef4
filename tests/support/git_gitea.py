"""A real Gitea with Git LFS, on loopback. Policies know it as https://gitea.test:PORT."""

import http.client
import json
import os
import secrets
import shutil
import signal
from contextlib import closing, contextmanager
from subprocess import run

from tests.support.daemons import NOT_ROOT, running, server_folder
from tests.support.programs import conda_program
from tests.support.waiting import free_port

USER = "ann"
_SETTINGS = """
WORK_PATH = {folder}
[server]
PROTOCOL = https
CERT_FILE = {folder}/tls.pem
KEY_FILE = {folder}/tls.pem
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = https://gitea.test:{port}/
LOCAL_ROOT_URL = https://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[oauth2]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


class Gitea:
    def __init__(self, ca, folder, port, token):
        self.port = port
        self.token = token
        self._folder = folder
        self._context = ca.client_context()

    def url(self, name):
        return f"https://gitea.test:{self.port}/{USER}/{name}"

    def create(self):
        """The name of a new private repository, with one commit on main."""
        name = f"r{secrets.token_hex(4)}"
        self.api("POST", "user/repos", {"name": name, "private": True, "auto_init": True})
        return name

    def has_object(self, oid):
        return (self._folder / "data/lfs" / oid[:2] / oid[2:4] / oid[4:]).exists()

    def api(self, method, path, body=None):
        headers = {"Authorization": f"token {self.token}", "Content-Type": "application/json"}
        server = http.client.HTTPSConnection("127.0.0.1", self.port, context=self._context)
        with closing(server):
            server.request(method, f"/api/v1/{path}", body and json.dumps(body), headers)
            answer = server.getresponse()
            assert answer.status < 300, answer.read()
            return json.load(answer)


@contextmanager
def gitea(ca):
    program, port = conda_program("gitea", "gitea"), free_port()
    with server_folder() as folder:
        # It does not run as root, and another user may not reach root's cache.
        shutil.copy(program, folder / "gitea")
        shutil.copy(ca.issue("gitea.test", "127.0.0.1"), folder / "tls.pem")
        (folder / "app.ini").write_text(_SETTINGS.format(folder=folder, port=port))
        (folder / "app.ini").chmod(0o666)
        user = NOT_ROOT.get("user") or os.environ.get("USER", "")
        command = ["env", "-i", f"HOME={folder}", f"USER={user}", "PATH=/usr/bin:/bin"]
        command += [folder / "gitea", "--config", folder / "app.ini"]

        def administer(*words):
            done = run([*command, *words], cwd=folder, capture_output=True, text=True, **NOT_ROOT)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        administer("migrate")
        account = ["--username", USER, "--email", "ann@example.com", "--random-password"]
        said = administer(
            "admin", "user", "create", *account, "--must-change-password=false", "--access-token"
        )
        with running([*command, "web"], folder, port, stop=signal.SIGKILL, **NOT_ROOT):
            yield Gitea(ca, folder, port, said.rpartition("created... ")[2].split()[0])
