"""Reads a protected file as a table: delimited text, aligned columns, or records in JSON, XML
or YAML."""

import csv
import html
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
    r"|password|user(?:name)?|nom|nombre|nome|vorname|ville|ciudad|stadt|adresse|tel[eé]fono?"
    r"|имя|фамилия|фио|город|адрес|телефон|姓名|地址|氏名|住所)(?:$|[\W_])"
)
_JSON_START = re.compile(rb"\s*+(?:\{|\[[{\[\s]|\[\S[^\n]*\]\r?\n\[)")
_FIRST_LIST = re.compile(rb"\s*+\[\s*+\[[^\[\]]*+\]\s*+,")
_GAP = re.compile(rb"(?<=\S) {2,}+(?=\S)")
# A record in XML is a row of elements that hold only text, or one element's attributes.
_XML_RECORD = re.compile(
    rb"""(?:<([\w:.-]++)[^<>]*+>[^<>]*+</\1>\s*+){2,}+|<[\w:.-]++(?:\s++[\w:.-]++="[^"<]*+"){2,}+"""
)
_XML_CELL = re.compile(rb""">([^<>]++)</|="([^"<]*+)\"""")
_YAML_RECORD = re.compile(rb"^( *+)- \w[^\n]*+(?:\n\1  \w[^\n]*+)++", re.MULTILINE)
_YAML_CELL = re.compile(rb": ([^\n]++)")


class Table:
    """The layout of a protected file. It has no rows if the content is no table."""

    def __init__(self, content: bytes) -> None:
        self._content = self._as_given = content
        self._delimiter = ""
        self._is_json = bool(_JSON_START.match(content))
        self._marked_up: tuple[re.Pattern[bytes], re.Pattern[bytes]] | None = None
        self._header = b""
        """The line that names the columns."""
        if self._is_json or b"\0" in content:
            return
        if content.lstrip().startswith(b"<") and _XML_RECORD.search(content):
            self._marked_up = _XML_RECORD, _XML_CELL
            return
        self._find_layout()
        if not self._delimiter and _YAML_RECORD.search(content):
            self._marked_up = _YAML_RECORD, _YAML_CELL
        elif not self._delimiter:
            self._find_aligned_columns()

    def without_header(self) -> bytes:
        content = self._as_given
        if self._is_json and (first := _FIRST_LIST.match(content)):
            rows = next(self._documents(), None)
            is_header = isinstance(rows, list) and _starts_with_a_header(rows)
            return b"[" + content[first.end() :] if is_header else content
        if not self._header:
            return content
        return re.sub(rb"(?<![^\r\n])%s(?![^\r\n])" % re.escape(self._header), b"", content)

    def rows(self) -> Iterator[list[str]]:
        if self._is_json:
            for document in self._documents():
                yield from _objects(document, _DEEPEST)
        elif self._marked_up:
            record, cell = self._marked_up
            for match in record.finditer(self._content):
                texts = (each[each.lastindex or 0] for each in cell.finditer(match[0]))
                yield [html.unescape(text.decode(errors="replace")) for text in texts]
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
                continue  # An overlong field. Its passages are still looked for.
            if any(row):
                yield row, reader.line_num

    def _find_layout(self) -> None:
        best = (0.0, 0)
        for delimiter in _DELIMITERS:
            sample = list(islice(self._records(delimiter), _SAMPLE))
            widths = Counter(len(row) for row, _ in sample if len(row) > 1)
            for width, count in widths.most_common(1):
                if (
                    count >= max(len(sample) / 2, min(len(sample), 2))
                    and (fit := (count, width)) > best
                ):
                    best, self._delimiter = fit, delimiter
                    self._find_header([each for each in sample if len(each[0]) == width])

    def _find_aligned_columns(self) -> None:
        aligned = self._content
        if len(_GAP.findall(aligned[: 2**16])) < aligned.count(b"\n", 0, 2**16):
            return
        self._content = _GAP.sub(b"\t", aligned)
        self._find_layout()
        if self._header:
            at = self._content[: 2**20].splitlines().index(self._header)
            self._header = aligned.splitlines()[at]

    def _find_header(self, sample: list[tuple[list[str], int]]) -> None:
        # A spreadsheet pads a title above the header with empty cells.
        full = (at for at, (row, _) in enumerate(sample) if sum(map(bool, row)) * 2 > len(row))
        at = next(full, 0)
        (first, line), below = sample[at], [row for row, _ in sample[at + 1 :]]
        self._header = b""
        if below and _names_columns([cell.strip() for cell in first], below):
            self._header = b"".join(self._content[: 2**20].splitlines()[line - 1 : line])


def _names_columns(first: list[str], below: list[list[str]]) -> bool:
    """Labels, above data of another kind or in words that usually name columns."""
    if not all(_LABEL.fullmatch(cell) for cell in first if cell):
        return False
    for column, label in enumerate(first):
        with_data = sum(bool(_DATA.search(row[column])) for row in below)
        if label and not _DATA.search(label) and with_data * 10 >= len(below) * 9:
            return True
    return sum(bool(_USUAL_LABELS.search(cell)) for cell in first) * 3 >= len(first)


def _starts_with_a_header(rows: list[object]) -> bool:
    sample = [[*map(str, row)] for row in rows[:_SAMPLE] if isinstance(row, list)]
    below = [row for row in sample[1:] if len(row) == len(sample[0])]
    return bool(below) and isinstance(rows[0], list) and _names_columns(sample[0], below)


def _objects(value: object, depth: int) -> Iterator[list[str]]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        yield [str(each) for each in value if isinstance(each, str | int | float)]
    if isinstance(value, list) and depth:
        for member in value:
            yield from _objects(member, depth - 1)
