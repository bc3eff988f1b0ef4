"""A program that only waits. It keeps a container alive for `exec`, whatever its image lacks."""

import struct

from egress.errors import EgressError

_BASE, _HEADERS = 0x400000, 64 + 56
_X86_64 = (
    "b822000000"  # mov eax, 34 (pause)
    "0f05"  # syscall
    "ebf7"  # jmp to the start
)
_ARM64 = (
    "000080d2010080d2020080d2030080d2"  # mov x0..x3, 0
    "280980d2"  # mov x8, 73 (ppoll, on nothing and for ever)
    "010000d4"  # svc 0
    "faffff17"  # b to the start
)
_MACHINES = {"amd64": (62, _X86_64), "arm64": (183, _ARM64)}
"""By the names that images have for their architectures."""


def pause_program(architecture: str) -> bytes:
    """A static executable: the file's header, one segment's, and the code. See elf(5)."""
    if architecture not in _MACHINES:
        raise EgressError(f"this sandbox needs an image for amd64 or arm64, not {architecture}.")
    machine, text = _MACHINES[architecture]
    code = bytes.fromhex(text)
    size = _HEADERS + len(code)
    fields = (2, machine, 1, _BASE + _HEADERS, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    header = struct.pack("<16sHHIQQQIHHHHHH", b"\x7fELF\x02\x01\x01", *fields)
    return header + struct.pack("<IIQQQQQQ", 1, 5, 0, _BASE, _BASE, size, size, 0x10000) + code
