"""The gateway's program. Standard input and output are its control channel."""

import gc
import sys

from .limits import BUFFER, allow_enough_files


def main() -> int:
    # Imports make many objects and no garbage, and collecting among them slows every start.
    gc.disable()
    # structlog imports rich if it can, for a console that the gateway does not have.
    sys.modules["rich"] = None  # type: ignore[assignment]
    import uvloop

    from egress.gateway.service import serve

    from .listeners import Listeners

    gc.freeze()
    gc.enable()
    allow_enough_files()
    # Once glibc has freed a block this large, it keeps that much heap for reuse. Otherwise it
    # returns every buffer of a transfer to the kernel, and faults the next one in.
    bytes(16 * BUFFER)
    return uvloop.run(serve(lambda gateway: Listeners(gateway).start()))


if __name__ == "__main__":
    sys.exit(main())
