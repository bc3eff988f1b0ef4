"""Two classic BPF programs over Ethernet frames (see the kernel's networking/filter.rst)."""

import socket
import struct

LOAD_WORD, LOAD_HALF, LOAD_BYTE = 0x20, 0x28, 0x30
SKIP_IP_HEADER, LOAD_INNER_WORD, LOAD_INNER_HALF, LOAD_INNER_BYTE = 0xB1, 0x40, 0x48, 0x50
IF_EQUAL, IF_ABOVE, IF_AT_LEAST, IF_ANY_BIT, RETURN = 0x15, 0x25, 0x35, 0x45, 0x06
ARP, IPV4, RESET_WITH_ACK = 0x0806, 0x0800, 0x14

NEXT, PICK, LEAVE = "next", "pick", "leave"
Step = tuple[int, int] | tuple[int, int, str, str]


def strays(first: str, last: str) -> bytes:
    """Picks every frame but ARP, and TCP and DNS to the gateway's addresses."""
    low, high = (int.from_bytes(socket.inet_aton(address)) for address in (first, last))
    return _assemble(
        (LOAD_HALF, 12),
        (IF_EQUAL, ARP, LEAVE, NEXT),
        (IF_EQUAL, IPV4, NEXT, PICK),
        (LOAD_WORD, 30),
        (IF_AT_LEAST, low, NEXT, PICK),
        (IF_ABOVE, high, PICK, NEXT),
        (LOAD_BYTE, 23),
        (IF_EQUAL, socket.IPPROTO_TCP, LEAVE, NEXT),
        (IF_EQUAL, socket.IPPROTO_UDP, NEXT, PICK),
        (LOAD_WORD, 30),
        (IF_EQUAL, low, NEXT, PICK),
        (LOAD_HALF, 20),
        (IF_ANY_BIT, 0x3FFF, PICK, NEXT),  # a fragment, which no question needs
        (SKIP_IP_HEADER, 14),
        (LOAD_INNER_HALF, 16),
        (IF_EQUAL, 53, LEAVE, PICK),
    )


def closed_ports() -> bytes:
    """Picks the reset that answers a SYN to a closed port: only its sequence number is 0."""
    return _assemble(
        (LOAD_BYTE, 23),
        (IF_EQUAL, socket.IPPROTO_TCP, NEXT, LEAVE),
        (SKIP_IP_HEADER, 14),
        (LOAD_INNER_BYTE, 27),
        (IF_EQUAL, RESET_WITH_ACK, NEXT, LEAVE),
        (LOAD_INNER_WORD, 18),
        (IF_EQUAL, 0, PICK, LEAVE),
    )


def _assemble(*steps: Step) -> bytes:
    program = b""
    for place, step in enumerate(steps, 1):
        jumps = {NEXT: 0, PICK: len(steps) - place, LEAVE: len(steps) - place + 1}
        yes, no = (jumps[step[2]], jumps[step[3]]) if len(step) == 4 else (0, 0)
        program += struct.pack("HBBI", step[0], yes, no, step[1])
    return program + struct.pack("HBBIHBBI", RETURN, 0, 0, 0xFFFFFFFF, RETURN, 0, 0, 0)
