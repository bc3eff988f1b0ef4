"""An exchange that `audit.capture` kept, read back from the run's folder."""

import hashlib
import json
from typing import Literal

from msgspec import Struct

from egress.audit.attached import capture_path
from egress.audit.folder import RunFolder
from egress.errors import EgressError
from egress.records import Capture
from egress.review.entries import Decided, Entry

Side = Literal["request", "response"]
SIDES: tuple[Side, Side] = ("request", "response")


class Part(Struct, frozen=True):
    headers: list[tuple[str, str]]
    body: bytes
    """Masked, and without its Content-Encoding."""
    is_cut: bool

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers if key.lower() == name), "")

    @property
    def text(self) -> str | None:
        """None if the body is not text."""
        try:
            return self.body.decode()
        except UnicodeDecodeError as error:
            ends_in_a_letter = self.is_cut and error.end == len(self.body)
            return self.body[: error.start].decode() if ends_in_a_letter else None


def capture_of(entry: Entry) -> Capture | None:
    return entry.response.capture if isinstance(entry, Decided) and entry.response else None


def read_capture(folder: RunFolder, capture: Capture) -> dict[Side, Part]:
    """Raises EgressError unless each file is the one that the log names."""
    try:
        heads = json.loads(_content(folder, capture.headers) or b"{}")
        return {
            side: Part(
                [(str(name), str(value)) for name, value in heads.get(side, ())],
                _content(folder, getattr(capture, side)),
                side in capture.cut,
            )
            for side in SIDES
        }
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise EgressError(f"{folder.captures} holds headers that Egress did not write.") from None


def _content(folder: RunFolder, sha256: str | None) -> bytes:
    if not sha256:
        return b""
    path = capture_path(folder, sha256)
    if not path.is_file() or hashlib.sha256(content := path.read_bytes()).hexdigest() != sha256:
        raise EgressError(
            f"{path} is missing, or is not what was captured. "
            "Get the run's captures/ folder from whoever made the run."
        )
    return content
