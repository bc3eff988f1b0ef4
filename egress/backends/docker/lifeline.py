"""Egress's programs inside the workload's container, where its runtime lets no helper see in.

They run on a small Python among the client files. Process 1 is in_container/lifeline.py, which does
what the tripwire's process namespace does elsewhere: it ends the workload with its gateway.
"""

from contextlib import closing
from typing import Any

from egress.backends.docker.client_files import IN_GATEWAY, ClientVolume
from egress.backends.docker.engine import CONFINED, Streams, explained
from egress.backends.docker.gateway_containers import PROXY_PORT, OwnContainers
from egress.backends.docker.helper import Reach
from egress.backends.docker.images.catalog import python
from egress.backends.docker.runtimes import starting_under
from egress.errors import EgressError
from egress.in_container.lifeline import NO_GATEWAY
from egress.in_container.processes import OWN_PYTHON
from egress.in_container.tripwire.program import OWN_UID
from egress.sandbox.accounts import Account
from egress.sandbox.addons_process import printable
from egress.sandbox.mounts import CLIENT_FILES

PROGRAMS = ("lifeline", "stop", "transfer", "freeze")


class Lifeline:
    def __init__(self, own: OwnContainers, runtime: str) -> None:
        self._own, self._runtime = own, runtime
        self._streams: Streams | None = None

    def copy_programs(self, clients: ClientVolume) -> None:
        engine, errors = self._own.engine, bytearray()
        folder = IN_GATEWAY + OWN_PYTHON.removeprefix(CLIENT_FILES)
        container = engine.create(
            None,
            image=self._own.image,
            Cmd=python("portable_python", folder, *(f"egress.in_container.{p}" for p in PROGRAMS)),
            User="0:0",
            Labels=self._own.run_lock.labels("programs"),
            host=CONFINED | {"Mounts": [clients.for_gateway], "NetworkMode": "none"},
        )
        try:
            with closing(engine.attach(container)) as streams, explained("copy Egress's programs"):
                engine.api.start(container)
                list(streams.lines(errors))
                if engine.api.wait(container)["StatusCode"]:
                    raise EgressError(f"could not copy Egress's programs. {_last_line(errors)}")
        finally:
            engine.remove(container)

    def process(self, gateway: str, account: Account) -> dict[str, Any]:
        """For the container. As another user it is out of the workload's reach.

        But a command gets no capabilities unless its container's process is root.
        """
        ids = f"{OWN_UID}:{OWN_UID}" if account.uid else account.ids
        command = Reach("", ids).command("lifeline", gateway, PROXY_PORT)
        return {"Entrypoint": command, "Cmd": [], "User": ids, "OpenStdin": True, "StdinOnce": True}

    def start(self, container: str) -> None:
        engine, errors = self._own.engine, bytearray()
        self._streams = engine.attach(container)
        with starting_under(self._runtime):
            engine.api.start(container)
            if next(self._streams.lines(errors), None):
                return
            status = engine.api.wait(container)["StatusCode"]
        if status == NO_GATEWAY:
            raise EgressError(
                f"under the runtime {self._runtime} the workload cannot reach its gateway. For "
                "gVisor, take --network=none out of its runtimeArgs in the engine's daemon.json."
            )
        raise EgressError(
            f"under the runtime {self._runtime} the workload's container ended at once, with "
            f"status {status}. {_last_line(errors) or 'It may need more --memory.'}"
        )

    def close(self) -> None:
        if self._streams:
            self._streams.close()


def _last_line(errors: bytearray) -> str:
    return printable(errors.decode(errors="replace").strip().rpartition("\n")[2])
