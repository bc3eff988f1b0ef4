"""What to say when an adapter's framework is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from egress import EgressError


class MissingExtra(EgressError, ImportError):
    """Also an `ImportError`, for programs that try an import and do without it."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Goes around an adapter's imports. A framework that is too old fails them too."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f"egress.integrations.{extra} needs the extra `{extra}` ({error}). "
            f"In Egress's folder, run: pip install '.[{extra}]'",
            name=error.name,
        ) from None
