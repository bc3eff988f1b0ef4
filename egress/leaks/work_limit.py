"""Bounds the work that one request can cause, so that time stays linear in its size."""

from egress.leaks.hit import Uninspectable

MAX_LAYERS = 8
"""Encodings inside each other. Honest data has two or three, and each costs a scan."""
MAX_ARCHIVES = 4
"""Archives inside each other, such as a jar in a zip in a compressed body."""
MAX_RATIO = 100
"""Text and programs shrink by less. What is repetitive also draws on the free amounts below."""
FREE_UNPACKED = 224 << 20
"""For one compressed stream: a blank page or a mask of 200 million cells is no bomb."""
FREE_DECLARED = 160 << 20
"""For a Content-Encoding, which the receiver has no choice but to undo."""
FREE_IN_ALL = 2 << 30
"""For all the streams of one request, such as the pages of a PDF or the files of a push."""
FREE_IN_A_HEAD = 256 << 10
SHORT_BODY = 2048
"""A body of this size may be scanned on the event loop, unless it is plainly compressed."""
_FREE_AT_FIRST = 4 << 20
_FREE_TO_DECODE = 32 << 20
"""Of unpacked data, this much and MAX_RATIO earns time for decoding. The rest is only searched."""
_DEFLATE_RATIO = 1100
_MOST_SAVED = 256 << 20
_DECODED_PER_BYTE = 48
_DECODED_PER_UNPACKED_BYTE = 16
_FREE_DECODED = 1 << 20


class Allowance:
    """Bytes that may still be unpacked. The scans of one request's parts share one."""

    __slots__ = ("_most", "_promised", "left")

    def __init__(self, at_first: int = FREE_UNPACKED, free: int = FREE_IN_ALL) -> None:
        """What is `free` beyond `at_first` comes with the data, as fast as deflate can use it."""
        self.left = at_first
        self._promised = free - at_first
        self._most = free + _MOST_SAVED

    def received(self, size: int) -> None:
        more = min(self._promised, size * _DEFLATE_RATIO)
        self._promised -= more
        self.left += more

    def earn(self, size: int) -> None:
        self.left = min(self.left + size * MAX_RATIO, self._most)


class WorkLimit:
    """The budgets of one scan. With no allowance it is of a head, or of something as short."""

    __slots__ = ("_allowance", "_decodable", "_decoding", "_unearned", "off_loop")

    def __init__(self, allowance: Allowance | None = None) -> None:
        self._decoding = 0
        self._unearned = 0
        self._allowance = allowance
        self._decodable = (
            Allowance(_FREE_AT_FIRST, _FREE_TO_DECODE)
            if allowance
            else Allowance(FREE_IN_A_HEAD, FREE_IN_A_HEAD)
        )
        self.off_loop = False
        """Whether the data is such that the gateway scans it in a thread, where time is spare."""

    def received(self, size: int) -> None:
        """The client sent more. What earlier data did not use cannot be saved up."""
        self._decoding = _FREE_DECODED + size * _DECODED_PER_BYTE
        self._unearned = size
        self._decodable.received(size)
        if self._allowance:
            self._allowance.received(size)
        self.off_loop |= size > SHORT_BODY

    def decode(self, size: int) -> None:
        self._decoding -= size
        if self._decoding < 0:
            raise Uninspectable(
                f"decoding it in every way that it may be meant takes over {_DECODED_PER_BYTE}"
                " times its size"
            )

    def consume(self, size: int) -> None:
        """A decompressor read more of what the client sent. Each byte counts once."""
        self.decode(size)
        earned = min(size, self._unearned)
        self._unearned -= earned
        self._decodable.earn(earned)
        if self._allowance:
            self._allowance.earn(earned)

    def unpack(self, size: int) -> None:
        decodable = min(size, self._decodable.left)
        self._decodable.left -= decodable
        self._decoding += decodable * _DECODED_PER_UNPACKED_BYTE
        if decodable < size and not (self._allowance and self.off_loop):
            raise Uninspectable(f"it unpacks to more than {MAX_RATIO} times its size")
        if self._allowance:
            self._allowance.left -= size
            if self._allowance.left < 0:
                raise Uninspectable(
                    "its compressed parts together unpack to more than"
                    f" {_DEFLATE_RATIO:,} times its size, or {FREE_IN_ALL >> 30} GiB"
                    f" plus {MAX_RATIO} times its size"
                )
