"""The socket in a run's folder through which `approve`, `revoke` and `watch` reach the run."""

import socket
from pathlib import Path

from egress.errors import EgressError
from egress.gateway.messages import (
    Answer,
    Control,
    ControlReply,
    GetStatus,
    Grant,
    Status,
    decode,
    encode,
)
from egress.unix_sockets import socket_address

CONTROL_SOCKET = "control.sock"
ANSWER_SECONDS = 30


def send_grant(run_folder: Path, grant: Grant, seconds: float = ANSWER_SECONDS) -> str | None:
    """Gives the gateway's note on it, if any."""
    return _call(run_folder, grant, seconds).note


def send_answer(run_folder: Path, answer: Answer, seconds: float = ANSWER_SECONDS) -> None:
    _call(run_folder, answer, seconds)


def get_status(run_folder: Path, seconds: float = ANSWER_SECONDS) -> Status:
    return _call(run_folder, GetStatus(), seconds).status or Status()


def _call(run_folder: Path, message: Control, seconds: float) -> ControlReply:
    try:
        with (
            socket.socket(socket.AF_UNIX) as connection,
            socket_address(run_folder / CONTROL_SOCKET) as address,
        ):
            connection.settimeout(seconds)
            connection.connect(address)
            connection.sendall(encode(message))
            with connection.makefile("rb") as answers:
                line = answers.readline()
    except (FileNotFoundError, ConnectionError):
        line = b""
    except (TimeoutError, BlockingIOError):
        raise EgressError(
            "the run's gateway does not answer, and may be suspended. "
            "`egress log` shows whether it makes the change later."
        ) from None
    if not line.endswith(b"\n"):
        raise EgressError(
            f"the run in {run_folder} is not running, and only a live run can be changed. "
            "For the next run, change its policy."
        )
    reply: ControlReply = decode(line, ControlReply)
    if reply.error:
        raise EgressError(reply.error)
    return reply
