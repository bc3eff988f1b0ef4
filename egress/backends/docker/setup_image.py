"""`sandbox.setup`: commands that run once, as root, behind a gateway, and are kept as an image."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from docker.errors import APIError
from msgspec.structs import replace

from egress.audit.reader import read_records
from egress.backends.docker.commands import DockerCommands
from egress.backends.docker.engine import DockerEngine, explained
from egress.backends.docker.files import ImageContent, get, put, resolve
from egress.backends.docker.images import labels
from egress.backends.docker.images.catalog import SETUP_REPOSITORY, Images
from egress.backends.docker.images.commit import commit, settings_without_run
from egress.backends.docker.turns import turn
from egress.backends.docker.workload import WorkloadContainer
from egress.errors import EgressError
from egress.notices import say
from egress.policy.model import Policy, SandboxSettings
from egress.policyfile.dump import masked_command
from egress.records import DecisionRecord, GrantRecord, StartRecord
from egress.registries.machines import ImageFiles
from egress.sandbox.accounts import Account
from egress.sandbox.addons_process import printable
from egress.sandbox.commands import Command
from egress.sandbox.image_contents import FileEntry
from egress.sandbox.resources import RunPlan
from egress.sandbox.run import Run
from egress.sandbox.setup_key import setup_key
from egress.sandbox.system_files import TrustStores, with_ca, without_ca

ROOT = Account(0, 0, "root", "/root")
SYSTEM_WIDE = {
    "UV_TOOL_BIN_DIR": "/usr/local/bin",
    "UV_TOOL_DIR": "/opt/uv/tools",
    "UV_PYTHON_BIN_DIR": "/usr/local/bin",
    "UV_PYTHON_INSTALL_DIR": "/opt/uv/python",
    "PIPX_BIN_DIR": "/usr/local/bin",
    "PIPX_HOME": "/opt/pipx",
    "CARGO_INSTALL_ROOT": "/usr/local",
    "GOBIN": "/usr/local/bin",
    "XDG_BIN_HOME": "/usr/local/bin",
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_ROOT_USER_ACTION": "ignore",
}
"""For the steps alone: installers ask nothing, and put nothing where only root could use it."""
ROOTS_PROGRAMS = "/root/.local/bin"
LAST_LINES, LAST_REFUSALS = 15, 5
LONGEST_LINE, LONGEST_PROGRESS = 300, 90
PROGRESS_SECONDS = 3


@dataclass(frozen=True)
class SetupImage:
    name: str
    runs: tuple[str, ...]
    """The runs that made it, after those that made its base."""


def build_setup_image(
    policy: Policy,
    steps: Sequence[str],
    *,
    base: str | None = None,
    uplink: str | None = None,
    notify: Callable[[str], None] = say,
) -> SetupImage:
    """Runs `steps` under `policy`, unless that has been done. `base` replaces the policy's."""
    base = base or policy.sandbox.image
    policy = replace(policy, sandbox=replace(policy.sandbox, image=base))
    with closing(DockerEngine()) as engine:
        images = Images(engine, notify=notify)
        found = images.fetch(base or images.workload())
        key = setup_key(policy, steps, found["Id"])
        tag = f"{SETUP_REPOSITORY}:{key}"
        if not engine.image(tag):
            with turn(
                tag, lambda: notify("setup: waiting for another run that has the same steps")
            ):
                if not engine.image(tag):
                    plan = RunPlan(policy=policy, uplink=uplink, notify=notify)
                    tag = run_setup(engine, plan, steps, found, tag, shared=True)
        return SetupImage(tag, labels.setup_runs(images.fetch(tag)["Config"]))


def run_setup(
    engine: DockerEngine,
    plan: RunPlan,
    steps: Sequence[str],
    base: Mapping[str, Any],
    tag: str,
    *,
    shared: bool = False,
) -> str:
    """Gives the image's tag. A `shared` one gets another if the policy was changed live."""
    given = plan.policy.sandbox
    settings = SandboxSettings(
        image=given.image if shared else base["Id"],
        env=given.env,
        host_ports=given.host_ports,
        limits=given.limits,
        runtime=given.runtime,
        setup=tuple(steps),
    )
    own = RunPlan(
        policy=replace(plan.policy, sandbox=settings),
        uplink=plan.uplink,
        notify=plan.notify,
        setup_runs=labels.setup_runs(base.get("Config") or {}),
    )
    run = Run(_SetupContainer(own, base))
    container = run.resources
    run_id, log = container.prepared.run, container.prepared.folder.log
    # Under its real tag only once the log is sealed, as the gateway may yet have stopped the run.
    draft = f"{tag}.{run_id}"
    try:
        with run.closed_on_error():
            run.start()
            if not (failure := _run_steps(run, steps)):
                container.keep_as(draft, steps)
        ending = run.close(message=failure.what if failure else None)
        if failure or ending.outcome != "exited":
            raise EgressError(_report(run, failure))
        if shared and any(isinstance(record, GrantRecord) for record in read_records(log)):
            tag = f"{tag}-{run_id}"
        with explained(f"tag {tag}"):
            repository, _, version = tag.partition(":")
            engine.api.tag(draft, repository, version)
    finally:
        with suppress(APIError, OSError):
            engine.api.remove_image(draft)
    refused = sum(each.count for each in _refusals(container))
    also = f", {refused:,} refused (egress log {run_id} --denied)" if refused else ""
    plan.notify(f"setup: done in run {run_id}{also}")
    return tag


class _SetupContainer(WorkloadContainer):
    """It is given as little as can be, as whatever it is given could stay in the image."""

    def __init__(self, plan: RunPlan, base: Mapping[str, Any]) -> None:
        super().__init__(plan)
        self._base = base
        self._undo: dict[str, tuple[bytes | None, bytes]] = {}
        """Each file that was rewritten, with what was written and what was there."""

    def keep_as(self, tag: str, steps: Sequence[str]) -> None:
        engine, config = self.engine, self._base.get("Config") or {}
        if resolve(engine, self.id, ROOTS_PROGRAMS):
            self.plan.notify(
                f"setup: what is in {ROOTS_PROGRAMS} is out of reach of a workload that is not "
                "root. Have the step install into /usr/local/bin."
            )
        undone: dict[str, FileEntry] = {}
        for path, (written, original) in self._undo.items():
            if (now := get(engine, self.id, path).get(path)) is not None:
                before = original if now == written else without_ca(now, self._ca_pem)
                undone |= {path: FileEntry(before, 0o644)} if before != now else {}
        if undone:
            put(engine, self.id, undone)
        with explained("look at the set-up's container"):
            used = engine.api.inspect_container(self.id)["Config"]
        added = labels.after_setup(config, self.prepared.run, steps)
        added |= labels.made_from(config, self._base["Id"])
        commit(engine, self.id, tag, settings_without_run(config, used, added))

    @property
    def _becomes_an_image(self) -> bool:
        return True

    def _find_image(self, images: Images) -> ImageContent:
        return self._content_of(self._base)

    def _describe(self, image: str, self_check: dict[str, bool]) -> StartRecord:
        return replace(super()._describe(image, self_check), is_setup=True)

    def _choose_account(self, image: ImageContent) -> Account:
        return ROOT

    def _rewritten_files(self, content: ImageFiles) -> dict[str, FileEntry]:
        files = super()._rewritten_files(content)
        for path, entry in files.items():
            self._undo[path] = (entry.content, content.read(path).get(path, b""))
        return files

    def _environment(self, image: ImageContent) -> dict[str, str]:
        """Each step gets it, and not the container: an image records its container's."""
        wide = {name: value for name, value in SYSTEM_WIDE.items() if name not in image.env}
        self.steps_env = wide | super()._environment(image) | ROOT.env
        return {}

    def _folder_without_workspace(self, image: ImageContent) -> str:
        folder = image.config.get("WorkingDir") or "/"
        return ROOT.home if folder == "/" else folder

    def _system_files(self, image: TrustStores) -> dict[str, FileEntry]:
        """Only the bundles that the image has, as the engine can write a file but delete none."""
        own = {path: text for path, text in image.bundles.items() if text}
        self._undo |= {path: (with_ca(text, self._ca_pem), text) for path, text in own.items()}
        return {path: FileEntry(self._undo[path][0], 0o644) for path in own}


@dataclass(frozen=True)
class _Failure:
    what: str
    output: Sequence[str]


def _run_steps(run: Run[_SetupContainer], steps: Sequence[str]) -> _Failure | None:
    container, commands = run.resources, DockerCommands(run.resources)
    notify, secrets = container.plan.notify, container.prepared.secrets.values()

    def await_workload() -> None:
        try:
            container.wait()
            run.note_death()
        except EgressError as error:
            run.halt("failed", str(error))
        finally:
            commands.abandon()

    threading.Thread(target=await_workload, daemon=True).start()
    for number, step in enumerate(steps, 1):
        first, more, _ = masked_command(step, secrets).strip().partition("\n")
        shown = printable(first)[:LONGEST_LINE] + (" ..." if more else "")
        notify(f"setup {number}/{len(steps)}: {shown}")
        output = _Output(notify)
        try:
            command = Command(words=("sh", "-c", step), env=container.steps_env)
            with commands.start(command) as process:
                for _stream, piece in process:
                    output.add(piece)
                status = process.wait().status
        except EgressError as error:
            return _Failure(f"step {number}, `{shown}`, did not finish ({error})", output.last())
        if status:
            return _Failure(f"step {number}, `{shown}`, ended with status {status}", output.last())
    return None


class _Output:
    """A step's last lines, one of which is shown every few seconds as a sign of life."""

    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify, self._shown = notify, time.monotonic()
        self._lines: deque[bytes] = deque(maxlen=LAST_LINES)
        self._unfinished = b""

    def add(self, piece: bytes) -> None:
        *whole, rest = (self._unfinished + piece).replace(b"\r", b"\n").split(b"\n")
        self._unfinished = rest[:LONGEST_LINE]
        self._lines.extend(line[:LONGEST_LINE] for line in whole if line.strip())
        if whole and self._lines and time.monotonic() - self._shown > PROGRESS_SECONDS:
            self._shown = time.monotonic()
            self._notify("  " + _text(self._lines[-1]).strip()[:LONGEST_PROGRESS])

    def last(self) -> list[str]:
        return [_text(line) for line in (*self._lines, self._unfinished) if line.strip()]


def _text(line: bytes) -> str:
    return printable(line.decode(errors="replace").expandtabs())


def _refusals(container: _SetupContainer) -> list[DecisionRecord]:
    records = read_records(container.prepared.folder.log)
    return [
        each for each in records if isinstance(each, DecisionRecord) and each.decision == "deny"
    ]


def _report(run: Run[_SetupContainer], failure: _Failure | None) -> str:
    ending, run_id = run.ending, run.resources.prepared.run
    causes = [failure.what] if failure else []
    if ending and ending.outcome != "exited":
        causes.append(printable(ending.message or ending.outcome))
    lines = [f"sandbox.setup: {': '.join(causes)}. No image was kept."]
    if failure and failure.output:
        lines += ["Its last output:", *(f"  {line}" for line in failure.output)]
    refused = dict.fromkeys(
        f"{each.host or each.address}: {each.message or each.reason}"
        # Nobody should be told to allow the host to which a secret was being sent.
        + (f" To allow it: {each.fix}" if each.fix and not each.leaks else "")
        for each in _refusals(run.resources)
    )
    if refused:
        lines += ["Refused:", *(f"  {printable(line)}" for line in list(refused)[-LAST_REFUSALS:])]
    return "\n".join([*lines, f"Its log: egress log {run_id}"])
