"""A run whose workload is one container."""

import os
import signal
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from egress.backends.docker import cleanup, ownership
from egress.backends.docker.account import HOME, STAND_IN, Account, choose_account
from egress.backends.docker.files import FileEntry, ImageContent, put
from egress.backends.docker.helper import Helper
from egress.backends.docker.images.catalog import Images
from egress.backends.docker.networks import Internal
from egress.backends.docker.startup import Startup, defaults_for, placed_files
from egress.backends.docker.workload import Workload
from egress.errors import EgressError
from egress.gateway.messages import Halted
from egress.sandbox.mounts import check_for_credentials, check_mounts, unreadable
from egress.sandbox.run_lock import LABEL

if TYPE_CHECKING:
    from egress.backends.docker.system_files import Survey


class SingleContainer(Startup):
    def build(self, on_halt: Callable[[Halted], None]) -> None:
        plan, engine, later = self.plan, self.engine, self._pool.submit
        settings = plan.policy.sandbox
        check_mounts(plan.policy, engine.socket, plan.run_dir)
        creating = self._begin_networks()
        images = Images(engine, notify=plan.notify)
        image = images.fetch(settings.image or images.workload())
        self.own_image = images.gateway()
        content = ImageContent(engine, image, self.run_lock.labels("image"))
        config = image.get("Config") or {}
        if plan.command == [] and not (config.get("Cmd") or config.get("Entrypoint")):
            raise EgressError("the image has no command of its own. Give one after `--`.")
        account = later(choose_account, settings, config.get("User") or "", content).result()
        self._prepare(content)
        check_for_credentials(settings.mounts, self.prepared.secrets)
        self._rewritten = self._rewritten_files(content)
        surveying = later(_survey, content, account)
        network = creating.result()
        gateway = later(self._start_gateway, network)
        # In the pool, which an interruption waits for: else the engine could finish making
        # something after the cleaning up.
        later(self._create_tripwire, network).result()
        granting = later(self._grant_files, account)
        later(self.tripwire.start).result()
        if plan.command is None:
            self._starting_helper = later(self._start_helper)

        def create_workload() -> None:
            # Not before connecting: a copy can take longer than the tripwire waits for the gateway.
            granting.result()
            self._create_workload(content, config, account, network)

        # Only now: it has all the time that the gateway's imports take, and would slow the starts.
        workload = later(create_workload)
        self._connect(gateway.result(), network, content.id, on_halt)
        workload.result()
        settling = later(self._settle_in, surveying.result())
        self._publish(network)
        self.tripwire.await_armed(self._check_not_killed)
        settling.result()
        later(self._sweep)

    def start(self) -> None:
        self.workload.start()

    def kill(self) -> None:
        self.workload.signal(signal.SIGKILL)

    def with_dummies(self, text: str, variable: str = "") -> str:
        """A word of a command, or a variable's value, as the workload may have it."""
        from egress.sandbox.real_values import with_dummies  # Slow to import, like `prepare`.

        safe = with_dummies(text, self.prepared.secrets, self.prepared.dummies, variable=variable)
        if safe != text:
            self.plan.notify(
                f"{variable or 'the command'} held a credential's real value. "
                "The workload gets the dummy in its place."
            )
        return safe

    def _start_helper(self) -> Helper:
        self.helper = Helper(self.engine, self.run_lock, self.own_image, self.tripwire.id)
        self._closers.append(self.helper.streams.close)
        self.helper.start()
        return self.helper

    def _grant_files(self, account: Account) -> None:
        settings, due = self.plan.policy.sandbox, []
        stranger = account.uid != os.getuid()
        if settings.workspace:
            from egress.workspace.snapshot import snapshot

            with cleanup.copying_in(self.run_lock, self.prepared.folder):
                copy = snapshot(
                    Path(settings.workspace),
                    self.prepared.folder,
                    owner=(os.getuid(), os.getgid()) if os.getuid() else (account.uid, account.gid),
                    policy=self.prepared.policy,
                    secrets=self.prepared.secrets,
                )
            self.workspace = copy.path.resolve()
            for notice in copy.left_out:
                self.plan.notify(notice)
            if stranger:
                due.append(
                    ownership.Handover(str(self.workspace), account.uid, os.getuid() != 0, True)
                )
        if stranger and account.uid in (0, STAND_IN):
            sources = (str(Path(m.source).resolve()) for m in settings.mounts if m.writable)
            due += [
                ownership.Handover(source, account.uid, chown=account.uid != 0)
                for source in sources
            ]
        ownership.hand_over(self.engine, self.run_lock, due)
        for notice in unreadable(settings.mounts, account.uid, account.gid):
            self.plan.notify(notice)

    def _create_workload(
        self,
        content: ImageContent,
        config: dict[str, Any],
        account: Account,
        network: Internal,
    ) -> None:
        plan, settings = self.plan, self.plan.policy.sandbox
        env = {"HOME": account.home, "USER": account.name, "LOGNAME": account.name}
        if config.get("User") and not settings.user and account.passwd is None:
            # The image was made for this user, and knows best.
            env = {name: content.env.get(name, value) for name, value in env.items()}
        env = defaults_for(content) | env
        env |= self._client_env(network) | settings.env | self.prepared.dummies
        self.workload = Workload(
            self.engine,
            self.run_lock,
            image=content.id,
            tripwire=self.tripwire.id,
            settings=settings,
            account=account,
            env=env,
            placed=placed_files(self.prepared.policy),
            workspace=self.workspace,
            folder=(config.get("WorkingDir") or "/") if settings.image else account.home,
            command=plan.command and list(map(self.with_dummies, plan.command)),
            terminal=plan.terminal,
        )
        if self._rewritten:
            put(self.engine, self.workload.id, self._rewritten)
        folders = [mount.source for mount in settings.mounts if mount.writable]
        folders += [str(self.workspace)] if self.workspace else []
        helper = self._starting_helper.result().id if plan.command is None else None
        self._measure(f"{LABEL}={self.run_lock.path}", folders, helper=helper)

    def _settle_in(self, image: "Survey") -> None:
        """In one step, as each costs the start a tenth of a second."""
        from egress.backends.docker.system_files import additions, bundles, home_files

        account, ca_pem, entries = self.workload.account, self._ca_pem, {}
        if account.home == HOME:
            entries[HOME] = FileEntry(None, 0o755, account.uid, account.gid)
        if account.passwd:
            entries["/etc/passwd"] = FileEntry(account.passwd.encode(), 0o644)
        entries |= additions(image, ca_pem) | bundles(image, ca_pem)
        self.workload.add_files(entries | home_files(image, ca_pem, account))

    def _publish(self, network: Internal) -> None:
        self.workload.provide(self._client_files())
        self.prepared.publish(self._ca_pem, self._client_env(network))


def _survey(content: ImageContent, account: Account) -> "Survey":
    """The last that is read of the image."""
    from egress.backends.docker.system_files import (
        survey,  # Slow to import, so while the gateway starts.
    )

    with closing(content):
        return survey(content, account)
