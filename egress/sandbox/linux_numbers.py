"""A sandbox is always Linux. On a Mac, some signals and errors have other numbers."""

import errno
import signal

_SIGNALS = {"SIGUSR1": 10, "SIGUSR2": 12}
"""Of those that a workload is sent, the only ones that differ."""
_ERRORS = {
    11: "EAGAIN",
    36: "ENAMETOOLONG",
    38: "ENOSYS",
    39: "ENOTEMPTY",
    40: "ELOOP",
    75: "EOVERFLOW",
    84: "EILSEQ",
    95: "EOPNOTSUPP",
    107: "ENOTCONN",
    116: "ESTALE",
    122: "EDQUOT",
}
"""Of those that reading or writing a file can give, the ones that differ."""


def linux_signal(own: int) -> int:
    return next((linux for name, linux in _SIGNALS.items() if getattr(signal, name) == own), own)


def own_errno(linux: int) -> int:
    return int(getattr(errno, _ERRORS[linux])) if linux in _ERRORS else linux
