"""What a provider bills for, in one form for every API."""

from msgspec import Struct


class Tokens(Struct, frozen=True, kw_only=True):
    """What one model used. Each finer count is a part of `input` or of `output`."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """A part of `cache_write`."""
    input_audio: int = 0
    output_audio: int = 0
    output_image: int = 0
    searches: int = 0
    """Hosted web searches, which have a fee each."""
    model: str | None = None
    """As the answer names it."""
    tier: str | None = None
    """The service tier or the speed, where the price hangs on it."""
