"""Text files as editors save them, on any system."""

import codecs
import math
import re
from pathlib import Path

from egress.errors import EgressError
from egress.policy.units import exact_size

# In order of preference. The library takes `utf_16` and `utf_32` only with a byte order mark.
_UNICODE = ["utf_8", "utf_16", "utf_32"]
_UNMARKED = ["utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_NOT_UTF8_TEXT = re.compile("[\0\udc80-\udcff]")


def read_bytes(path: Path, limit: int) -> bytes:
    """Raises ValueError with the cause, for the caller to say what the file was for."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ValueError((error.strerror or str(error)).lower()) from None
    if len(data) > limit:
        raise ValueError(f"it is larger than {exact_size(limit, ' ')}")
    return data


def decode_text(data: bytes, name: str, *, only_ascii_matters: bool = False) -> str:
    """UTF-8, UTF-16 or UTF-32, with its line ends as `\\n`. An error never quotes the data.

    With `only_ascii_matters`, as in a lock file, any code page will do: it is read as Latin-1.
    """
    from charset_normalizer import from_bytes  # The gateway loads this module, and reads no file.

    data = data.removeprefix(codecs.BOM_UTF8)  # Read as Latin-1, it would be three letters.
    allowed = _UNICODE + (["latin_1"] if only_ascii_matters else _UNMARKED)
    # A password looks like noise to the library, so it may drop no reading for its looks.
    found = from_bytes(data, cp_isolation=allowed, threshold=math.inf, preemptive_behaviour=False)
    for reading in sorted(found, key=lambda each: allowed.index(each.encoding)):
        text = str(reading)
        # Almost any bytes are some Chinese in UTF-16, so without a mark it must begin in Latin.
        is_chance = reading.encoding in _UNMARKED and max(text[:2]) > "\xff"
        if not is_chance and "\0" not in text:
            # Files joined with `cat` have a mark in the middle; DOS tools end theirs with Ctrl-Z.
            text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
            return text.removeprefix("\ufeff").removesuffix("\x1a")
    line = _NOT_UTF8_TEXT.split(data.decode(errors="surrogateescape"), 1)[0].count("\n") + 1
    raise EgressError(f"{name}:{line}: this is not UTF-8 text. Save it as UTF-8.")
