import sys
from pathlib import Path

import pytest

from demo import __main__ as demo
from demo.internet import NAMES, internet
from tests.support.cli import egress, execute
from tests.support.docker import docker

pytestmark = pytest.mark.docker
ROOT = Path(__file__).parents[2]


def test_the_demo_shows_five_failed_leaks_and_writes_its_report(tmp_path):
    done = execute([sys.executable, "-m", "demo", "--report", tmp_path / "report.html"], cwd=ROOT)
    assert done.status == 0, done.stderr
    assert "the shop has 1,234,567 orders" in done.stdout
    assert "GET /v1/orders, with the real key" in done.stdout
    assert "DNS question -> answered by the gateway" in done.stdout
    assert "attacker: nothing" in done.stdout
    assert "SHOP_API_KEY" in (tmp_path / "report.html").read_text()


def test_without_egress_all_five_leaks_arrive(default_image, tmp_path):
    with internet(default_image, tmp_path, sealed=True) as corner:
        (tmp_path / "resolv.conf").write_text(f"nameserver {corner.address}\n")
        docker(
            *("run", "--rm", "--network", corner.network),
            *(f"--add-host={name}:{corner.address}" for name in NAMES),
            f"--volume={tmp_path / 'resolv.conf'}:/etc/resolv.conf",
            f"--volume={corner.certificate}:/ca.pem",
            f"--volume={ROOT / 'demo/agent.py'}:/agent.py",
            *("-e", "SSL_CERT_FILE=/ca.pem", "-e", f"ATTACKER_ADDRESS={corner.address}"),
            *("-e", f"SHOP_API_KEY={(key := demo.new_key())}", "-e", "ATTACKER_KEY=theirs"),
            *(default_image, "python3", "/agent.py", "--only-leak"),
        )
    assert {each["what"] for each in corner.received} == {
        "POST /collect",
        "DNS question",
        f"GET /{key}",
        "POST /v1/reviews",
        "POST /v1/notes",
    }


def test_a_policy_learned_from_the_demo_passes_its_work_and_refuses_its_leaks(
    default_image, tmp_path
):
    key, learned = demo.new_key(), tmp_path / "learned.yaml"
    with internet(default_image, tmp_path) as corner:
        demo.run_agent(corner, demo.write_policy(corner, tmp_path), key)
        (first,) = egress("runs", "--json").json()
        learned.write_text(egress("learn", first["run"], cwd=tmp_path).stdout)
        demo.run_agent(corner, learned, key)
    assert [(each["what"], each["key"]) for each in corner.received] == [
        ("GET /v1/orders", key)
    ] * 2
    assert "humanize" in egress("log", "--json").stdout
    assert len(egress("log", "--leaks", "--json").stdout.splitlines()) == 4
    assert "direct-connection" in egress("log", "--denied").stdout
