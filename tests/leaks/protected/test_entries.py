import base64
import json
import random

import pytest

from egress.credentials.secret import Secret
from egress.launch.protected_files import ProtectedData
from egress.leaks.protected.entries import left_out, read_protected
from egress.policy.model import Origin
from tests.leaks import ordinary
from tests.leaks.samples import CUSTOMERS, ROWS, chars, make_inspector, post

ENV = f"""# Settings
DEBUG=true
HOST=localhost
LOG_LEVEL=information
PUBLIC_KEY={chars(30)}
KEY_FILE=/etc/app/key.pem
API_URL=https://api.example.com/v1/accounts
export DB_PASSWORD="hunter two #3"
SESSION={chars(24)}  # rotated monthly
DATABASE_URL=postgres://app:s3cr%40t-word@db.example.com:5432/shop
PEM_SECRET='{chars(20)}
{chars(21)}'
"""
SECRETS = {chars(24), "hunter two #3", "s3cr%40t-word", "s3cr@t-word", f"{chars(20)}\n{chars(21)}"}


@pytest.mark.parametrize(
    "content",
    [
        ENV.encode(),
        ENV.replace("\n", "\r\n").encode(),
        ENV.replace("\n", "\r\n").encode("utf-8-sig"),
        ENV.replace("\n", "\r").encode(),
        ENV.encode("utf-16"),
        ENV.encode("utf-16-le"),
        ENV.encode("utf-32"),
        ENV.replace("=", " = ").encode(),
    ],
)
def test_only_the_secret_looking_values_of_an_env_file_are_protected(content):
    data = ProtectedData()
    data.add(Origin("file", "/app/.env.local"), Secret(content))
    [(name, part)] = data.parts.items()
    values = read_protected(name, part.reveal()).values
    assert {value.decode() for _, value in values} == SECRETS


def test_check_is_told_what_was_left_out_and_never_a_value():
    notes = left_out("file:/app/.env", ENV.encode() + b"not an assignment\n")
    names = ["DEBUG", "HOST", "LOG_LEVEL", "PUBLIC_KEY", "KEY_FILE", "API_URL"]
    assert [note.partition(",")[0] for note in notes[:-1]] == names
    assert "1 line" in notes[-1]
    assert left_out("env:X", b"true") == ["its value, which is too short or too ordinary"]
    assert left_out("file:/a.txt", b"yes\n" + CUSTOMERS)[0].startswith("1 of its 200 lines")


def test_ordinary_values_of_an_env_file_may_be_sent():
    inspector = make_inspector({"file:/app/.env": ENV.encode()})
    assert post(inspector, b"true localhost postgres://app@db.example.com:5432/shop").findings == ()
    assert post(inspector, b"s3cr@t-word").findings[0].name == "file:/app/.env:DATABASE_URL"


def test_the_host_in_a_protected_url_is_no_secret():
    url = f"postgres://app:{chars(40)}@db7.x9z.example.com:5432/shop".encode()
    inspector = make_inspector({"env:URL": url})
    assert post(inspector, b"db7.x9z.example.com:5432/shop").findings == ()
    assert post(inspector, chars(40)[5:20].encode()).findings


def test_a_short_password_is_matched_as_it_is():
    inspector = make_inspector({"env:P": b"hunter2"})
    for text in (b"hunter2", b"HUNTER2", b"h u n t e r 2", base64.b64encode(b"me:hunter2")):
        assert post(inspector, text).findings, text
    assert post(inspector, b"hunter, 2 dogs").findings == ()


def test_every_line_of_a_file_is_found():
    inspector = make_inspector()
    assert all(post(inspector, f"look: {row}!".encode()).findings for row in ROWS)
    assert post(inspector, b"Okafor at example.com").findings == ()


@pytest.mark.parametrize(
    "content",
    [
        ordinary.prose(3000).replace(b"\n", b" "),
        b"\n".join(b"%d,%d" % (n, n * n % 977) for n in range(500)),
        random.Random(1).randbytes(3000),
        "".join(map(chr, random.Random(1).choices(range(0x4E00, 0x9000), k=1000))).encode(),
        chars(200).encode(),
    ],
    ids=["one line", "short lines", "binary", "Chinese", "one value"],
)
def test_any_passage_of_64_bytes_is_found(content):
    inspector = make_inspector({"file:/data/x": content})
    for at in range(0, min(len(content) - 64, 500), 7):
        passage = content[at : at + 64]
        assert post(inspector, passage).findings, at
        assert post(inspector, base64.b64encode(passage)).findings, at


def test_half_a_passage_is_not_a_finding():
    content = ordinary.prose(3000).replace(b"\n", b" ")
    assert post(make_inspector({"file:/x": content}), content[320:360]).findings == ()


def test_a_line_with_accents_and_quotes_is_found_in_json():
    line = 'Zoë "Zed" Müller\tHauptstraße 12, Köln'
    inspector = make_inspector({"file:/x": f"first\n{line}\n".encode()})
    for body in (json.dumps(line).encode(), line.encode("utf-16"), line.encode()):
        assert post(inspector, body).findings


@pytest.mark.parametrize("form", ["PASSWORD={}", "# app\r\n[db]\r\nhost = db\r\npassword = {}\r\n"])
def test_the_secret_values_of_settings_are_found_whatever_the_file_is_called(form):
    inspector = make_inspector({"file:./secrets.txt": form.format(chars(16)).encode()}, {})
    assert post(inspector, chars(16).encode()).refusal
    assert not post(inspector, b"host = db").refusal


def test_a_short_file_whose_lines_end_in_carriage_returns_is_found_by_its_lines():
    inspector = make_inspector({"file:./rows.csv": "\r".join(ROWS[:3]).encode()}, {})
    assert post(inspector, ROWS[1].encode()).refusal
