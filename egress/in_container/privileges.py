"""Giving up root, for good, once a container's network is set up."""

import ctypes
import os

SET_DUMPABLE, DROP_FROM_BOUNDING_SET = 4, 24
CAPABILITIES_VERSION_3 = 0x20080522


def become(uid: int, gid: int, keep: int = 0) -> None:
    """Needs SETUID, SETGID and SETPCAP. Only root can `keep` capabilities, given as a mask."""
    libc = ctypes.CDLL(None, use_errno=True)
    for capability in range(64):
        if not keep >> capability & 1:
            libc.prctl(DROP_FROM_BOUNDING_SET, ctypes.c_ulong(capability), 0, 0, 0)
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)
    libc.prctl(SET_DUMPABLE, ctypes.c_ulong(0), 0, 0, 0)
    header = (ctypes.c_uint32 * 2)(CAPABILITIES_VERSION_3, 0)
    libc.capset(header, (ctypes.c_uint32 * 6)(keep, keep))
    with open("/proc/self/status") as status:  # noqa: PTH123 (pathlib is slow to import)
        if any(line.startswith("Cap") and int(line.split()[1], 16) & ~keep for line in status):
            raise SystemExit("could not drop every capability")
