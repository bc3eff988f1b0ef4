"""The two steps of action.yml: `run` runs the workload, and `evidence` follows however that ended.

The inputs are the variables EGRESS_INPUT_*. The steps share the folder EGRESS_SCRATCH.
"""

import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from egress.audit import keys, reader
from egress.audit.folder import RunFolder, all_runs
from egress.errors import STATUS, EgressError
from egress.policy.model import SandboxSettings
from egress.policyfile.ceiling import load_ceiling
from egress.review.summary import write_summary
from egress.sandbox.settings import policy_for

INPUT = "EGRESS_INPUT_"
KILL_SECONDS = 3
"""A runner kills a cancelled step after ten seconds, and the log must be sealed before that."""

SCRATCH = Path(os.environ["EGRESS_SCRATCH"])
RUN = RunFolder(SCRATCH / "run")
BEGAN = SCRATCH / "began"
EVIDENCE = SCRATCH / "evidence"
CONFIG = SCRATCH / "config"
"""Stands in for the user's folder of settings while there is a `signing-key`."""

# Taken out of the environment, so that no other process inherits them.
_inputs = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(INPUT)}


def run() -> int:
    apply = choice("apply", "true", "false") == "true"
    if lines("apply-only") and not apply:
        raise EgressError("`apply-only` does nothing without `apply: true`. Add that.")
    choice("upload", "true", "false")
    if given("artifact-name") and not artifact_name():
        raise EgressError('`artifact-name` cannot hold a line break or any of " : < > | * ? \\ /.')
    arguments = run_arguments()
    if pem := given("signing-key"):
        install_key(pem)
    BEGAN.touch()
    status = egress("run", *arguments)
    if status == 0 and apply:
        return egress("apply", RUN.path, "--yes", *flags("only", lines("apply-only")))
    return status


def evidence() -> int:
    summary = Path(os.environ["GITHUB_STEP_SUMMARY"])
    folder = RUN if RUN.log.exists() else failed_setup()
    if not folder or not (run_id := (start := reader.start_record(folder.log)).run):
        append(summary, "\n## Egress\n\nNo sandbox was started. The step's log says why.\n")
        return 0
    keep(folder, EVIDENCE)
    for setup in all_runs() if start.setup_runs else ():
        if (name := reader.start_record(setup.log).run) in start.setup_runs:
            keep(setup, EVIDENCE / f"setup-{name}")
    set_output("run-id", run_id)
    set_output("artifact-name", artifact_name() or f"egress-{run_id}")
    set_output("evidence", EVIDENCE)
    if has_lasting_key := CONFIG.exists():
        os.environ["XDG_CONFIG_HOME"] = str(CONFIG)
    public = keys.user_key().public_key()
    (EVIDENCE / "key.pub").write_text(keys.public_pem(public))
    write_summary(folder, summary)
    if (status := os.environ["EGRESS_STATUS"]) != "0":
        append(summary, f"\n**The step failed**, with status {status or 'unknown'}.\n")
    whose = (
        "the workflow's `signing-key`"
        if has_lasting_key
        else "the runner's own key, which on a hosted runner is made for this job"
    )
    append(summary, f"\nThe log is signed with {whose}: `{keys.fingerprint(public)}`.\n")
    statuses = [
        egress("verify", folder.path),
        egress("report", folder.path, "-o", EVIDENCE / "report.html"),
        egress("export", folder.path, "--format", "cyclonedx", "-o", EVIDENCE / "sbom.json"),
    ]
    return max(statuses)


def keep(folder: RunFolder, place: Path) -> None:
    """Never the whole run folder: it holds the workspace's changes, which are not masked."""
    place.mkdir()
    for file in (folder.log, folder.policy):
        shutil.copy(file, place)


def failed_setup() -> RunFolder | None:
    """The run of `sandbox.setup` that kept this step's own from starting."""
    for folder in reversed(all_runs()) if BEGAN.exists() else ():
        with suppress(OSError):
            is_new = folder.started_in.stat().st_mtime >= BEGAN.stat().st_mtime
            is_ours = is_new and folder.started_in.read_bytes() == bytes(Path.cwd())
            if is_ours and reader.start_record(folder.log).is_setup:
                return folder
    return None


def run_arguments() -> list[str]:
    if not given("run"):
        raise EgressError("`run` is empty. Give the script to run in the sandbox.")
    try:
        shell = shlex.split(given("shell") or "sh")
    except ValueError as error:
        raise EgressError(f"`shell`: {error}. Write it as in `bash -o pipefail`.") from None
    fail_on = choice("fail-on", "deny", "leak", "none")
    for ceiling in lines("ceiling"):  # Read here too, so that a mistake becomes an annotation.
        load_ceiling(Path(ceiling))
    settings = policy_for(
        lines("policy"), allow=lines("allow"), credentials=lines("credentials")
    ).sandbox
    workspace = given("workspace") or settings.workspace or "."
    check_grants(settings, Path(workspace))
    return [
        *("--no-tty", f"--run-dir={RUN.path}", f"--workspace={workspace}"),
        *flags("policy", lines("policy")),
        *flags("ceiling", lines("ceiling")),
        *flags("allow", lines("allow")),
        *flags("credential", lines("credentials")),
        *flags("env", variables(settings)),
        *(f"--{name}={given(name)}" for name in ("image", "user", "uplink") if given(name)),
        *flags("fail-on", [] if fail_on == "none" else [fail_on]),
        *("--", *shell, "-e", "-c", given("run")),
    ]


def variables(settings: SandboxSettings) -> list[str]:
    names = [line.partition("=")[0] for line in lines("env")]
    for name in names:
        if name.startswith("ACTIONS_") or name == "GITHUB_TOKEN":
            raise EgressError(
                f"`env`: {name} is the job's own, and the workload may not hold it. Leave it out, "
                "or name a token in the policy's `credentials`, so that the workload gets a dummy."
            )
    return lines("env") + ([] if "CI" in (*names, *settings.env) else ["CI=true"])


def check_grants(settings: SandboxSettings, workspace: Path) -> None:
    """Egress keeps its own files from a workload, but it does not know the runner's."""
    commands = Path(os.environ["GITHUB_ENV"]).resolve().parent
    checkout = Path(os.environ["GITHUB_WORKSPACE"])
    for source in (workspace, *(Path(mount.source) for mount in settings.mounts)):
        if overlap(source, commands):
            raise EgressError(
                f"{source} holds the runner's own files ({commands}), by which a step sets the "
                "job's variables and PATH. Give the sandbox a narrower folder."
            )
    for mount in settings.mounts:
        # `actions/checkout` may have been given a `path`.
        if any(overlap(Path(mount.source), git) for git in checkout.glob("**/.git")):
            raise EgressError(
                f"the mount {mount.source} would show the checkout's .git, which may hold the "
                "job's token. Mount something narrower. The workspace is a copy without the token."
            )


def overlap(one: Path, other: Path) -> bool:
    one, other = one.resolve(), other.resolve()
    return one.is_relative_to(other) or other.is_relative_to(one)


def install_key(pem: str) -> None:
    """The runner's own key stays as it is, and pip and git still find their settings."""
    own = keys.key_directory()
    (CONFIG / own.name).mkdir(mode=0o700, parents=True)
    for entry in own.parent.glob("*"):
        if entry != own:
            (CONFIG / entry.name).symlink_to(entry)
    os.environ["XDG_CONFIG_HOME"] = str(CONFIG)
    path = keys.key_directory() / keys.PRIVATE_KEY_NAME
    path.touch(mode=0o600)
    path.write_text(f"{pem}\n")
    try:
        keys.user_key()
    except EgressError:
        raise EgressError(
            "`signing-key` is not an unencrypted Ed25519 private key in PEM form. "
            "Make one with `openssl genpkey -algorithm ed25519`."
        ) from None


def egress(*arguments: str | Path) -> int:
    """Its two streams become one, so that the runner reads them in order with our own lines."""
    command = [sys.executable, "-I", "-m", "egress", *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT) as process:

        def interrupt(*_: object) -> None:
            process.send_signal(signal.SIGINT)
            again = threading.Timer(KILL_SECONDS, process.send_signal, [signal.SIGINT])
            again.daemon = True
            again.start()

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, interrupt)
        status = process.wait()
    return status if status >= 0 else 128 - status


@contextmanager
def workflow_commands_stopped() -> Iterator[None]:
    """A runner obeys lines such as `::add-mask::`, whoever prints them."""
    token = secrets.token_hex(16)
    print(f"::stop-commands::{token}", flush=True)
    try:
        yield
    finally:
        print(f"\n::{token}::", flush=True)


def given(name: str) -> str:
    return _inputs[INPUT + name.upper().replace("-", "_")].strip()


def lines(name: str) -> list[str]:
    return [line.strip() for line in given(name).split("\n") if line.strip()]


def choice(name: str, *choices: str) -> str:
    if (value := given(name)) not in choices:
        raise EgressError(f"`{name}` is {value!a}. Choose one of: {', '.join(choices)}.")
    return value


def artifact_name() -> str:
    """Empty if GitHub would refuse it."""
    return "" if re.search(r'[":<>|*?\\/\r\n]', name := given("artifact-name")) else name


def flags(name: str, values: list[str]) -> list[str]:
    return [f"--{name}={value}" for value in values]


def set_output(name: str, value: object) -> None:
    append(Path(os.environ["GITHUB_OUTPUT"]), f"{name}={value}\n")


def append(path: Path, text: str) -> None:
    with path.open("a") as file:
        file.write(text)


def main(step: str) -> int:
    try:
        with workflow_commands_stopped():
            status = run() if step == "run" else evidence()
    except EgressError as error:
        text = str(error).replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
        print(f"::error title=Egress::{text}")
        status = STATUS["failed"]
    finally:
        if step == "evidence":
            with suppress(FileNotFoundError):
                shutil.rmtree(CONFIG)
    if step == "run":
        set_output("status", status)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
