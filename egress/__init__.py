"""Give an AI agent or a build limited internet access, and prove afterwards what it did."""

from egress.errors import EgressError
from egress.version import __version__ as __version__

__all__ = ["EgressError", "Ending", "Record", "Result", "Sandbox", "SandboxEnded"]

# Loaded on first use: every command, and the gateway, imports this package.
_HOMES = {
    "Ending": "egress.sandbox.run",
    "Record": "egress.records",
    "Result": "egress.sandbox.commands",
    "Sandbox": "egress.api",
    "SandboxEnded": "egress.api",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from egress.api import Sandbox, SandboxEnded
    from egress.records import AnyRecord as Record
    from egress.sandbox.commands import Result
    from egress.sandbox.run import Ending
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'egress' has no attribute {name!r}")
        return getattr(__import__(_HOMES[name], fromlist=[name]), name)
