"""Errors that the commands share with the API name flags. A caller has given arguments."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from egress.errors import EgressError

_FLAG = re.compile(r"\A--([a-z-]+)|(?<=\. Give )--once or --for|(?<=, add )--only '\*\*'")
"""Only where Egress itself puts one, as an error may also quote a command."""
_ARGUMENTS = {
    "--credential": "`credentials`",
    "--mount": "`mounts`",
    "--host-port": "`host_ports`",
    "--for": "`seconds`",
    "--once or --for": "`once` or `seconds`",
    "--only '**'": "`only=['**']`",
}


@contextmanager
def naming_arguments() -> Iterator[None]:
    try:
        yield
    except EgressError as error:
        if _FLAG.search(text := str(error)):
            error.args = (_FLAG.sub(_argument, text),)
        raise


def _argument(flag: re.Match[str]) -> str:
    return _ARGUMENTS.get(flag[0]) or f"`{flag[1].replace('-', '_')}`"
