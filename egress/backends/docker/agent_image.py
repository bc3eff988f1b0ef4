"""Puts an agent into an image, or into the files that a named sandbox has kept."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from msgspec import structs

from egress.backends.docker import cleanup
from egress.backends.docker.engine import DockerEngine
from egress.backends.docker.files import ImageContent
from egress.backends.docker.images import labels
from egress.backends.docker.images.catalog import SETUP_REPOSITORY, Images
from egress.backends.docker.kept_files import KeptFiles
from egress.backends.docker.setup_image import build_setup_image, run_setup
from egress.errors import EgressError
from egress.policy.model import Policy, Registry
from egress.registries.discovery import find_registries
from egress.registries.machines import ImageFiles
from egress.sandbox.named import NamedSandbox
from egress.sandbox.resources import RunPlan
from egress.sandbox.run_lock import RunLock
from egress.sandbox.setup_key import setup_key


def install(plan: RunPlan, steps: Sequence[str], named: NamedSandbox, *, again: bool) -> str | None:
    """Runs `steps` under the plan's policy, unless that has been done. `named` is claimed.

    Gives the image for the sandbox's first start, or None if it goes on from its own files.
    """
    with closing(DockerEngine()) as engine:
        if named.exists():
            with named.files_locked():
                cleanup.finish_dead_start(named)
        kept = KeptFiles(engine, named)
        if found := kept.image(plan.notify):
            if again or labels.steps_not_run(found["Config"], steps):
                run_setup(engine, _narrowed(plan, engine, found), steps, found, kept.next_tag)
            return None
        images = Images(engine, notify=plan.notify)
        base = images.fetch(plan.policy.sandbox.image or images.workload())
        plan = _narrowed(plan, engine, base)
        if again:
            tag = f"{SETUP_REPOSITORY}:{setup_key(plan.policy, steps, base['Id'])}"
            return run_setup(engine, plan, steps, base, tag, shared=True)
        return build_setup_image(plan.policy, steps, uplink=plan.uplink, notify=plan.notify).name


def with_a_client(
    ecosystems: Iterable[str], image: str | None, notify: Callable[[str], None]
) -> list[str]:
    """Those for which a client on this machine, or in that image, says where the registry is."""
    entries = [Registry(ecosystem=name) for name in ecosystems]
    found = [entry for entry in entries if _is_found(entry, None)]
    if image and found != entries:
        with closing(DockerEngine()) as engine:
            found = _found_in(entries, engine, Images(engine, notify=notify).fetch(image))
    return [entry.ecosystem for entry in found]


def _narrowed(plan: RunPlan, engine: DockerEngine, image: Mapping[str, Any]) -> RunPlan:
    """One agent's file serves many images, and a step needs apt only in some of them."""
    registries = tuple(_found_in(plan.policy.registries, engine, image))
    return replace(plan, policy=structs.replace(plan.policy, registries=registries))


def _found_in(
    entries: Iterable[Registry], engine: DockerEngine, image: Mapping[str, Any]
) -> list[Registry]:
    lock = RunLock.new()
    try:
        with closing(ImageContent(engine, image, lock.labels("image"))) as content:
            return [entry for entry in entries if _is_found(entry, content)]
    finally:
        lock.end()


def _is_found(entry: Registry, image: ImageFiles | None) -> bool:
    with suppress(EgressError):
        return bool(find_registries(Policy(registries=(entry,)), image))
    return False
