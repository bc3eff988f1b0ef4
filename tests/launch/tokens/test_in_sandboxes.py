"""Renewed tokens under each way of starting a gateway other than `egress proxy`."""

import pytest

from egress import Sandbox
from tests.addons.stock import Stock
from tests.support.cli import egress, read_records, write_policy
from tests.support.compose import Project, installed_compose
from tests.support.named import detached, removing_sandboxes
from tests.support.token_servers import OauthServer
from tests.support.waiting import wait_for

ASK = 'curl -sS -H "Authorization: Bearer $SHOP" https://api.test/me'


@pytest.fixture
def server(origin, portal, monkeypatch):
    portal.serve(origin)
    server = OauthServer(origin, lifetime=2, revokes=True)
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    return server


def policy_of(server, **keys):
    """The host asks for tokens on its own loopback, and the gateway goes by the portal."""
    upstream = {"hosts": {"login.test": "127.0.0.1"}}
    return server.policy(**keys) | {"allow": ["api.test"], "upstream": upstream}


def wait_for_renewal(folder):
    wait_for(lambda: read_records(folder, "credential", action="renewed"), "a renewal")


def test_a_detached_sandbox_renews_and_syncs_with_no_secret_inside(server, ca, portal, tmp_path):
    (project := tmp_path / "project").mkdir()
    for name, text in {"secret": server.secret, "refresh": server.refresh_tokens[0]}.items():
        (project / f"{name}.txt").write_text(f"It is {text}.\n")
    (project / "notes.txt").write_text("")
    policy = policy_of(server, refresh_token="env:SHOP_REFRESH")
    path = write_policy(tmp_path, policy, ca, portal.address)
    flags = ["--policy", path, "--uplink", portal.network, "--workspace", project]
    with removing_sandboxes():
        wait_for_renewal(detached("shop", *flags).folder)
        (project / "later.txt").write_text(f"It is {server.refresh_tokens[0]}.\n")
        synced = egress("sync", "shop")
        assert synced.status == 0, synced.stderr
        script = f"{ASK}; echo; ls; echo {server.secret}; env"
        seen = egress("exec", "shop", "--", "sh", "-c", script).stdout
    assert seen.split()[:2] == ["you", "notes.txt"]
    assert "secret.txt" not in seen
    real = [server.secret, *server.refresh_tokens, *server.tokens]
    assert [value for value in real if value in seen] == []


def test_the_python_api_renews(server, ca, portal, tmp_path):
    path = write_policy(tmp_path, policy_of(server), ca, portal.address)
    with Sandbox(path, uplink=portal.network, run_dir=tmp_path / "run") as box:
        wait_for_renewal(tmp_path / "run")
        assert box.exec(["sh", "-c", ASK]).stdout == b"you"


def test_a_compose_service_gets_a_dummy_in_place_of_the_clients_secret(
    server, ca, portal, default_image, tmp_path
):
    project = Project(tmp_path, installed_compose(), ca, portal)
    command = ["sh", "-c", ASK.replace("$", "$$") + "; echo; env"]
    project.write(
        {
            "app": {
                "image": default_image,
                "command": command,
                "environment": ["GIVEN=${SHOP_SECRET}"],
            }
        }
    )
    try:
        run = project.up(policy_of(server))
    finally:
        project.remove()
    assert "GIVEN=" in run.stdout, run.stderr
    assert server.secret not in run.stdout
    assert server.accepted


@pytest.mark.slow
def test_the_mitmproxy_addon_renews(origin, ca, tmp_path):
    server = OauthServer(origin, lifetime=2, revokes=True)
    with Stock(tmp_path, ca, tmp_path / "conf", server.policy(), env=server.env) as running:
        wait_for_renewal(running.folder)
        login = {"Authorization": f"Bearer {running.dummy('SHOP')}"}
        assert running.request("GET", origin.url("api.test", "/me"), login).text == "you"
    assert server.tokens[-1] not in running.stderr
