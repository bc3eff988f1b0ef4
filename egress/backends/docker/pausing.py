"""Keeping a workload's processes from running for a while."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from docker.errors import APIError

from egress.backends.docker.engine import DockerEngine, explained
from egress.backends.docker.helper import Reach, launch
from egress.errors import EgressError


@contextmanager
def paused(
    engine: DockerEngine, containers: Iterable[str], reach: Callable[[], Reach] | None = None
) -> Iterator[None]:
    """With a `reach`, signals stop them where the engine has no cgroups to pause them with."""

    def unpause(container: str) -> None:
        with suppress(OSError):  # It has been killed meanwhile.
            engine.api.unpause(container)

    with ExitStack() as undo:
        with explained("pause the workload"):
            try:
                for container in containers:
                    engine.api.pause(container)
                    undo.callback(unpause, container)
            except APIError:
                if not (reach and engine.about.ignored_limits):
                    raise
                streams = undo.enter_context(closing(launch(engine, reach(), "freeze")[1]))
                if not next(streams.lines(bytearray()), None):
                    raise EgressError("could not stop the workload's processes.") from None
        yield
