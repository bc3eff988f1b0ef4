"""The gateway's program. Standard input and output are its control channel.

usage: python -m egress.addons.engine [RUN [SANDBOX]]

Given the run's id, it makes the CA first, and prints the certificate as a line of JSON before the
control channel begins. The host can then write the workload's files during the other imports.
"""

import gc
import json
import sys

from .limits import BUFFER, allow_enough_files


def main(run: str | None = None, sandbox: str | None = None) -> int:
    # Imports make many objects and no garbage, and collecting among them slows every start.
    gc.disable()
    # structlog imports rich if it can, for a console that the gateway does not have.
    sys.modules["rich"] = None  # type: ignore[assignment]
    from .authority import Authority

    if authority := Authority(run, sandbox=sandbox) if run else None:
        print(json.dumps(authority.pem), flush=True)
    import asyncio

    import uvloop

    from egress.gateway.gateway import Gateway
    from egress.gateway.messages import Ready
    from egress.gateway.service import serve

    from .listeners import Listeners

    async def start(gateway: Gateway) -> Ready:
        ready = await Listeners(gateway, authority).start()
        # After the last import, which `start` has left for the loop's next round.
        for step in (gc.freeze, gc.enable):
            asyncio.get_running_loop().call_soon(step)
        return ready

    allow_enough_files()
    # Once glibc has freed a block this large, it keeps that much heap for reuse. Otherwise it
    # returns every buffer of a transfer to the kernel, and faults the next one in.
    bytes(16 * BUFFER)
    return uvloop.run(serve(start))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
