"""Give an AI agent or a build limited internet access, and prove afterwards what it did."""

from egress.errors import EgressError
from egress.version import __version__ as __version__

__all__ = [
    "Applied",
    "AsyncSandbox",
    "Change",
    "Conflict",
    "Diff",
    "EgressError",
    "Ending",
    "FileError",
    "NotRunning",
    "Record",
    "Result",
    "Sandbox",
    "SandboxEnded",
    "SandboxInfo",
    "Synced",
    "UnknownUser",
]

# Loaded on first use: every command, and the gateway, imports this package.
_HOMES = {
    "Applied": "egress.api.changes",
    "AsyncSandbox": "egress.api.async_sandbox",
    "Change": "egress.api.changes",
    "Conflict": "egress.api.changes",
    "Diff": "egress.api.changes",
    "Ending": "egress.sandbox.run",
    "FileError": "egress.sandbox.commands",
    "NotRunning": "egress.sandbox.run_client",
    "Record": "egress.records",
    "Result": "egress.sandbox.commands",
    "Sandbox": "egress.api.sandbox",
    "SandboxEnded": "egress.sandbox.commands",
    "SandboxInfo": "egress.sandbox.listing",
    "Synced": "egress.api.changes",
    "UnknownUser": "egress.sandbox.commands",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from egress.api.async_sandbox import AsyncSandbox
    from egress.api.changes import Applied, Change, Conflict, Diff, Synced
    from egress.api.sandbox import Sandbox
    from egress.records import AnyRecord as Record
    from egress.sandbox.commands import FileError, Result, SandboxEnded, UnknownUser
    from egress.sandbox.listing import SandboxInfo
    from egress.sandbox.run import Ending
    from egress.sandbox.run_client import NotRunning
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'egress' has no attribute {name!r}")
        return getattr(__import__(_HOMES[name], fromlist=[name]), name)
