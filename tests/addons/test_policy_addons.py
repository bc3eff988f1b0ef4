"""The policy's `addons`. test_flows.py has what a script can do to a flow."""

import hashlib
import json
import secrets
from pathlib import Path

import pytest
import yaml

from egress import Sandbox
from egress.policyfile.dump import dump_policy
from egress.policyfile.load import load_policy
from tests.addons.stock import write_script
from tests.registries.servers import PythonIndex
from tests.support.cli import egress, read_records, write_policy
from tests.support.compose import Project, installed_compose
from tests.support.git_server import GIT_ENV, GitServer

EXAMPLES = Path(__file__).parents[2] / "examples" / "addons"
REAL = secrets.token_hex(20)
LOOKS_AROUND = """
import glob, json, os, pathlib, socket
from mitmproxy import ctx, http

seen = []

def writable(folder):
    try:
        pathlib.Path(folder, "mine").touch()
    except OSError:
        return False
    return True

def request(flow):
    seen.append(dict(flow.request.headers))
    if flow.request.path == "/raise":
        raise KeyError("x")
    if flow.request.path == "/die":
        os._exit(1)
    if flow.request.path == "/shutdown":
        flow.kill()
        ctx.master.shutdown()
    if flow.request.path == "/look":
        print("\\x1b[2Jlooking")
        found = {
            "seen": seen,
            "env": dict(os.environ),
            "devices": [name for _, name in socket.if_nameindex()],
            "routes": pathlib.Path("/proc/net/route").read_text().splitlines()[1:],
            "files": glob.glob("/egress/**", recursive=True),
            "processes": glob.glob("/proc/[0-9]*"),
            "writable": [each for each in ("/", "/egress/sockets/addons") if writable(each)],
        }
        flow.response = http.Response.make(200, json.dumps(found))

def response(flow):
    if flow.request.path == "/echo":
        seen.append(flow.response.text)

def done():
    print("saw", len(seen))
"""


def test_the_key_joins_through_includes_and_outlives_its_scripts(tmp_path):
    (tmp_path / "team").mkdir()
    (tmp_path / "team/base.yaml").write_text("addons: [./a.py]")
    (tmp_path / "egress.yaml").write_text("include: [team/base.yaml]\naddons: [b.py, team/a.py]")
    policy = load_policy(tmp_path / "egress.yaml")
    assert policy.addons == (str(tmp_path / "b.py"), str(tmp_path / "team/a.py"))
    assert set(policy.addons) <= set(policy.files)
    (tmp_path / "past.yaml").write_text(dump_policy(policy))
    assert load_policy(tmp_path / "past.yaml").addons == policy.addons


def test_check_and_explain_tell_of_scripts_and_run_none(tmp_path):
    write_script(tmp_path, f"open({str(tmp_path / 'ran')!r}, 'w')")
    policy = tmp_path / "egress.yaml"
    policy.write_text("allow: [example.com]\naddons: [script.py, gone.py]")
    checked = egress("check", policy, "--json").json()
    assert checked["summary"]["addons"] == [f"{tmp_path}/script.py", f"{tmp_path}/gone.py"]
    assert checked["missing"] == [f"{tmp_path}/gone.py (addons) does not exist."]
    assert "addons see it first" in egress("explain", "--policy", policy, "example.com").stdout
    assert not (tmp_path / "ran").exists()
    write_script(tmp_path, "import os\ndef request(flow:\n")
    broken = egress("check", policy)
    assert broken.status == 2
    assert f"{tmp_path}/script.py:2: the addon cannot load" in broken.stderr


def test_the_proxy_refuses_a_policy_with_scripts(tmp_path, ca):
    policy = write_policy(tmp_path, {"addons": ["script.py"]}, ca)
    done = egress("proxy", "--policy", policy, "--listen", "127.0.0.1:0")
    assert done.status == 2
    assert "run only beside a sandbox" in done.stderr


@pytest.mark.docker
def test_the_examples_run_also_for_a_client_that_ignores_the_proxy(run_sandboxed, portal, origin):
    portal.serve(origin)
    scripts = load_policy(EXAMPLES / "egress.yaml").addons
    commands = """
        curl -sS -d 'Dear Ada Lovelace' https://api.test/
        curl -sS -d 'Dear Alan Turing' --noproxy '*' --http1.1 https://api.test/
        head -c 9000000 /dev/zero | curl -sS -T- https://api.test/
        curl -sS 'https://api.test/events?count=4&pause=0.05'
        curl -sS 'https://api.test/download?size=50000000' | wc -c
    """
    run = run_sandboxed({"allow": ["api.test"], "addons": scripts}, "sh", "-ec", commands)
    assert run.status == 0, run.stderr
    assert [bytes(each.body) for each in origin.requests] == [b"Dear [customer]"] * 2 + [b""] * 2
    assert "Send this body whole" in run.stdout
    assert run.stdout.endswith("data: 3\n\n50000000\n")
    assert "addon: api.test sent 4 events" in run.stderr
    assert run.records("start")[0]["addons"] == [
        {"path": path, "sha256": hashlib.sha256(Path(path).read_bytes()).hexdigest()}
        for path in scripts
    ]
    assert egress("verify", run.folder).status == 0
    learned = egress("learn", run.folder, cwd=EXAMPLES).stdout
    assert yaml.safe_load(learned)["addons"] == ["./strip_names.py", "./count_events.py"]
    replayed = egress("replay", run.folder, "--policy", run.folder / "policy.yaml")
    assert "no decision would change" in replayed.stdout


@pytest.mark.docker
def test_pip_and_git_pass_scripts_that_run_in_order(run_sandboxed, portal, origin, tmp_path):
    portal.serve(origin)
    index = PythonIndex("https://index.test/simple/", "https://index.test/files/")
    index.add("gear", "1.0")
    index.serve_on(origin)
    GitServer(origin, tmp_path, token=REAL, prefix="/acme").create("acme/shop")
    scripts = {
        "words.py": "FIRST = 1",
        "json.py": "",  # It must not take the place of Python's own.
        "first.py": """
            import json, words
            from mitmproxy import ctx

            class Mark:
                def load(self, loader):
                    loader.add_option("mark", str, json.dumps(words.FIRST), "")

                async def request(self, flow):
                    flow.metadata["mark"] = ctx.options.mark

            addons = [Mark()]
        """,
        "second.py": "\ufeffdef request(flow):\r\n    print(flow.metadata, flow.request.host)\r\n",
    }
    policy = {
        "addons": [write_script(tmp_path, text, name) for name, text in scripts.items()],
        "registries": {"pypi": {"url": index.url}},
        "git": [{"repo": "https://git.test/acme/shop", "credential": "KEY", "push": ["agent/*"]}],
    }
    commands = """
        cd /tmp; pip install -q --target site gear
        git clone -q https://git.test/acme/shop; cd shop
        head -c 12000000 /dev/urandom > large; git add .; git commit -qm work
        git push -q origin HEAD:refs/heads/agent/work
    """
    flags = [f"--env={name}={value}" for name, value in GIT_ENV.items() if "CONFIG" not in name]
    run = run_sandboxed(policy, "sh", "-ec", commands, flags=flags, env={"KEY": REAL})
    assert run.status == 0, run.stderr
    assert [each["accepted"] for each in run.records("push")] == [True]
    for host in ("index.test", "git.test"):
        assert f"addon: {{'mark': '1'}} {host}" in run.stderr


@pytest.mark.docker
def test_scripts_run_on_a_compose_services_traffic(portal, origin, ca, tmp_path):
    portal.serve(origin)
    project = Project(tmp_path, installed_compose(), ca, portal)
    command = "curl -sS -d 'Alan Turing' https://api.test/"
    project.write({"agent": {"image": "egress-workload", "command": command}})
    try:
        run = project.up({"allow": ["api.test"], "addons": [EXAMPLES / "strip_names.py"]})
    finally:
        project.remove()
    assert run.status == 0, run.stderr
    assert [bytes(each.body) for each in origin.requests] == [b"[customer]"]


@pytest.mark.docker
def test_a_script_is_shut_in_and_runs_as_it_was_hashed(portal, origin, ca, tmp_path, monkeypatch):
    portal.serve(origin)
    monkeypatch.setenv("KEY", REAL)
    script, told = write_script(tmp_path, LOOKS_AROUND), []
    policy = {
        "allow": ["api.test"],
        "credentials": {"KEY": {"hosts": ["api.test"]}},
        "addons": [script],
    }
    policy, folder = write_policy(tmp_path, policy, ca, portal.address), tmp_path / "run"
    with Sandbox(policy, uplink=portal.network, run_dir=folder, notify=told.append) as box:
        script.write_text("")
        assert b"script.py:16 raised KeyError" in box.exec("curl -s https://api.test/raise").stdout
        assert origin.received_nothing()
        box.exec('curl -H "Authorization: Bearer $KEY" https://api.test/echo')
        found = box.exec("curl -s https://api.test/look").stdout.decode()
        assert found.count(box.exec("printenv KEY").stdout.decode().strip()) == 2
    assert [each.header("authorization") for each in origin.requests] == [f"Bearer {REAL}"]
    assert REAL not in found
    found = json.loads(found)
    assert "eth0" not in found["devices"]
    assert (found["routes"], found["writable"], found["processes"]) == ([], [], ["/proc/1"])
    assert found["files"][-1:] == found["files"][3:] == ["/egress/sockets/addons/gateway.sock"]
    assert "addon: \\x1b[2Jlooking" in told
    assert told[-1] == "addon: saw 4"
    reasons = [each["reason"] for each in read_records(folder, "request")]
    assert reasons == ["internal-error", None, "denied-by-rule"]


@pytest.mark.docker
@pytest.mark.parametrize("end", ["die", "shutdown"])
def test_the_run_ends_when_the_scripts_process_does(run_sandboxed, portal, origin, tmp_path, end):
    portal.serve(origin)
    policy = {"allow": ["api.test"], "addons": [write_script(tmp_path, LOOKS_AROUND)]}
    commands = f"for path in alive {end} after; do curl -s https://api.test/$path; done; sleep 100"
    run = run_sandboxed(policy, "sh", "-c", commands)
    assert run.status == 125
    assert "the addons' process died" in run.records("end")[0]["message"]
    assert [each.path for each in origin.requests] == ["/alive"]
    assert run.records("request", path=f"/{end}")


@pytest.mark.docker
@pytest.mark.parametrize("text", ["import os\nimport not_installed", "def running():\n    1 / 0"])
def test_a_script_that_cannot_load_stops_the_start(run_sandboxed, tmp_path, text):
    (script := tmp_path / "script.py").write_text(text)
    run = run_sandboxed({"addons": [script]}, "echo", "it ran")
    assert (run.status, run.stdout) == (125, "")
    assert f"{script}:2: the addon cannot load" in run.stderr
    assert "Traceback" not in run.stderr


@pytest.mark.docker
def test_a_scripts_folder_is_not_mounted_writable(run_sandboxed, tmp_path):
    policy = {
        "addons": [write_script(tmp_path, "")],
        "sandbox": {"mounts": [f"{tmp_path}:/data:rw"]},
    }
    run = run_sandboxed(policy, "true")
    assert run.status == 125
    assert "the policy or a file that it reads" in run.stderr
