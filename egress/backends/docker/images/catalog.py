"""Our images, each built on first use and tagged by a hash of what went into it.

base ─┬─ egress-dependencies ── egress-gateway     (also runs the tripwire)
      └─ egress-tools ───────── egress-workload    (the default --image)
"""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from docker.credentials.errors import StoreError
from docker.errors import APIError, DockerException

from egress.audit.folder import user_directory
from egress.backends import image_names
from egress.backends.docker.engine import DockerEngine, explained, tags_of
from egress.backends.docker.images.builder import (
    build,
    install,
    without_passwords,
)
from egress.backends.docker.turns import turn
from egress.backends.docker.weaker import TRUST_VARIABLE, may_send_secrets
from egress.backends.image_names import OWN_BASE
from egress.errors import EgressError
from egress.notices import say

OFFICIAL_BASE = "python:3.13-slim"
SETUP_REPOSITORY = "egress-setup"
DEFAULT_BASE = "default"
PYTHON = "/opt/egress/bin/python"
HOST_ONLY = ("cvss", "textual")
"""Libraries that the gateway's image does without."""


def default_image() -> str:
    """The name of the default workload image, which is built if need be."""
    return Images(DockerEngine()).workload()


def python(program: str, *arguments: object) -> list[str]:
    """The command for a program of in_container/, in the gateway's image."""
    return [PYTHON, "-m", f"egress.in_container.{program}", *map(str, arguments)]


def gateway_requirements() -> list[str]:
    """The host's own versions, so that both ends of the channel run the same libraries.

    Markers are left for the image's pip to evaluate, as its Python need not be the host's.
    """
    from importlib.metadata import PackageNotFoundError, requires, version

    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

    needed = [Requirement(line) for line in requires("egress") or ()]
    needed = [e for e in needed if e.name not in HOST_ONLY and "extra ==" not in str(e.marker)]
    for each in needed:
        with suppress(PackageNotFoundError):
            each.specifier = SpecifierSet(f"=={version(each.name)}")
    return sorted(map(str, needed))


def base_choice_file() -> Path:
    return user_directory("XDG_CONFIG_HOME", ".config") / "base-image"


def set_up(base: str | None, *, pull: bool) -> tuple[str, str]:
    """Builds both images. A new base is remembered only once it has proved to work."""
    images = Images(DockerEngine(), base=base, pull=pull)
    built = images.gateway(), images.workload()
    if base == DEFAULT_BASE:
        base_choice_file().unlink(missing_ok=True)
    elif base:
        base_choice_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        base_choice_file().write_text(base + "\n")
    return built


class Images:
    def __init__(
        self,
        engine: DockerEngine,
        *,
        base: str | None = None,
        notify: Callable[[str], None] = say,
        pull: bool = True,
    ) -> None:
        self._engine = engine
        self._notify = notify
        self._pull = pull and not os.environ.get("EGRESS_NO_PULL")
        self._shown = 0.0
        saved = base_choice_file()
        base = base or (saved.read_text().strip() if saved.is_file() else None)
        self._chosen = None if base == DEFAULT_BASE else base

    def gateway(self) -> str:
        def make(tag: str) -> None:
            libraries = self._installed("dependencies", gateway_requirements())
            build(self._engine, libraries, tag, "gateway.Dockerfile", self._code)

        return self._ensure(self.gateway_tag, make)

    def workload(self) -> str:
        def make(tag: str) -> None:
            tools = self._installed("tools", [])
            build(self._engine, tools, tag, "workload.Dockerfile", {})

        return self._ensure(self.workload_tag, make)

    @cached_property
    def gateway_tag(self) -> str:
        return image_names.gateway_tag(self._base_identity, self._code)

    @cached_property
    def workload_tag(self) -> str:
        return image_names.workload_tag(self._base_identity)

    def fetch(self, name: str) -> dict[str, Any]:
        """An image's description, after pulling it if it is not here."""
        if found := self._engine.image(name):
            return found
        problem = "pulling is turned off"
        if self._pull:
            self._notify(f"pulling {name}")
            problem = self._try_pull(name)
        if found := self._engine.image(name):
            return found
        where = "on this machine" if self._engine.seems_local else f"at {self._engine.endpoint}"
        raise EgressError(
            f"the image {name} is not {where} and could not be pulled ({problem}). "
            "Check its name against `docker images`, or build or load it."
        )

    def base(self, official: str = OFFICIAL_BASE, tag: str = OWN_BASE) -> str:
        """The user's base; else the official one, if it can be had; else one made here."""
        if self._chosen:
            return self._chosen

        def make(tag: str) -> None:
            try:
                image = self.fetch(official)["Id"]
            except EgressError:
                from egress.backends.docker.images.bootstrap import bootstrap

                self._notify(
                    f"{official} cannot be pulled: using Debian's packages (a few minutes)"
                )
                bootstrap(self._engine, tag, self._progress)
            else:
                with explained(f"tag {official}"):
                    repository, _, version = tag.partition(":")
                    self._engine.api.tag(image, repository, version)

        return self._ensure(tag, make)

    def remove_others(self) -> list[str]:
        """Removes the images of other versions of the code, unless a container uses them."""
        current, removed = (self.gateway_tag, self.workload_tag), []
        with explained("remove old images"):
            for repository in (tag.partition(":")[0] for tag in current):
                for image in self._engine.api.images(repository):
                    for tag in tags_of(image):
                        if tag.startswith(f"{repository}:") and tag not in current:
                            with suppress(APIError):
                                self._engine.api.remove_image(tag)
                                removed.append(tag)
        return removed

    def _installed(self, what: str, arguments: list[str]) -> str:
        script = f"install-{what}.sh"

        def make(tag: str) -> None:
            install(self._engine, self.base(), tag, script, arguments, self._progress)

        inputs = map(str.encode, arguments)
        return self._ensure(image_names.tag_of(what, self._base_identity, [script], inputs), make)

    def _ensure(self, tag: str, make: Callable[[str], None]) -> str:
        if not self._engine.image(tag):
            with turn(tag, lambda: self._notify(f"waiting for another build of {tag}")):
                if not self._engine.image(tag):
                    self._notify(f"building {tag} (only this once)")
                    make(tag)
        return tag

    @cached_property
    def _base_identity(self) -> str:
        return str(self.fetch(self._chosen)["Id"]) if self._chosen else OWN_BASE

    @cached_property
    def _code(self) -> dict[str, bytes]:
        return image_names.package_files()

    def _try_pull(self, name: str) -> str:
        try:
            with explained("pull it"):
                for event in self._pull_events(name):
                    if "error" in event:
                        return str(event["error"])
                    self._progress(f"{event.get('status', '')} {event.get('id', '')}")
        except EgressError as error:
            return str(error)
        return "the registry gave no such image"

    def _pull_events(self, name: str) -> Iterable[dict[str, Any]]:
        login: dict[str, str] | None = None
        if not may_send_secrets(self._engine):
            login = {}
            self._notify(f"this pull has no login, which needs TLS or {TRUST_VARIABLE}=1")
        try:
            yield from self._engine.api.pull(name, stream=True, decode=True, auth_config=login)
        except APIError:
            raise
        except (DockerException, StoreError):
            self._notify("Docker's credential helper failed, so this pull has no login")
            yield from self._engine.api.pull(name, stream=True, decode=True, auth_config={})

    def _progress(self, line: str) -> None:
        """A sign of life every few seconds, in the build's own words."""
        if line.strip() and time.monotonic() - self._shown > 3:
            self._shown = time.monotonic()
            self._notify("  " + without_passwords(line).strip()[:90])
