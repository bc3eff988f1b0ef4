"""What a run is made of, as far as that is the same on every back end."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from egress.audit.folder import RunFolder, writing_state
from egress.errors import EgressError
from egress.gateway.messages import ANSWER_SECONDS, Halted
from egress.launch.ceilings import ready_to_start, refuse_in_sandbox
from egress.notices import say
from egress.policy.model import Policy, PublishedPort, SandboxSettings
from egress.records import Given, GrantRecord, HostRecord, RunOutcome, StartRecord
from egress.sandbox.mounts import CLIENT_FILES
from egress.sandbox.published_ports import PublishedPorts, WorkloadLoopback
from egress.sandbox.run_lock import RunLock

# What reads keys and credentials is imported later, while the back end is at work.
if TYPE_CHECKING:
    from egress.launch.gateway_client import Asker, GatewayClient
    from egress.registries.machines import ImageFiles
    from egress.sandbox.named import NamedSandbox, Remembered

Decide = Callable[[RunOutcome, str], bool]
"""It is told why the run ends, and says whether that is the first reason given."""


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    """What the user asked to run, and how."""

    policy: Policy
    notify: Callable[[str], None] = say
    run_dir: Path | None = None
    uplink: str | None = None
    command: Sequence[str] | None = None
    """The workload's one command; empty for the image's own. None: it waits for `exec`."""
    terminal: bool = False
    asker: "Asker | None" = None
    ask_seconds: float | None = None
    answer_seconds: float = ANSWER_SECONDS
    named: "NamedSandbox | None" = None
    """Where its files last. It is claimed, and the run releases it."""
    remembered: "Remembered | None" = None
    """What the named sandbox is to remember, once this start has proved possible."""
    detached: bool = False
    """Whether the process that holds the run leaves its terminal."""
    setup_runs: tuple[str, ...] = ()
    ceilings: Sequence[str] = ()
    """Files that bound the policy, besides the machine's and the variable's."""

    def __post_init__(self) -> None:
        """Here, since images are fetched and folders are copied before the gateway is prepared."""
        held = ready_to_start(self.policy, self.ceilings, in_sandbox=True)
        object.__setattr__(self, "policy", held)


def provide(root: Path, content: Mapping[str, bytes], mode: int = 0o644) -> None:
    """Writes files that any user can read, whatever our umask is."""
    for name, data in content.items():
        path = root / name
        with writing_state():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        path.chmod(mode)
        for folder in Path(name).parents:
            (root / folder).chmod(0o755)


class Resources(ABC):
    """A run's gateway, tripwire and workload. A back end makes them, and `Run` says when."""

    _ca_pem: str

    def __init__(self, plan: RunPlan) -> None:
        self.plan = plan
        self.run_lock = RunLock.new()
        if plan.named:
            plan.named.note_run_lock(self.run_lock.path)
        self.verdict = self.run_lock.path / "verdict"
        """A link to `OUTCOME MESSAGE`, if a limit ended the run while we were suspended."""
        self.workspace: Path | None = None
        self.gateway_client: GatewayClient | None = None
        self.published = PublishedPorts(self.reach_workload)
        self.platform: str | None = None
        """The engine or the cluster, in words. The `start` record has it, and the next three."""
        self.image_name, self.runtime = plan.policy.sandbox.image, plan.policy.sandbox.runtime
        self.weaker: list[str] = []
        """What this platform cannot keep, in whole sentences."""
        self.on_suspension: Callable[[bool], None] | None = None
        """Where our silence would end the run: gets True before Ctrl-Z, and False after it."""
        self._folder: RunFolder | None = None

    @abstractmethod
    def build(self, on_halt: Callable[[Halted], None]) -> None:
        """Up to the moment at which the workload could start."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def watch_limits(self, over: threading.Event, decide: Decide) -> None:
        """In the background, until `over` is set."""

    @abstractmethod
    def kill(self) -> None: ...

    @abstractmethod
    def flush_tripwire(self) -> bool:
        """Has it report what it still holds. False if it is dead."""

    @abstractmethod
    def reach_workload(self) -> WorkloadLoopback:
        """Called after `build`, when the first port is published."""

    @abstractmethod
    def cause_of(self, error: EgressError) -> EgressError:
        """When the engine goes or a container is killed, the step that fails is any at all."""

    @abstractmethod
    def remove(self) -> None:
        """Whatever `build` got as far as making."""

    def record(self, record: HostRecord) -> int:
        """Returns once the record is in the log, with the id that it has there."""
        assert self.gateway_client
        return self.gateway_client.record(record)

    def publish(self, port: PublishedPort, user: str) -> None:
        refuse_in_sandbox(self.plan.policy, SandboxSettings(publish=(port,)))
        grant = GrantRecord(action="publish", rule=str(port), user=user)
        self.published.add(port, lambda: self.record(grant))

    def remember(self) -> None:
        """After `build`, and before the workload sees a dummy."""
        if (named := self.plan.named) and (remembered := self.plan.remembered):
            dummies = remembered.dummies | self.prepared.dummies
            named.remember(msgspec.structs.replace(remembered, dummies=dummies))

    def note_log(self) -> None:
        """If the gateway has begun one, the sandbox's next log is linked to it."""
        if self.plan.named and self._folder and self._folder.log.exists():
            self.plan.named.note_run(self.prepared.run, self.prepared.folder)

    def add_client_files(self, files: Mapping[str, bytes]) -> None:
        """Once it is built. The workload can read them in CLIENT_FILES, during this run alone."""
        provide(self.run_lock.folder("clients"), files)

    def _prepare(self, image: "ImageFiles | None") -> None:
        from egress.launch.prepare import prepare

        plan = self.plan
        self.prepared = prepare(
            plan.policy,
            run_dir=plan.run_dir,
            image_registries=image,
            earlier_dummies=plan.remembered.dummies if plan.remembered else None,
            tokens_file=plan.named.tokens_file if plan.named else None,
        )
        self.run_lock.run, self._folder = self.prepared.run, self.prepared.folder

    def _describe(self, image: str, self_check: dict[str, bool]) -> StartRecord:
        plan, settings = self.plan, self.plan.policy.sandbox
        return msgspec.structs.replace(
            self.prepared.start,
            mode="sandbox",
            **self._name_and_previous(),
            command=None if plan.command is None else tuple(plan.command),
            image=image,
            image_name=self.image_name,
            backend=settings.backend or "docker",
            engine=self.platform,
            runtime=self.runtime,
            weaker=tuple(self.weaker),
            setup_runs=plan.setup_runs,
            grants=self._given(),
            limits=msgspec.to_builtins(settings.limits),
            self_check=self_check,
        )

    def _name_and_previous(self) -> dict[str, str]:
        if not (named := self.plan.named):
            return {}
        return {"name": named.name} | named.link_to_last_log()

    def _given(self) -> Given:
        settings = self.plan.policy.sandbox
        given = Given(
            workspace=settings.workspace,
            mounts=msgspec.to_builtins(list(settings.mounts)),
            host_ports=list(settings.host_ports),
            env=list(settings.env),
            credentials=list(self.prepared.dummies),
        )
        if settings.publish:
            given["publish"] = msgspec.to_builtins(list(settings.publish))
        return given

    def _client_files(self) -> dict[str, bytes]:
        from egress.launch.clients import client_files
        from egress.workspace.work_tree import system_git_config

        policy, trusted = self.prepared.policy, self.prepared.trusted_pem
        files = client_files(policy, folder=CLIENT_FILES, ca_pem=self._ca_pem, trusted_pem=trusted)
        return files | {"gitconfig": system_git_config(policy.sandbox.workspace)}

    def _free_unused_folder(self) -> None:
        """A run that was refused before its gateway began must not block --run-dir's next use."""
        if (folder := self._folder) and not folder.log.exists():
            with suppress(OSError):
                folder.policy.unlink()
                folder.started_in.unlink()
                if self.plan.run_dir is None:
                    folder.path.rmdir()
