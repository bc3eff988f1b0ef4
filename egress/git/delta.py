"""Rebuilds an object from its base and a delta: gitformat-pack(5)."""

from egress.git.wire import unreadable
from egress.policy.decision import Refused

_LONGEST_SIZE = 10
_COPY = 0x80
_DEFAULT_COPY = 0x10000


def rebuilt_size(delta: bytes) -> int:
    """What the delta says that it makes, so that it can be refused before it does."""
    return _size(delta, _size(delta, 0)[1])[0]


def rebuild(base: bytes, delta: bytes) -> bytes:
    base_size, at = _size(delta, 0)
    size, at = _size(delta, at)
    if base_size != len(base):
        raise _broken()
    source, made = memoryview(base), bytearray()
    while at < len(delta) and len(made) <= size:
        code, at = delta[at], at + 1
        if code & _COPY:
            # Its low bits say which of an offset's four bytes and a length's three follow.
            fields = 0
            for bit in range(7):
                if code >> bit & 1:
                    fields |= int.from_bytes(delta[at : at + 1]) << 8 * bit
                    at += 1
            start, length = fields & 0xFFFFFFFF, fields >> 32 or _DEFAULT_COPY
            if start + length > len(base):
                raise _broken()
            made += source[start : start + length]
        elif code:
            made += delta[at : at + code]
            at += code
        else:
            raise _broken()
    if at != len(delta) or len(made) != size:
        raise _broken()
    return bytes(made)


def _size(delta: bytes, at: int) -> tuple[int, int]:
    """A size, and where it ends."""
    size = 0
    for count, byte in enumerate(delta[at : at + _LONGEST_SIZE]):
        size |= (byte & 127) << 7 * count
        if byte < 128:
            return size, at + count + 1
    raise _broken()


def _broken() -> Refused:
    return unreadable("its pack holds a broken delta")
