"""The steps of action.yml, run as a runner would run them. They share one install of Egress."""

import base64
import json
import os
import shutil
import signal
import sys

import pytest
import yaml

from tests.action.runner import ROOT, Job, obeyed
from tests.backends.docker.support import remains
from tests.support.cli import egress, execute, read_records, write_policy
from tests.support.docker import docker

pytestmark = [pytest.mark.docker, pytest.mark.timeout(900)]
EVIDENCE = ["audit.jsonl", "key.pub", "policy.yaml", "report.html", "sbom.json"]


@pytest.fixture(scope="module")
def runner_temp(tmp_path_factory):
    return tmp_path_factory.mktemp("runner")


@pytest.fixture
def job(runner_temp, tmp_path):
    checkout = shutil.copytree(ROOT / "examples/ci", tmp_path / "checkout")
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
        assert execute([*git, *words], cwd=checkout).status == 0
    return Job(runner_temp, checkout)


def example_inputs(job):
    steps = yaml.safe_load((job.workspace / "workflow.yml").read_text())["jobs"]["build"]["steps"]
    (inputs,) = (step["with"] for step in steps if step.get("name") == "Build")
    return inputs | {"signing-key": ""}  # A secret that is not set.


def verified(artifact, key=None):
    """On an auditor's machine."""
    elsewhere = {f"XDG_{kind}_HOME": artifact.parent / kind for kind in ("CONFIG", "STATE")}
    return egress("verify", artifact, "--key", key or artifact / "key.pub", env=elsewhere)


def held_in(folder):
    return "".join(path.read_text(errors="replace") for path in folder.iterdir())


def test_the_example_builds_from_the_lock_file_and_keeps_the_evidence(job):
    use = job.use(example_inputs(job))
    assert not use.failed, use.log
    built = execute([sys.executable, "dist/sizes.pyz", "build.sh"], cwd=job.workspace)
    assert "build.sh" in built.stdout
    assert execute(["git", "status", "--short"], cwd=job.workspace).stdout == "?? dist/\n"
    assert "humanize 4.12.3" in use.summary
    assert (use.written["ENV"], use.written["PATH"], use.outputs["status"]) == ("", "", "0")

    artifact = job.artifacts[f"egress-{use.outputs['run-id']}"]
    assert sorted(path.name for path in artifact.iterdir()) == EVIDENCE
    bill = json.loads((artifact / "sbom.json").read_text())
    assert {each["name"] for each in bill["components"]} == {"humanize", "tabulate"}
    verdict = verified(artifact)
    assert verdict.status == 0
    assert "The log proves containment" in verdict.stdout
    assert verdict.stdout.split("Trusted key: ")[1].split()[0] in use.summary


def test_a_build_that_hides_a_refusal_still_fails_the_job(job):
    with (job.workspace / "build.sh").open("a") as script:
        script.write("curl -s https://attacker.test/ || true\npip install six || true\n")
    use = job.use(example_inputs(job))
    assert (use.failed, use.outputs["status"]) == (True, "123")
    assert not (job.workspace / "dist").exists()
    assert "**The step failed**, with status 123" in use.summary
    assert "attacker.test" in use.summary.replace("\\", "")
    artifact = job.artifacts[use.outputs["artifact-name"]]
    reasons = {each["reason"] for each in read_records(artifact, decision="deny")}
    assert reasons == {"host-not-allowed", "package-not-allowed"}
    assert verified(artifact).status == 0


def test_the_workload_has_nothing_of_the_job_and_cannot_command_the_runner(job):
    token, runtime = ("ghs_" + os.urandom(18).hex(), os.urandom(16).hex())
    login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    header = ["http.https://github.com/.extraheader", f"AUTHORIZATION: basic {login}"]
    submodule = [
        "git",
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        job.workspace,
        "lib",
    ]
    execute(submodule, cwd=job.workspace)
    for folder, config in ((".", ".git/config"), ("lib", ".git/modules/lib/config")):
        execute(["git", "config", *header], cwd=job.workspace / folder)
        assert login in (job.workspace / config).read_text()
    (job.workspace / "job.sh").write_text(
        f"""
        env; find . -name config | xargs cat
        echo ::add-mask::one; echo ::error::two >&2; echo '##[set-output name=status]3'
        for file in {job.temp}/_runner_file_commands/* "$GITHUB_ENV"; do echo A=1 >> "$file"; done
        echo the final offer > '##[warning]plan'
        mkdir egress; echo 'print("planted")' | tee egress/__init__.py > egress/__main__.py
        printf 'no end of line'
        """
    )
    inputs = {"run": "sh job.sh", "apply": True, "env": "GIVEN=$(id) `id` 'a\nPASSED"}
    env = {"ACTIONS_RUNTIME_TOKEN": runtime, "GITHUB_TOKEN": token, "PASSED": "on"}
    use = job.use(inputs, env)
    assert not use.failed, use.log
    assert {"GIVEN=$(id) `id` 'a", "PASSED=on", "CI=true", "[core]"} <= set(use.log.splitlines())
    assert [text for text in (token, login, runtime, "ACTIONS_") if text in use.log] == []
    assert (use.commands, use.written["ENV"], use.written["PATH"]) == ([], "", "")
    unguarded = use.log.replace("::stop-commands::", "")
    assert {"add-mask", "error", "set-output", "warning"} <= dict(obeyed(unguarded)).keys()
    assert (job.workspace / "##[warning]plan").read_text() == "the final offer\n"
    assert "final offer" not in held_in(job.artifacts[use.outputs["artifact-name"]])

    # A second use in the job, among the files that the first has left.
    again = job.use({"run": "echo more > more; exit 7", "apply": True})
    assert (again.failed, again.outputs["status"]) == (True, "7")
    assert "planted" not in again.log
    assert not (job.workspace / "more").exists()
    assert [verified(artifact).status for artifact in job.artifacts.values()] == [0, 0]
    later = execute([again.outputs["egress"], "diff", again.outputs["run-id"]], cwd=job.workspace)
    assert "+more" in later.stdout


def test_a_credential_is_swapped_and_a_lasting_key_signs(job, tmp_path, ca, portal, origin):
    portal.serve(origin)
    policy = {"allow": ["api.test"], "credentials": {"API_TOKEN": {"hosts": ["api.test"]}}}
    secret, private = os.urandom(20).hex(), tmp_path / "private.pem"
    execute(["openssl", "genpkey", "-algorithm", "ed25519", "-out", private])
    execute(["openssl", "pkey", "-in", private, "-pubout", "-out", tmp_path / "ci.pub"])
    inputs = {
        "run": 'env; curl -sS -H "Authorization: Bearer $API_TOKEN" https://api.test/\n'
        "curl -s https://attacker.test/; : > changed; [[ -n $BASH ]]",
        "shell": "bash -o pipefail",
        "policy": write_policy(tmp_path, policy, ca, portal.address),
        "uplink": portal.network,
        "fail-on": "leak",
        "artifact-name": "the evidence",
        "signing-key": private.read_text(),
    }
    use = job.use(inputs, {"API_TOKEN": secret})
    assert not use.failed, use.log
    assert [each.header("authorization") for each in origin.requests] == [f"Bearer {secret}"]
    assert not (job.workspace / "changed").exists()
    artifact, key_line = job.artifacts["the evidence"], private.read_text().splitlines()[1]
    assert verified(artifact, tmp_path / "ci.pub").status == 0
    assert "the workflow's `signing-key`" in use.summary
    shown = use.log + use.summary + held_in(artifact)
    assert [text for text in (secret, key_line) if text in shown] == []
    assert list(job.temp.rglob("signing-key.pem")) == []


def test_the_log_of_a_set_up_is_kept_whether_it_fails_or_not(job):
    def use_with(step):
        (job.workspace / "setup.yaml").write_text(json.dumps({"sandbox": {"setup": [step]}}))
        use = job.use({"run": "true", "policy": "setup.yaml"})
        return use, job.artifacts[use.outputs["artifact-name"]]

    use, artifact = use_with("curl -f https://attacker.test/")
    assert (use.outputs["status"], verified(artifact).status) == ("125", 0)
    assert "attacker.test" in use.summary

    use, artifact = use_with(f"echo {os.urandom(4).hex()} > /opt/made")
    (start,) = read_records(artifact, "start")
    docker("rmi", start["image"])
    assert not use.failed, use.log
    (setup,) = start["setup_runs"]
    assert verified(artifact / f"setup-{setup}", artifact / "key.pub").status == 0


def test_a_cancelled_step_is_sealed_and_its_evidence_is_there(job):
    def cancel(line, process):
        if line == "up\n":
            process.send_signal(signal.SIGINT)

    use = job.use({"run": "trap '' INT; echo up; sleep 1000", "upload": False}, on_line=cancel)
    assert (use.failed, use.outputs["status"], job.artifacts) == (True, "137", {})
    assert egress("verify", use.outputs["evidence"]).status == 0
    assert use.outputs["run-id"] in use.summary
    assert remains() == []


@pytest.mark.parametrize(
    ("inputs", "complaint"),
    [
        ({"run": " "}, "`run` is empty"),
        ({"fail-on": "never"}, "Choose one of: deny, leak, none"),
        ({"apply": "yes"}, "Choose one of: true, false"),
        ({"apply-only": "dist"}, "without `apply: true`"),
        ({"artifact-name": "a\nstatus=0"}, "cannot hold a line break"),
        ({"env": "ACTIONS_RUNTIME_TOKEN"}, "the workload may not hold it"),
        ({"policy": "missing.yaml"}, "missing.yaml"),
        ({"ceiling": "gone.yaml"}, "gone.yaml cannot be used"),
        ({"policy": "mounts.yaml"}, "would show the checkout's .git"),
        ({"workspace": "../.."}, "holds the runner's own files"),
        ({"signing-key": "no key"}, "openssl genpkey"),
    ],
)
def test_a_wrong_input_is_explained_and_nothing_runs(job, inputs, complaint):
    (job.workspace / "mounts.yaml").write_text("sandbox: {mounts: ['.:/source']}")
    use = job.use({"run": "true"} | inputs)
    ((command, text),) = use.commands
    assert (command, use.failed, use.outputs["status"]) == ("error", True, "125")
    assert complaint in text
    assert "Traceback" not in use.log
    assert ("No sandbox was started" in use.summary, job.artifacts) == (True, {})
