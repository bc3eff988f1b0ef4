"""A named sandbox's sign-in lasts on the host, where its workload cannot see it."""

import json
from base64 import b64encode

import pytest

from egress.sandbox.named import NamedSandbox
from tests.support.cli import egress, write_policy
from tests.support.login_server import LoginServer, holding
from tests.support.named import detached, kill_holder, removing_sandboxes

pytestmark = pytest.mark.docker
TOKEN = "curl -sS https://login.test/token -d"
FIELD = '$(python3 -c \'import json; print(json.load(open("login.json"))["%s"])\')'


def test_it_survives_a_kill_and_goes_with_the_sandbox(tmp_path, ca, portal, origin):
    server = LoginServer()
    origin.routes |= {"/token": server.token, "/me": server.me}
    portal.serve(origin)
    hosts = ["login.test", "api.test"]
    binding = {"kind": "minted", "by": "https://login.test/token", "hosts": "api.test"}
    policy = {"allow": hosts, "credentials": {"LOGIN": binding}}
    path = write_policy(tmp_path, policy, ca, portal.address, hosts)
    (project := tmp_path / "project").mkdir()
    stored = NamedSandbox("a").tokens_file

    def shell(script):
        return egress("exec", "a", "sh", "-c", script).stdout

    with removing_sandboxes():
        detached("a", "--policy", path, "--uplink", portal.network, "--workspace", project)
        stored.with_suffix(".draft").mkdir()
        assert "cannot be stored on the host" in shell(f"{TOKEN} code=1")
        stored.with_suffix(".draft").rmdir()
        first = json.loads(shell(f"{TOKEN} code=2 | tee login.json"))
        kill_holder("a")
        assert (stored.stat().st_mode & 0o777, stored.parent.stat().st_mode & 0o777) == (
            0o600,
            0o700,
        )

        detached("a")
        me = f'curl -sS https://api.test/me -H "Authorization: Bearer {FIELD % "access_token"}"'
        assert json.loads(shell(me)) == {"token": 2}
        refresh = f"grant_type=refresh_token -d refresh_token={FIELD % 'refresh_token'}"
        assert (
            json.loads(shell(f"{TOKEN} {refresh} | tee new.json; mv new.json login.json")) != first
        )
        assert json.loads(shell(me)) == {"token": 3}
        assert egress("sync", "a").status == 0
        assert holding(stored.parents[2], server.real) == []
        as_stored = [b64encode(each.encode()).decode() for each in server.real]
        assert holding(stored.parents[2], as_stored) == [stored]
        mounted = egress("run", "--mount", f"{stored}:/tokens.json", "--", "true")
        assert "cannot mount" in mounted.stderr
    assert not stored.parent.exists()
