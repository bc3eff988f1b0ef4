"""Runs a command that can make Unix sockets and no others, and needs no privilege for that.

usage: python -m egress.in_container.no_network COMMAND...

The containers of a pod share one network. This takes it from the addons, which run beside the
gateway. A seccomp filter is inherited by every child and can never be removed.
"""

import ctypes
import errno
import os
import socket
import struct
import sys

_MACHINES = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
"""The kernel's number for each architecture, and for `socket` on it."""
_IO_URING_SETUP = 425
"""A ring can make sockets too."""
_FIRST_OF_X32 = 0x40000000
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM
_SET_SECCOMP, _SET_NO_NEW_PRIVILEGES, _FILTER = 22, 38, 2


def _steps(architecture: int, socket_call: int) -> list[tuple[int, int, int, int]]:
    """Classic BPF: an operation, how many steps to skip if true and if false, and a value."""
    return [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 0, 7, architecture),
        (_LOAD, 0, 0, _NUMBER),
        (_IF_AT_LEAST, 5, 0, _FIRST_OF_X32),
        (_IF_EQUAL, 4, 0, _IO_URING_SETUP),
        (_IF_EQUAL, 0, 2, socket_call),
        (_LOAD, 0, 0, _FIRST_ARGUMENT),
        (_IF_EQUAL, 0, 1, socket.AF_UNIX),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _REFUSE),
    ]


def give_up_the_network() -> None:
    if numbers := _MACHINES.get(os.uname().machine):
        steps = _steps(*numbers)
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *s) for s in steps))
        program = struct.pack("HP", len(steps), ctypes.addressof(code))
        libc, zero = ctypes.CDLL(None), ctypes.c_ulong(0)
        libc.prctl(_SET_NO_NEW_PRIVILEGES, ctypes.c_ulong(1), zero, zero, zero)
        libc.prctl(_SET_SECCOMP, ctypes.c_ulong(_FILTER), program, zero, zero)
    try:
        socket.socket().close()
    except PermissionError:
        return
    raise SystemExit("this node cannot keep the addons off the network")


if __name__ == "__main__":
    give_up_the_network()
    os.execv(sys.argv[1], sys.argv[1:])
