"""Reading secrets on the host. No message here ever holds a value, or a command's output."""

import os
import selectors
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

from egress.credentials.secret import Secret
from egress.credentials.strength import is_unlike
from egress.errors import EgressError
from egress.policy.limits import MAX_COMMAND_SECONDS, MAX_PROTECTED_BYTES, MAX_SECRET_BYTES
from egress.policy.model import Origin, Policy
from egress.policy.units import exact_size
from egress.text_files import decode_text, read_bytes

_NOT_FOUND = 127
_NO_VALUE = (b"null", b"none", b"nil", b"undefined", b"false", b"{}", b"[]", b'""', b"<no value>")
# A pipe from Egress ends without a line only if Egress has died, and then the group is killed.
_WATCHED = """exec 3<&0 </dev/null
( (read -r _ <&3 || kill -KILL 0) >/dev/null & )
exec /bin/sh -c "$1" 3<&-"""


def read_secret(
    origin: Origin, name: str, stop: threading.Event | None = None, *, several_lines: bool = False
) -> Secret:
    """Setting `stop` ends a command that is still running."""
    try:
        where = origin.value if origin.kind == "file" else _describe(origin)
        text = decode_text(_read(origin, MAX_SECRET_BYTES, stop), where)
        # Servers drop the spaces round a header's value, so an echo would come back without them.
        value = text.strip().encode()
        if not value:
            raise ValueError(f"{_describe(origin)} is empty")
        if b"\n" in value and not several_lines:
            raise ValueError(f"{_describe(origin)} has more than one line, and a credential is one")
        if origin.kind == "command" and value.lower() in _NO_VALUE:
            raise ValueError("its command printed a word for no value. Run it yourself to see why")
    except (ValueError, EgressError) as error:
        cause = str(error).removesuffix(".")
        raise EgressError(f"The credential {name} cannot be read: {cause}.") from None
    return Secret(value)


def read_again(origin: Origin, name: str, first: Secret, stop: threading.Event) -> Secret:
    """A credential's next value. What would be taken for one is scrubbed from then on."""
    secret = read_secret(origin, name, stop)
    if is_unlike(secret.reveal(), first.reveal()):
        cause = f"{_describe(origin)} is unlike its first value, and may be an error message"
        raise EgressError(f"The credential {name} cannot be read: {cause}.")
    return secret


def command_output(origin: Origin, stop: threading.Event) -> bytes:
    """All that a credential's command prints. Raises ValueError."""
    return _run(origin, MAX_SECRET_BYTES, stop)


def read_protected(policy: Policy) -> dict[str, Secret]:
    """By `env:NAME` or `file:PATH`, as the gateway is to index them."""
    if not policy.leaks.protect:
        return {}
    from egress.launch.protected_files import ProtectedData  # Most runs need not load it.

    data = ProtectedData()
    for origin in policy.leaks.protect:
        data.add(origin, read_to_protect(origin))
    return data.parts


def read_to_protect(origin: Origin) -> Secret:
    try:
        content = _read(origin, MAX_PROTECTED_BYTES)
        if not content and origin.kind == "env":
            raise ValueError(f"{_describe(origin)} is empty")
    except ValueError as error:
        raise EgressError(f"An entry of leaks.protect cannot be read: {error}.") from None
    return Secret(content)


def _describe(origin: Origin) -> str:
    if origin.kind == "command":
        return "its command's output"
    return f"the {'variable' if origin.kind == 'env' else 'file'} {origin.value}"


def _read(origin: Origin, limit: int, stop: threading.Event | None = None) -> bytes:
    if origin.kind == "command":
        return _run(origin, limit, stop or threading.Event())
    if origin.kind == "env":
        if origin.value not in os.environ:
            raise ValueError(f"the variable {origin.value} is not set. Export it first")
        return os.fsencode(os.environ[origin.value])
    try:
        return read_bytes(Path(origin.value), limit)
    except ValueError as error:
        raise ValueError(f"{origin.value}: {error}") from None


def _run(origin: Origin, limit: int, stop: threading.Event) -> bytes:
    """In a group of its own, so that a time-out ends all of it, and Ctrl-C stays the workload's."""
    try:
        process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHED, "sh", origin.value],
            cwd=origin.folder or None,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        raise ValueError(f"its command cannot start in {origin.folder}: {error.strerror}") from None
    deadline = time.monotonic() + MAX_COMMAND_SECONDS
    with process:
        try:
            output = _output(process, limit, deadline, stop)
            status = process.wait(0)
            # What it left running, such as an agent that keeps the key, may stay.
            assert process.stdin
            with suppress(OSError):
                os.write(process.stdin.fileno(), b"\n")
        except subprocess.TimeoutExpired:
            raise ValueError(f"its command did not end within {MAX_COMMAND_SECONDS} s") from None
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if status:
        cause = "was not found" if status == _NOT_FOUND else f"failed with status {status}"
        raise ValueError(f"its command {cause}. Run it yourself to see why")
    return output


def _output(
    process: "subprocess.Popen[bytes]", limit: int, deadline: float, stop: threading.Event
) -> bytes:
    """Until the command ends: an agent that it started may keep the pipe open for ever."""
    assert process.stdout
    output = b""
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while time.monotonic() < deadline and not stop.is_set():
            ended = process.poll() is not None
            if selector.select(0 if ended else 0.1):
                if not (chunk := os.read(process.stdout.fileno(), limit)):
                    selector.unregister(process.stdout)
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.1)
                if len(output := output + chunk) > limit:
                    raise ValueError(f"its command printed more than {exact_size(limit, ' ')}")
            elif ended:
                break
    return output
