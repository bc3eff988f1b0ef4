"""Reads a protected file as a table: delimited text, or JSON objects."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import msgspec

_DELIMITERS = ",;\t|"
_SAMPLE = 200
_DEEPEST = 4
_LABEL = re.compile(r"(?:[^\W\d]|[#%(])(?:[^\d@]{0,79}\d{0,2}[^\d@]{0,20})")
_DATA = re.compile(r"[\d@]")
_USUAL_LABELS = re.compile(
    r"(?i)(?:^|[\W_])(?:id|name|e-?mail|phone|address|city|country|date|title|description|status"
    r"|password|user(?:name)?)(?:$|[\W_])"
)


class Table:
    """It is false, and has no rows, if the content is no table."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._delimiter = ""
        self._is_json = content.lstrip()[:2].startswith((b"{", b"[{", b"[\n", b"[\r", b"[ "))
        self.header = b""
        """The line that names the columns."""
        if not self._is_json and b"\0" not in content:
            self._find_layout()

    def __bool__(self) -> bool:
        return self._is_json or bool(self._delimiter)

    def rows(self) -> Iterator[list[str]]:
        if self._is_json:
            for document in self._documents():
                yield from _objects(document, _DEEPEST)
        elif self._delimiter:
            yield from (row for row, _ in self._records(self._delimiter))

    def _documents(self) -> Iterator[object]:
        try:
            yield msgspec.json.decode(self._content)
        except (ValueError, RecursionError):
            for line in self._content.splitlines():
                with suppress(ValueError, RecursionError):
                    yield msgspec.json.decode(line)

    def _records(self, delimiter: str) -> Iterator[tuple[list[str], int]]:
        """Each with the number of its last line."""
        text = io.TextIOWrapper(io.BytesIO(self._content), "utf-8", "replace", newline="")
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
        while True:
            try:
                row = next(reader)
            except StopIteration:
                return
            except csv.Error:
                continue  # An overlong field. Its runs are still looked for.
            if any(row):
                yield row, reader.line_num

    def _find_layout(self) -> None:
        best = (0.0, 0)
        for delimiter in _DELIMITERS:
            sample = list(islice(self._records(delimiter), _SAMPLE))
            widths = Counter(len(row) for row, _ in sample if len(row) > 1)
            for width, count in widths.most_common(1):
                if count > 1 and count * 2 >= len(sample) and (fit := (count, width)) > best:
                    best, self._delimiter = fit, delimiter
                    self._find_header([each for each in sample if len(each[0]) == width])

    def _find_header(self, sample: list[tuple[list[str], int]]) -> None:
        # A spreadsheet pads a title above the header with empty cells.
        full = (at for at, (row, _) in enumerate(sample) if sum(map(bool, row)) * 2 > len(row))
        at = next(full, 0)
        (first, line), below = sample[at], [row for row, _ in sample[at + 1 :]]
        self.header = b""
        if below and _names_columns([cell.strip() for cell in first], below):
            self.header = b"".join(self._content[: 2**20].splitlines()[line - 1 : line])


def _names_columns(first: list[str], below: list[list[str]]) -> bool:
    """Labels, above data of another kind or in words that usually name columns."""
    if not all(_LABEL.fullmatch(cell) for cell in first if cell):
        return False
    for column, label in enumerate(first):
        with_data = sum(bool(_DATA.search(row[column])) for row in below)
        if label and not _DATA.search(label) and with_data * 10 >= len(below) * 9:
            return True
    return sum(bool(_USUAL_LABELS.search(cell)) for cell in first) * 3 >= len(first)


def _objects(value: object, depth: int) -> Iterator[list[str]]:
    if isinstance(value, dict):
        yield [str(each) for each in value.values() if isinstance(each, str | int | float)]
        value = list(value.values())
    if isinstance(value, list) and depth:
        for member in value:
            yield from _objects(member, depth - 1)
