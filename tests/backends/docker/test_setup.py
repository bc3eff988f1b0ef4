"""`sandbox.setup`: run once, on the record, and kept as an image with nothing of its run in it."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from egress import Sandbox
from egress.audit.folder import find_run, run_ids, runs_directory
from egress.backends.docker import setup_image
from egress.backends.docker.engine import DockerEngine
from egress.backends.docker.images import unused
from egress.errors import EgressError
from egress.sandbox.mounts import CLIENT_FILES
from egress.sandbox.settings import policy_for
from tests.backends.docker.support import remains
from tests.support.cli import egress, execute, read_env, read_records, write_policy
from tests.support.docker import docker
from tests.support.named import removing_sandboxes
from tests.support.waiting import wait_for

BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


@pytest.fixture(autouse=True)
def _removes_its_images():
    yield
    for run in reversed(run_ids()):
        for tag in images_of(run):
            execute(["docker", "rmi", tag])
    assert not remains()


def images_of(run):
    """Those that this set-up run was the last to add to."""
    tags = docker("images", "--format", "{{.Repository}}:{{.Tag}}", "egress-setup").split()
    form = '{{index .Config.Labels "egress.setup.runs"}}'
    said = {tag: execute(["docker", "inspect", "-f", form, tag]).stdout for tag in tags}
    return [tag for tag, runs in said.items() if runs.strip().endswith(run)]


def test_two_runs_share_one_set_up_that_is_on_the_record_and_leaves_only_its_files(
    ca, portal, origin, tmp_path, default_image
):
    portal.serve(origin)
    (project := tmp_path / "project").mkdir()
    steps = [
        "test ! -e /workspace && test ! -e /given && id -u > /who",
        'curl -fsS -H "Authorization: Bearer $KEY" https://api.test/ > /fetched',
        "env -i curl -fsS https://api.test/ >> /fetched",
        "echo 'echo hello' > /usr/local/bin/greet; chmod +x /usr/local/bin/greet",
    ]
    policy = {
        "allow": ["api.test"],
        "credentials": {"KEY": {"hosts": ["api.test"]}},
        "sandbox": {"setup": steps, "workspace": str(project), "mounts": [f"{project}:/given"]},
    }
    flags = [
        "--policy",
        write_policy(tmp_path, policy, ca, portal.address),
        "--uplink",
        portal.network,
    ]

    def run(number):
        command = [
            "--run-dir",
            tmp_path / str(number),
            "--",
            "sh",
            "-c",
            "id -u; greet; cat /who /fetched",
        ]
        return egress("run", *flags, *command, env={"KEY": uuid.uuid4().hex})

    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(run, range(2)))
    for each in runs:
        user, *rest = each.stdout.split()
        assert rest == ["hello", "0", "okok"], each.stderr
        assert user != "0"
    assert sum("setup 2/4: curl" in each.stderr for each in runs) == 1
    (first,), (second,) = (read_records(tmp_path / n, "start")[0]["setup_runs"] for n in "01")
    assert first == second
    assert egress("verify", first).status == 0

    folder = find_run(first).path
    assert read_records(folder, "start")[0]["is_setup"]
    executed = read_records(folder, "exec")
    assert [(r["user"], r["command"][:2]) for r in executed] == [("root", ["sh", "-c"])] * 4
    assert [record["status"] for record in read_records(folder, "exit")] == [0] * 4
    assert [r["credentials"] for r in read_records(folder, "request")] == [["KEY"], []]

    (tag,) = images_of(first)
    given, described = read_env(folder), docker("inspect", tag)
    assert given["KEY"] not in described
    assert given["HTTPS_PROXY"] not in described
    made, base = (json.loads(docker("inspect", name))[0]["Config"] for name in (tag, default_image))
    assert (made["Env"], made["Cmd"], made["Entrypoint"] or []) == (base["Env"], base["Cmd"], [])
    look = ["sh", "-c", f"sha256sum {BUNDLE}; find /etc /home /root /usr/local/share | sort"]
    made, base = (
        docker("run", "--rm", "--network=none", name, *look) for name in (tag, default_image)
    )
    assert set(made.splitlines()) ^ set(base.splitlines()) == {CLIENT_FILES}


def test_a_failing_step_shows_its_output_and_refusals_and_leaves_no_image(
    run_sandboxed, portal, origin
):
    portal.serve(origin)
    failing = r"printf 'about to \033[2Jfetch\n'; curl -fsS https://attacker.test/"
    run = run_sandboxed({"sandbox": {"setup": ["true", failing, "true"]}}, "echo", "started")
    assert (run.status, run.stdout) == (125, "")
    assert origin.received_nothing()
    assert "step 2, `printf" in run.stderr
    assert "ended with status" in run.stderr
    assert "  about to \\x1b[2Jfetch" in run.stderr
    assert "\x1b" not in run.stderr
    assert "Refused:\n  attacker.test: " in run.stderr
    assert "To allow it" in run.stderr
    (setup,) = run_ids()
    assert len(read_records(find_run(setup).path, "exec")) == 2
    assert not images_of(setup)


def test_a_set_up_that_its_limit_ends_leaves_no_image(default_image):
    with pytest.raises(EgressError, match="time limit"):
        setup_image.build_setup_image(policy_for(None, limits={"timeout": "1s"}), ["sleep 100"])
    assert not images_of(*run_ids())


def test_set_ups_stack_and_new_steps_run_on_a_named_sandboxs_files(
    default_image, tmp_path, monkeypatch
):
    # Cleaning must not take the images of tests that run beside this one.
    repository = f"test-setup-{uuid.uuid4().hex[:12]}"
    monkeypatch.setattr(setup_image, "SETUP_REPOSITORY", repository)
    monkeypatch.setattr(unused, "SETUP_REPOSITORY", repository)
    agent = setup_image.build_setup_image(policy_for(None), ["echo agent >> /steps"])
    assert setup_image.build_setup_image(policy_for(None), ["echo agent >> /steps"]) == agent
    name, policy = f"setup-{uuid.uuid4().hex[:8]}", tmp_path / "egress.yaml"

    def start(script, *steps):
        policy.write_text(json.dumps({"sandbox": {"image": agent.name, "setup": steps}}))
        run = egress("run", "--name", name, "--policy", policy, "--", "sh", "-c", script)
        assert run.status == 0, run.stderr
        return run.stdout.split(), read_records(find_run(name).path, "start")[0]["setup_runs"]

    with closing(DockerEngine()) as engine:
        try:
            said, runs = start("pwd; echo mine > mine", one := "echo one >> /steps")
            assert said == ["/home/egress"]
            assert runs[:-1] == list(agent.runs)
            said, later = start("pwd; cat /steps", one, "cat /home/egress/mine >> /steps")
            assert said == ["/home/egress", "agent", "one", "mine"]
            assert later[:-1] == runs
            with Sandbox(
                {"sandbox": {"image": agent.name, "setup": ["echo api >> /steps"]}}
            ) as box:
                assert box.exec("cat /steps").text == "agent\napi\n"
            (removed,) = unused.remove_setup_images(engine)
            assert removed != agent.name
        finally:
            egress("rm", "--force", name)
            for run in run_ids():
                for tag in images_of(run):
                    docker("rmi", tag)
            left = unused.remove_setup_images(engine)
        assert left == [agent.name]


def test_what_a_step_or_a_workload_writes_never_chooses_a_registry(default_image, tmp_path):
    repoint = "echo 'deb http://attacker.test/debian stable main' > /etc/apt/sources.list"

    def start(*steps):
        policy = {"registries": {"apt": {}}, "sandbox": {"setup": steps, "user": "root"}}
        (path := tmp_path / "egress.yaml").write_text(json.dumps(policy))
        script = f"grep -c attacker /etc/apt/sources.list; {repoint}"
        run = egress("run", "--name", "box", "--policy", path, "--", "sh", "-c", script)
        assert run.stdout == "1\n", run.stderr

    with removing_sandboxes():
        start(repoint)
        start(repoint, "true")
    first, *later = (
        read_records(find_run(run).path, "start")[0]["registries"] for run in run_ids()
    )
    assert first
    assert "attacker" not in json.dumps(first)
    assert later == [first] * 3


def test_an_image_made_with_an_approval_is_not_the_policys(ca, portal, origin, tmp_path):
    portal.serve(origin)
    policy = policy_for(
        write_policy(tmp_path, {}, ca, portal.address, ["api.test"]), limits={"timeout": "3m"}
    )
    steps = ["until curl -fs https://api.test/; do sleep 0.5; done"]
    with ThreadPoolExecutor() as pool:
        building = pool.submit(setup_image.build_setup_image, policy, steps, uplink=portal.network)
        wait_for(
            lambda: any("deny" in log.read_text() for log in runs_directory().glob("*/*.jsonl"))
        )
        assert egress("approve", *run_ids(), "api.test").status == 0
    (run,) = building.result().runs
    assert images_of(run) == [building.result().name]
    assert building.result().name.endswith(f"-{run}")
