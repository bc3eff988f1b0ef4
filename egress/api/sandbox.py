"""A sandbox that a Python program holds, or uses while another process holds it."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

from egress.api.changes import Applied, Diff, Synced
from egress.api.runs import ConnectedRun, HeldRun, StartedRun
from egress.api.wording import naming_arguments
from egress.audit.folder import RunFolder
from egress.errors import EgressError
from egress.gateway.control import send_grant
from egress.gateway.messages import Grant
from egress.launch.whereabouts import user_name
from egress.notices import say
from egress.policy.model import Policy
from egress.policyfile.load import preset_names
from egress.policyfile.nodes import Document, node_from
from egress.records import AnyRecord
from egress.sandbox.commands import STDERR, STDOUT, Cancel, Command, Result
from egress.sandbox.listing import SandboxInfo, sandboxes
from egress.sandbox.named import Choices, NamedSandbox
from egress.sandbox.named_plan import plan_named
from egress.sandbox.resources import RunPlan
from egress.sandbox.run import Ending
from egress.sandbox.run_client import STOP_SECONDS
from egress.sandbox.settings import PolicySource, StrPath, policy_for, read_flag
from egress.workspace.selection import Selection


class Sandbox:
    """A container whose only way out is its own gateway. Safe across threads.

        with egress.Sandbox("egress.yaml") as box:
            print(box.exec(["curl", "https://example.com"]).text)

    `policy` is a policy file, or a mapping of the same shape. With no rule the sandbox is offline.
    The other arguments are the flags of `egress run`. `notify` is given Egress's own notices.

    With a `name`, its files and settings last, and `start` makes or resumes it. `stop`, `remove`,
    `diff`, `apply` and `sync` then work without a start, on the sandbox that has the name.
    """

    @naming_arguments()
    def __init__(
        self,
        policy: PolicySource = None,
        *,
        name: str | None = None,
        ceilings: Sequence[StrPath] = (),
        allow: Sequence[str] = (),
        credentials: Sequence[str] = (),
        image: str | None = None,
        user: str | None = None,
        workspace: StrPath | None = None,
        mounts: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        host_ports: Sequence[int] = (),
        publish: Sequence[int | str] = (),
        limits: Mapping[str, str | float] | None = None,
        backend: str | None = None,
        namespace: str | None = None,
        runtime: str | None = None,
        run_dir: StrPath | None = None,
        uplink: str | None = None,
        notify: Callable[[str], None] = say,
    ) -> None:
        flags: dict[str, Any] = {
            "allow": _several(allow),
            "credentials": _several(credentials),
            "backend": backend,
            "namespace": namespace,
            "runtime": runtime,
            "image": image,
            "user": user,
            "workspace": None if workspace is None else os.fspath(workspace),
            "mounts": _several(mounts),
            "env": _plain(env or {}),
            "host_ports": _several(host_ports),
            "publish": _several(publish),
            "limits": _plain(limits or {}),
        }
        folder = None if run_dir is None else Path(run_dir)
        paths = [ceilings] if isinstance(ceilings, str | os.PathLike) else ceilings
        bounds = tuple(str(Path(path).absolute()) for path in paths)
        self._plan: Callable[..., RunPlan]
        if name is None:
            self._plan = partial(
                RunPlan, policy=policy_for(policy, **flags), ceilings=bounds, uplink=uplink
            )
        else:
            choices = Choices(**_remembered_form(policy), **flags, ceilings=bounds, uplink=uplink)
            self._plan = partial(plan_named, NamedSandbox(name).name, choices)
        self._name, self._run_dir, self._notify = name, folder, notify
        self._run: StartedRun | None = None
        self._starting = threading.Lock()

    @classmethod
    def connect(cls, name_or_run_id: str, *, notify: Callable[[str], None] = say) -> Self:
        """Uses a live sandbox that something else holds. Closing this does not stop it."""
        box, run = cls(notify=notify), ConnectedRun(name_or_run_id)
        box._run, box._name = run, run.name
        return box

    @staticmethod
    def list() -> Sequence[SandboxInfo]:
        """The user's named sandboxes, running or not, and the live ones that have no name."""
        return sandboxes()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # By its type alone: an exception's text may quote anything of the host's.
        why = f"the program that held the sandbox raised {type(error).__name__}"
        with self._starting:
            if self._run:
                self._run.close(why if _is_failure(error) else None)

    @naming_arguments()
    def start(self) -> Self:
        with self._starting:
            if isinstance(self._run, HeldRun):
                raise EgressError("a Sandbox starts once. Make a new one.")
            self._run = self._run or HeldRun(self._plan(run_dir=self._run_dir, notify=self._notify))
        return self

    def close(self) -> None:
        """Kills whatever still runs, seals the log, and keeps the workspace's changes for review.

        After `connect`, it only lets go of the sandbox.
        """
        self.__exit__(None, None, None)

    def stop(self, *, seconds: float = STOP_SECONDS) -> None:
        """Ends it, whoever holds it. Each process gets SIGTERM, and is killed after `seconds`."""
        from egress.backends.docker.sandboxes import stop

        if not 0 <= seconds < float("inf"):
            raise EgressError(f"seconds is a number from 0 up, not {seconds!r}.")
        if self._name and not self._run:
            stop(NamedSandbox.existing(self._name).name, seconds)
        else:
            self._started.stop(seconds)

    def remove(self, *, force: bool = False) -> None:
        """Deletes a named sandbox's files. Its logs stay.

        Without `force`, it refuses while the sandbox runs or has work that was not applied.
        """
        from egress.backends.docker.sandboxes import remove

        def refuse(name: str, work: str) -> None:
            raise EgressError(
                f"{name} has work that was not applied: {work}. "
                "Take it with `apply()`, or give it up with `remove(force=True)`."
            )

        if self._name is None:
            raise EgressError("only a sandbox with a name has files to remove. Use `close()`.")
        if NamedSandbox.existing(self._name).is_running() and not force:
            raise EgressError(
                f"{self._name} is running. Call `stop()` first, or `remove(force=True)`."
            )
        remove(self._name, stop_first=force, confirm=None if force else refuse)

    @property
    def name(self) -> str | None:
        return self._name

    @property
    def run_id(self) -> str:
        return self._started.id

    @property
    def run_dir(self) -> Path:
        return self._started.folder.path

    @property
    def ending(self) -> Ending | None:
        """None while the sandbox lives."""
        return self._started.ending

    def exec(
        self,
        command: str | Sequence[str],
        *,
        input: bytes | str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        timeout: float | None = None,
        on_stdout: Callable[[bytes], object] | None = None,
        on_stderr: Callable[[bytes], object] | None = None,
    ) -> Result:
        """Runs a list of arguments, or a string through `sh -c`, and waits for it.

        The listeners get output as it comes. After `timeout` seconds the command and all that it
        started are killed, and the sandbox lives on.
        """
        return self._exec(command, input, env, cwd, user, timeout, on_stdout, on_stderr)

    def write_file(
        self, path: str, content: bytes | str, *, mode: int | None = None, user: str | None = None
    ) -> None:
        """Writes as the workload would, through links, and makes any folders above the file.

        Without `mode`, a file that exists keeps its own and a new one has 0o644.
        """
        if mode is not None and mode not in range(0o10000):
            raise EgressError(f"mode is a number up to 0o7777, such as 0o755, not {mode!r}.")
        data = content.encode() if isinstance(content, str) else content
        with self._started.while_alive():
            self._started.commands.write(path, data, mode, user)

    def read_file(self, path: str, *, limit: int = 256 * 2**20, user: str | None = None) -> bytes:
        """Reads what the workload may read."""
        with self._started.while_alive():
            return self._started.commands.read(path, limit, user)

    def events(self, *, follow: bool = False) -> Iterator[AnyRecord]:
        """The audit log so far. With `follow`, also what comes, until the sandbox is closed."""
        return chain.from_iterable(self._started.events(follow))

    @naming_arguments()
    def publish(self, port: int, *, host_port: int | None = None) -> str:
        """Shows the workload's port on this machine's loopback, for this run. Gives its URL."""
        text = f"{port if host_port is None else host_port}:{port}"
        (published,) = read_flag("publish", {"publish": [text]}).publish
        with self._started.while_alive():
            self._started.publish(published)
        return published.url

    def approve(self, rule: str, *, seconds: float | None = None, once: bool = False) -> None:
        """Allows a host or a URL for the rest of the run, for so long, or for one request."""
        if rule in preset_names():
            raise EgressError(f"{rule} is a preset. A live run takes one host or URL at a time.")
        self._grant(Grant("approve", rule, user_name(), seconds, once), "added")

    def revoke(self, rule: str) -> None:
        """Takes an allow rule out, and cuts the connections that only it allowed."""
        self._grant(Grant("revoke", rule, user_name()), "revoked")

    @naming_arguments()
    def diff(
        self, *, only: Sequence[str] = (), exclude: Sequence[str] = (), ignored: bool = True
    ) -> Diff:
        """The workspace's changes that are not yet applied. A live workload is paused briefly."""
        from egress.api import workspace

        return workspace.diff(self._home, _selection(only, exclude, ignored))

    @naming_arguments()
    def apply(
        self,
        diff: Diff | None = None,
        *,
        only: Sequence[str] = (),
        exclude: Sequence[str] = (),
        ignored: bool = True,
    ) -> Applied:
        """Takes the changes into the user's folder: all of them, or with a Conflict none.

        Given a `diff`, it takes the files as that showed them, whatever the workload did since.
        """
        from egress.api import workspace

        chosen = _selection(only, exclude, ignored)
        return workspace.apply(self._home, diff, chosen, self._notify)

    @naming_arguments()
    def sync(
        self, *, only: Sequence[str] = (), exclude: Sequence[str] = (), merge: bool = False
    ) -> Synced:
        """Brings the user's later edits and commits into the sandbox.

        A path that both sides changed raises Conflict once the rest is in, unless `merge` is set.
        """
        from egress.api import workspace

        return workspace.sync(self._home, _selection(only, exclude), merge, self._notify)

    def _exec(
        self,
        command: str | Sequence[str],
        input: bytes | str | None,
        env: Mapping[str, str] | None,
        cwd: str | None,
        user: str | None,
        timeout: float | None,
        on_stdout: Callable[[bytes], object] | None,
        on_stderr: Callable[[bytes], object] | None,
        cancel: Cancel | None = None,
    ) -> Result:
        words = ["sh", "-c", command] if isinstance(command, str) else [*map(os.fspath, command)]
        if not words:
            raise EgressError("exec needs a command.")
        data = input.encode() if isinstance(input, str) else input
        listeners = {STDOUT: on_stdout, STDERR: on_stderr}
        asked = Command(
            words=tuple(words),
            env={name: str(value) for name, value in (env or {}).items()},
            folder=cwd,
            user=user,
            timeout=timeout,
            has_input=data is not None,
        )
        with self._started.while_alive():
            result = self._started.commands.run(asked, data, listeners, cancel)
        self._started.check_result(result)
        return result

    @naming_arguments()
    def _grant(self, grant: Grant, verb: str) -> None:
        with self._started.while_alive():
            note = send_grant(self.run_dir, grant)
        if note:
            self._notify(f"{verb} {grant.rule}, but {note}")

    @property
    def _started(self) -> StartedRun:
        if self._run is None:
            raise EgressError("the sandbox has not started. Use `with Sandbox(...) as box:`.")
        return self._run

    @property
    def _home(self) -> RunFolder | NamedSandbox:
        """Where its copy of the workspace is."""
        return NamedSandbox.existing(self._name) if self._name else self._started.folder


def _is_failure(error: BaseException | None) -> bool:
    if isinstance(error, SystemExit):
        return bool(error.code)
    return error is not None and not isinstance(error, GeneratorExit)


def _several(values: Sequence[str | int]) -> tuple[str, ...]:
    """One that stands alone is not taken for a list of its letters."""
    return (str(values),) if isinstance(values, str | int) else tuple(map(str, values))


def _selection(only: Sequence[str], exclude: Sequence[str], ignored: bool = True) -> Selection:
    return Selection(_several(only), _several(exclude), ignored)


def _remembered_form(policy: PolicySource) -> dict[str, Any]:
    """The fields of `Choices` that say where the policy is."""
    if isinstance(policy, Policy):
        raise EgressError("a named sandbox's policy is a file or a mapping, which it can remember.")
    if isinstance(policy, Mapping):
        return {"mapping": _plain(policy), "mapping_folder": str(Path.cwd())}
    paths = [policy] if isinstance(policy, str | os.PathLike) else policy or ()
    return {"policy": tuple(str(Path(path).absolute()) for path in paths)}


def _plain(mapping: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that JSON can hold, and that a policy's reader takes for the same."""

    def copy(value: object) -> Any:
        if isinstance(value, Mapping):
            return {str(key): copy(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [copy(each) for each in value]
        return value if value is None else node_from(value, document).value

    document = Document("policy", Path.cwd())
    node_from(mapping, document)  # It refuses one that holds itself.
    return dict(copy(mapping))
