"""A run whose workload is a Compose project: one gateway and tripwire, for every service."""

import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import msgspec
from docker.errors import APIError
from msgspec.structs import replace

from egress.backends.docker import ownership
from egress.backends.docker.account import choose_account
from egress.backends.docker.compose.fit_engine import check_folders, check_kind
from egress.backends.docker.compose.program import (
    COMPOSE_LABEL,
    PAUSE,
    TRIPWIRE_LABEL,
    Compose,
    runs_of,
)
from egress.backends.docker.compose.service import Service, with_dummies
from egress.backends.docker.compose.settings import Settings, check_settings, local_names
from egress.backends.docker.compose.volumes import (
    check_files,
    check_nesting,
    check_volumes,
    read_volumes,
)
from egress.backends.docker.engine import explained
from egress.backends.docker.files import ImageContent, outside
from egress.backends.docker.gateway_containers import OwnContainers
from egress.backends.docker.images.catalog import Images
from egress.backends.docker.limits import Containers
from egress.backends.docker.resources import DockerResources
from egress.errors import EgressError
from egress.gateway.messages import Halted
from egress.launch.ceilings import refuse_in_sandbox
from egress.policy.model import Mount, SandboxSettings
from egress.records import Given, StartRecord
from egress.registries.sections import client_mounts
from egress.sandbox.image_contents import FileEntry
from egress.sandbox.mounts import CLIENT_FILES, check_for_credentials, unreadable
from egress.sandbox.resources import RunPlan, provide
from egress.sandbox.run_lock import RUN_LABEL, is_held
from egress.sandbox.settings import BACKEND_VARIABLE, backend_variable
from egress.sandbox.system_files import TrustStores, additions, bundles, trust_stores

CARRIED_OVER = ("version", "volumes", "secrets", "configs")
OWN_IMAGE = "egress-workload"
"""As a service's `image`: the default image of `egress run`, whatever its tag is today."""
RESTART_SECONDS = 5
"""How long every service may be stopped before the run is over: `restart` takes a moment."""


def _check_sandbox(settings: SandboxSettings) -> None:
    variable = backend_variable()
    if (backend := variable or settings.backend) not in (None, "docker"):
        raise EgressError(
            f"Compose runs on Docker alone, and {BACKEND_VARIABLE if variable else 'the policy'} "
            f"chooses {backend}. Use `egress run` there, or set {BACKEND_VARIABLE}=docker."
        )
    for key in ("image", "workspace", "setup", "runtime", "namespace"):
        if getattr(settings, key):
            raise EgressError(
                f"sandbox.{key} is for `egress run`. Under Compose, leave it out of the policy."
            )


class Stack(DockerResources):
    """`plan.command` is what Compose is told to do, such as `up --detach`."""

    def __init__(self, plan: RunPlan, compose: Compose) -> None:
        _check_sandbox(plan.policy.sandbox)
        self._program, self._project = compose.program, compose.read()
        check_settings(self._project.model)
        super().__init__(plan)
        self.local_names = local_names(self._project.model)
        self._file = self.run_lock.path / "compose.json"
        self._killed = threading.Event()

    def build(self, on_halt: Callable[[Halted], None]) -> None:
        plan, engine, project, later = self.plan, self.engine, self._project, self._pool.submit
        check_kind(engine.about, seems_local=engine.seems_local)
        if any(map(is_held, runs_of(engine, project.name).values())):
            raise EgressError(
                f"{project.name} is already up behind a gateway. Run `egress compose down` first."
            )
        images = Images(engine, notify=plan.notify)
        self._services = [self._read(images, *each) for each in project.model["services"].items()]
        shown = [m for s in self._services for m in self._mounts(s) + s.volumes.files]
        check_nesting(shown)
        self.own = OwnContainers(engine, self.run_lock, images.gateway())
        check_folders(self.own, shown)
        self._begin_networks()
        self._prepare(self._services[0].content)
        check_files(project.inputs, [Path(m.source).resolve() for m in shown], self.prepared)
        check_for_credentials(shown, self.prepared.secrets)
        rewritten = {s.name: self._rewritten_files(s.content) for s in self._services}
        stores = {s.name: trust_stores(s.content, s.account) for s in self._services}
        for service in self._services:
            later(service.content.close)
        self._begin_gateway_and_tripwire()
        later(self.tripwire.start).result()
        self._connect(" ".join(dict.fromkeys(s.content.id for s in self._services)), on_halt)
        self._grant_mounts()
        self._write_project(
            {s.name: self._own_files(s, stores[s.name], rewritten[s.name]) for s in self._services}
        )
        self.tripwire.await_armed(self._check_not_killed)
        later(self._remove_dead_runs)

    def start(self) -> None:
        flags = [f"--project-name={self._project.name}", f"--file={self._file}"]
        self.compose = subprocess.Popen(
            [*self._program, *flags, *(self.plan.command or ())],
            stdin=subprocess.DEVNULL,
            env={k: v for k, v in os.environ.items() if k not in self.prepared.dummies},
            # Signals reach it through us, so once only.
            start_new_session=True,
        )

    def kill(self) -> None:
        if self.compose.poll() is None:
            # First, or it could start the next service. `docker compose` is two processes.
            with suppress(ProcessLookupError):
                os.killpg(self.compose.pid, signal.SIGKILL)
        self._killed.set()
        Containers(self.engine, self.watched).signal()

    def await_end(self) -> None:
        """Until the services' containers have been removed, or have all stopped for good.

        They are Compose's, so they stay, stopped, until `down`.
        """
        containers = Containers(self.engine, self.watched)
        deadline = time.monotonic() + RESTART_SECONDS
        while containers.all() and time.monotonic() < deadline and not self._killed.wait(PAUSE):
            for container in containers.running():
                with explained("wait for a service"), suppress(APIError):
                    self.engine.api.wait(container, timeout=None)
                deadline = time.monotonic() + RESTART_SECONDS

    def _read(self, images: Images, name: str, settings: Settings) -> Service:
        policy = self.plan.policy
        try:
            volumes = read_volumes(self._project, settings)
            check_volumes(self.engine, self._project, volumes, policy, self.plan.run_dir)
            image = self._image(images, name, settings)
            asked = SandboxSettings(
                image=None
                if settings.get("image") == OWN_IMAGE and not settings.get("build")
                else image,
                user=str(settings.get("user") or "") or None,
                mounts=volumes.binds + volumes.files,
                env={key: str(value) for key, value in (settings.get("environment") or {}).items()},
            )
            refuse_in_sandbox(policy, asked)
            content = ImageContent(self.engine, images.fetch(image), self.run_lock.labels("image"))
            wishes = replace(
                policy.sandbox,
                user=str(settings.get("user") or "") or policy.sandbox.user,
                mounts=policy.sandbox.mounts + volumes.binds,
            )
            account = choose_account(wishes, content)
        except EgressError as error:
            raise EgressError(f"service {name}: {error}") from None
        return Service(name, settings, image, content, account, volumes)

    def _image(self, images: Images, name: str, settings: Settings) -> str:
        named: str | None = settings.get("image")
        if not settings.get("build"):
            return images.workload() if named == OWN_IMAGE else str(named)
        built = [named] if named else [f"{self._project.name}{mark}{name}" for mark in "-_"]
        if image := next(filter(self.engine.image, built), None):
            return image
        raise EgressError(
            "its image is not built. A build is not behind the gateway, so that step is yours: "
            "run `docker compose build`."
        )

    def _mounts(self, service: Service) -> tuple[Mount, ...]:
        return self.plan.policy.sandbox.mounts + service.volumes.binds

    def _describe(self, image: str, self_check: dict[str, bool]) -> StartRecord:
        start = super()._describe(image, self_check)
        return replace(
            start,
            mode="compose",
            command=("compose", f"--project-name={self._project.name}", *(start.command or ())),
            services={service.name: service.content.id for service in self._services},
        )

    def _given(self) -> Given:
        given = super()._given()
        mounts: list[Mount] = []
        for service in self._services:
            mounts += self._mounts(service) + service.volumes.files
            mounts += [replace(m, source=f"volume {m.source}") for m in service.volumes.named]
            given["env"] += service.settings.get("environment") or ()
        names = dict.fromkeys(given["env"])
        given["env"] = [name for name in names if name not in self.prepared.dummies]
        given["mounts"] = msgspec.to_builtins(list(dict.fromkeys(mounts)))
        return given

    def _grant_mounts(self) -> None:
        due = (ownership.for_mounts(self._mounts(s), s.account.uid) for s in self._services)
        ownership.hand_over(self.engine, self.run_lock, list(dict.fromkeys(chain(*due))))
        for service in self._services:
            account = service.account
            for notice in unreadable(self._mounts(service), account.uid, account.gid):
                self.plan.notify(f"service {service.name}: {notice}")
        named = {mount.source for service in self._services for mount in service.volumes.named}
        mounts = (mount for service in self._services for mount in self._mounts(service))
        folders = {str(Path(mount.source).resolve()) for mount in mounts if mount.writable}
        self._measure(f"{COMPOSE_LABEL}={self.run_lock.path}", folders, named)

    def _write_project(self, own_files: dict[str, list[Mount]]) -> None:
        """Writes the client files, and the project as Compose is to start it."""
        prepared, settings = self.prepared, self.plan.policy.sandbox
        env = self._client_env()
        prepared.publish(self._ca_pem, env)
        provide(clients := self.run_lock.folder("clients"), self._client_files())
        placed = dict(client_mounts(prepared.policy)).items()
        shared = [*settings.mounts, Mount(str(clients), CLIENT_FILES)]
        shared += [Mount(str(clients / name), path) for path, name in placed]
        labels = {
            COMPOSE_LABEL: str(self.run_lock.path),
            RUN_LABEL: prepared.run,
            TRIPWIRE_LABEL: self.tripwire.id,
        }
        model = self._project.model
        project: Settings = {key: model[key] for key in CARRIED_OVER if key in model}
        for name, config in model.get("configs", {}).items():
            project["configs"][name] = with_dummies(config, prepared)
        project["services"] = {}
        for service in self._services:
            confined = service.confined(
                tripwire=self.tripwire.id,
                env=env | settings.env | prepared.variables,
                mounts=shared + own_files[service.name],
                labels=labels,
                limits=settings.limits,
            )
            project["services"][service.name] = with_dummies(confined, prepared)
        self._file.write_text(json.dumps(project, ensure_ascii=False, default=str))

    def _own_files(
        self, service: Service, image: TrustStores, lists: dict[str, FileEntry]
    ) -> list[Mount]:
        """What a sandbox writes into its container. Compose makes these, so they are mounted."""
        settings = additions(image, self._ca_pem)
        if service.account.uid:  # Root may run update-ca-certificates, which fails on a mount.
            settings |= bundles(image, self._ca_pem)
        mounts = (*self.plan.policy.sandbox.mounts, *service.volumes.mounts)
        settings = outside((mount.target for mount in mounts), settings)
        files = {path: entry.content or b"" for path, entry in (lists | settings).items()}
        if service.account.passwd:
            files["/etc/passwd"] = service.account.passwd.encode()
        folder = self.run_lock.folder(f"service-{service.name}")
        provide(folder, {str(number): content for number, content in enumerate(files.values())})
        return [Mount(str(folder / str(number)), path) for number, path in enumerate(files)]
