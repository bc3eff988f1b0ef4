"""A protected table is found whatever its file's format and the rows' layout, or is an error."""

import bz2
import csv
import gzip
import io
import json
import lzma
import pickle
import random
import unicodedata
import zipfile
import zlib

import msgspec
import openpyxl
import pytest
import yaml

from egress.authoring.check import check_policy
from egress.compression import zstd
from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.launch import protected_files
from egress.launch.sources import read_protected
from egress.policy.model import Origin
from egress.policyfile.load import policy_from
from tests.leaks import ordinary
from tests.leaks.samples import REDACT, chars, make_inspector, post
from tests.support.cli import egress

HEADER = ["customer_id", "full_name", "email_address", "phone_number", "city"]
LATIN, CYRILLIC = "abcdefghiklmnoprstuvz", "абвгдежзиклмнопрстуфя"


def people(letters):
    return [
        [
            str(1000 + n),
            f"{chars(6, letters, n).title()} {chars(8, letters, n).title()}",
            f"{chars(7, LATIN, n)}@example.com",
            f"+44 {chars(10, '0123456789', n)}",
            chars(6, letters, -(n % 3)).title(),
        ]
        for n in range(40)
    ]


ROWS = people(LATIN)
NAMES_ONLY = [[row[1], row[4]] for row in people(CYRILLIC)]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def as_zip(content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows.csv", content)
    return file.getvalue()


def as_xml(form, around="<person>\n{}</person>\n"):
    people = ("".join(map(form.format, HEADER, row)) for row in ROWS)
    return f"<people>\n{''.join(map(around.format, people))}</people>".encode()


TEXT = as_csv([HEADER, *ROWS])
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
FILES = {
    "rows.csv": TEXT.encode(),
    "rows.csv.gz": gzip.compress(TEXT.encode()),
    "rows.csv.bz2": bz2.compress(TEXT.encode()),
    "rows.csv.xz": lzma.compress(TEXT.encode()),
    "rows.csv.zst": zstd.compress(TEXT.encode()),
    "marked.csv": TEXT.encode("utf-16"),
    "unmarked.csv": TEXT.encode("utf-16-le"),
    "titled.csv": f"Customers;;;;\n\n{as_csv([HEADER, *ROWS], delimiter=';')}".encode(),
    "rows.xlsx": as_workbook([HEADER, *ROWS[:20]], [["Older"], HEADER, *ROWS[20:]]),
    "rows.json": json.dumps(OBJECTS, indent=1).encode(),
    "rows.jsonl": "\n".join(map(json.dumps, OBJECTS)).encode(),
    "unmarked.dat": TEXT.encode("utf-16-be"),
    "hive.dat": as_csv([HEADER, *ROWS], delimiter="\x01").encode(),
    "aligned.txt": "\n".join(("{:24}" * 5).format(*row) for row in [HEADER, *ROWS]).encode(),
    "lists.json": json.dumps([HEADER, *ROWS]).encode(),
    "rows.yaml": yaml.safe_dump({"people": OBJECTS}).encode(),
    "elements.xml": as_xml("  <{0}>{1}</{0}>\n"),
    "attributes.xml": as_xml(' {}="{}"', "<person{}/>\n"),
}
LAYOUTS = [
    ",".join,
    lambda row: "\t".join(row).upper(),
    lambda row: " | ".join(reversed(row)).lower(),
    lambda row: json.dumps(dict(zip(HEADER, row, strict=False))),
    lambda row: json.dumps(dict(zip(HEADER, row, strict=False)), sort_keys=True, indent=4),
    lambda row: json.dumps(dict(zip(HEADER, row, strict=False)), ensure_ascii=False),
    lambda row: json.dumps({"text": json.dumps(dict(zip(HEADER, row, strict=False)))}),
    lambda row: f"INSERT INTO people VALUES {tuple(row)!r};",
]


@pytest.fixture
def policy(tmp_path):
    def policy(files):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
        return policy_from({"leaks": {"protect": [f"file:{name}" for name in files]}}, tmp_path)

    return policy


@pytest.fixture
def protecting(policy):
    def protecting(name, content):
        parts = read_protected(policy({name: content}))
        return make_inspector({name: part.reveal() for name, part in parts.items()})

    return protecting


def passing(inspector, rows):
    texts = (layout(row) for layout in LAYOUTS for row in rows)
    return [text for text in texts if not post(inspector, text.encode()).refusal]


@pytest.mark.parametrize("name", FILES)
def test_no_row_leaves_in_any_layout_and_nor_does_the_file(protecting, name, tmp_path):
    inspector = protecting(name, FILES[name])
    assert passing(inspector, ROWS) == []
    [finding] = post(inspector, FILES[name]).findings
    assert (finding.kind, finding.name) == ("protected", f"file:{tmp_path / name}")


@pytest.mark.parametrize("name", FILES)
def test_the_header_and_other_peoples_rows_are_no_secret(protecting, name):
    inspector = protecting(name, FILES[name])
    other = ["77", "Ada Lovelace", "ada@example.com", "+44 2079460000", ROWS[0][4]]
    for layout in LAYOUTS:
        assert post(inspector, f"{layout(HEADER)}\r\n{layout(other)}".encode()).findings == ()
    assert post(inspector, ordinary.prose(50_000)).findings == ()


@pytest.mark.parametrize("rows", [people(CYRILLIC), NAMES_ONLY, people("αβγδεζηθικλμνξοπρστυ")])
def test_rows_in_other_scripts_are_found_in_another_case_and_layout(protecting, rows):
    assert passing(protecting("rows.csv", as_csv(rows).encode()), rows) == []


def test_a_table_of_one_row_is_a_table(protecting):
    assert passing(protecting("rows.csv", as_csv([HEADER, ROWS[0]]).encode()), ROWS[:1]) == []


def test_a_header_in_another_language_is_no_secret(protecting):
    header = ["Имя клиента", "Город проживания"]
    inspector = protecting("rows.csv", as_csv([header, *NAMES_ONLY]).encode())
    assert post(inspector, ",".join(header).encode()).findings == ()


def test_a_binary_key_is_protected_by_its_runs(protecting):
    key = random.Random(10).randbytes(1200)
    assert post(protecting("key.der", key), key[500:600]).refusal.reason == "leak"


def test_a_short_binary_key_is_not_taken_for_text():
    chance = random.Random(10)
    for start in (b"", b"a\0", b"\0a") * 100:
        data, key = protected_files.ProtectedData(), start + bytes(chance.sample(range(1, 256), 30))
        data.add(Origin("file", "key.bin"), Secret(key))
        assert [part.reveal() for part in data.parts.values()] == [key]


def test_rows_stored_with_separate_accents_are_found_with_joined_ones(protecting):
    rows = [[row[1], row[4]] for row in people("äéñöüçdklmr")]
    stored = unicodedata.normalize("NFD", as_csv(rows))
    assert passing(protecting("rows.csv", stored.encode()), rows) == []


def test_redacting_a_row_leaves_its_object_valid(protecting):
    done = post(protecting("rows.csv", TEXT.encode()), json.dumps(OBJECTS[:2]).encode(), REDACT)
    assert [each["email_address"] for each in json.loads(done.body)] == ["[REDACTED]"] * 2


def test_rows_are_found_whatever_the_tables_dialect(protecting):
    chance = random.Random(10)
    for _ in range(25):
        columns = [1, 2, *chance.sample([0, 3, 4], chance.randrange(4))]
        chance.shuffle(columns)
        rows = [[row[at] for at in columns] for row in [HEADER, *ROWS[: chance.randint(1, 40)]]]
        text = as_csv(
            rows[chance.randrange(2) :],
            delimiter=chance.choice(",;\t|"),
            quoting=chance.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
            lineterminator=chance.choice(["\n", "\r\n", "\r"]),
        )
        assert passing(protecting("rows.csv", text.encode()), [rows[1], rows[-1]]) == [], text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("rows.csv", as_csv(NAMES_ONLY).encode("cp1251"), r"rows.csv:1: .* Save it as UTF-8"),
        ("rows.dat", f"{TEXT}Müller".encode("latin-1"), r"rows.dat:42: .* Save it as UTF-8"),
        ("rows.dat", TEXT.encode("utf-16")[:-1], "Save it as UTF-8"),
        ("rows.csv.gz", gzip.compress(as_csv(NAMES_ONLY).encode("koi8-r")), "Save it as UTF-8"),
        ("rows.csv.gz", FILES["rows.csv.gz"][:-20], "damaged or cut short"),
        ("rows.csv.gz", gzip.compress(bytes(2**24 + 1)), "unpacked, it is larger than 16 MiB"),
        ("rows.xlsx", FILES["rows.xlsx"][:-200], "Export it as CSV"),
        ("rows.zip", as_zip(TEXT), "a zip archive"),
        ("rows.db", b"SQLite format 3\0" + bytes(100), "an SQLite database"),
        ("rows.parquet", b"PAR1" + bytes(100), "a Parquet file"),
        ("rows.lzma", lzma.compress(TEXT.encode(), lzma.FORMAT_ALONE), "bare LZMA data"),
        ("rows.z", zlib.compress(TEXT.encode()), "bare zlib data"),
        ("rows.xz", lzma.compress(FILES["rows.csv.bz2"]), "compressed twice"),
        ("rows.msgpack", msgspec.msgpack.encode(OBJECTS), "text in a binary format"),
        ("rows.pb", TEXT.replace(",", "\x12\x05").encode(), "text in a binary format"),
        ("rows.bin", pickle.dumps(OBJECTS), "a pickle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_indexed_stops_check_and_a_run(policy, name, content, cause):
    for command in (check_policy, read_protected):
        with pytest.raises(EgressError, match=cause):
            command(policy({name: content}))


@pytest.mark.parametrize(
    ("limit", "name", "line"),
    [
        ("MAX_LINES_TOGETHER", "rows.csv", b"ada@example.com,1\n"),
        ("MAX_VALUE_BYTES_TOGETHER", "app.env", b"A_PASSWORD=sunshine42\n"),
    ],
)
def test_the_limits_are_for_all_files_together(policy, monkeypatch, limit, name, line):
    monkeypatch.setattr(protected_files, limit, 100 if "LINES" in limit else 1000)
    assert read_protected(policy({f"a-{name}": line * 100}))
    with pytest.raises(EgressError, match=f"b-{name} cannot be indexed: .* which is the limit"):
        read_protected(policy({f"a-{name}": line * 100, f"b-{name}": line}))


def test_five_large_files_are_refused_before_a_gateway_starts(tmp_path):
    (tmp_path / "0.csv").write_bytes(TEXT.encode() * (16_000_000 // len(TEXT)))
    for number in range(1, 5):
        (tmp_path / f"{number}.csv").hardlink_to(tmp_path / "0.csv")
    protect = [f"file:{number}.csv" for number in range(5)]
    (tmp_path / "egress.yaml").write_text(json.dumps({"leaks": {"protect": protect}}))
    for command in (["check"], ["proxy", "--listen", "127.0.0.1:0", "--policy"]):
        run = egress(*command, tmp_path / "egress.yaml")
        assert run.status != 0
        assert "1.csv cannot be indexed" in run.stderr
        assert "more than 24 MiB" in run.stderr
