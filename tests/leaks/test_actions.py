import base64
import gzip
import json
from urllib.parse import parse_qs, urlencode

import pytest

from egress.leaks.inspector import Terms
from egress.records import Finding
from tests.leaks import matrix, samples
from tests.leaks.samples import DUMMY, REAL, RECORD, REDACT, TOKEN, make_inspector, post

JSON = {b"Content-Type": b"application/json"}
TEXT = TOKEN.decode()


@pytest.mark.parametrize("action", ["block", "stop"])
def test_a_refusal_names_what_and_where_and_never_the_text(action):
    inspection = post(make_inspector(), base64.b64encode(DUMMY), Terms(action, False))
    assert inspection.findings == (Finding("dummy", "API_TOKEN", "body", "base64", "blocked"),)
    assert inspection.refusal.message == (
        "The request's body holds the dummy of API_TOKEN, disguised (base64)."
    )


def test_record_sends_it_as_it_is():
    inspection = post(make_inspector(), REAL, RECORD)
    assert (inspection.body, inspection.refusal) == (REAL, None)
    assert inspection.findings == (Finding("credential", "API_TOKEN", "body", "plain", "sent"),)


def test_what_is_refused_anyway_is_recorded_as_blocked():
    inspection = post(make_inspector(), DUMMY, Terms("record", False, refused=True))
    assert [finding.outcome for finding in inspection.findings] == ["blocked"]


@pytest.mark.parametrize(
    "secret",
    [
        TEXT,
        REAL.decode(),
        samples.private_key().strip(),
        samples.ROWS[5],
        base64.b64encode(TOKEN).decode(),
        base64.b64encode(b"k=" + REAL).decode(),
        base64.b64encode(gzip.compress(TOKEN)).decode(),
        " ".join(samples.PASSWORD.decode()),
        matrix.under(["percent"], TOKEN).decode(),
    ],
)
@pytest.mark.parametrize("gap", [" ", '"', "é", "\\ ", "\t"])
def test_redacting_keeps_json_valid_and_the_rest_as_it_was(secret, gap):
    body = json.dumps({"n": 1, "text": f"say{gap}{secret}{gap}now"}).encode()
    inspection = post(make_inspector(), body, REDACT, headers=JSON)
    assert json.loads(inspection.body) == {"n": 1, "text": f"say{gap}[REDACTED]{gap}now"}
    assert {finding.outcome for finding in inspection.findings} == {"redacted"}


def test_redacting_keeps_a_form_and_a_query_valid():
    form = urlencode({"a": "1", "text": f"x: {TEXT}\n{samples.private_key()}", "b": "2"})
    headers = {b"Content-Type": b"application/x-www-form-urlencoded"}
    inspection = post(make_inspector(), form.encode(), REDACT, headers=headers, query=form)
    fields = {"a": ["1"], "text": ["x: [REDACTED]\n[REDACTED]\n"], "b": ["2"]}
    assert parse_qs(inspection.body.decode()) == fields
    assert parse_qs(inspection.request.query)["text"] == ["x: REDACTED\nREDACTED\n"]


def test_redacting_keeps_multipart_valid():
    sent, wanted = (matrix.PLACES["multipart"](text) for text in (TOKEN, b"[REDACTED]"))
    assert post(make_inspector(), sent.body, REDACT, headers=sent.headers).body == wanted.body


def test_a_header_is_redacted():
    inspection = post(make_inspector(), b"", REDACT, headers={b"X-Note": b"see " + TOKEN})
    assert inspection.request.headers == ((b"X-Note", b"see [REDACTED]"),)


def test_binary_data_keeps_its_length():
    body = matrix.tarred(TOKEN)
    redacted = post(make_inspector(), body, REDACT).body
    assert redacted == body.replace(TOKEN, b"[REDACTED]".ljust(len(TOKEN), b"*"))


def test_a_gzip_body_is_redacted_and_compressed_again():
    body = gzip.compress(json.dumps([TEXT, DUMMY.decode()]).encode())
    inspection = post(make_inspector(), body, REDACT, headers={b"Content-Encoding": b"gzip"})
    assert json.loads(gzip.decompress(inspection.body)) == ["[REDACTED]", DUMMY.decode()]


@pytest.mark.parametrize(
    "fields",
    [
        {"body": matrix.zipped(TOKEN)},
        {"body": b'{"%s": {"%s": 1}}' % (REAL[:20], REAL[20:])},
        {"body": b"", "path": f"/{TEXT}"},
        {"body": b"", "headers": {TOKEN: b"1"}},
    ],
)
def test_what_cannot_be_redacted_is_blocked(fields):
    inspection = post(make_inspector(), terms=REDACT, **fields)
    assert inspection.refusal.message.endswith("where it cannot be redacted.")
    assert {finding.outcome for finding in inspection.findings} == {"blocked"}


def test_under_redact_a_dummy_is_recorded_and_left_alone_turn_after_turn():
    inspector = make_inspector()
    body = json.dumps({"history": f"API_TOKEN={DUMMY.decode()}\nor {DUMMY[:18].decode()}"}).encode()
    for _ in range(3):
        inspection = post(inspector, body, REDACT)
        assert (inspection.body, inspection.refusal) == (body, None)
        assert inspection.findings == (Finding("dummy", "API_TOKEN", "body", "plain", "sent"),)
    assert post(inspector, DUMMY[10:18]).refusal is None


def test_a_token_that_touches_a_dummy_is_still_redacted():
    assert post(make_inspector(), DUMMY + TOKEN, REDACT).body == DUMMY + b"[REDACTED]"


def test_a_registry_can_vouch_for_a_token_in_a_url_but_not_for_a_dummy():
    inspector, vouched = make_inspector(), Terms("block", False, vouched=True)
    assert post(inspector, b"", vouched, query=f"t={TEXT}").refusal is None
    assert post(inspector, b"", vouched, query=f"t={DUMMY.decode()}").refusal
    assert post(inspector, TOKEN, vouched).refusal


@pytest.mark.parametrize("escaped", [False, True])
def test_a_dummy_in_a_long_chat_does_not_shield_a_token_beside_it(escaped):
    dummy = b"".join(b"\\u%04x" % byte for byte in DUMMY) if escaped else DUMMY
    chat = b'{"a": "%s\\n%s", "b": "%%s"}' % (b"some talk " * 200, dummy)
    inspector = make_inspector()
    alone = post(inspector, chat % b"", REDACT)
    assert [(each.kind, each.outcome) for each in alone.findings] == [("dummy", "sent")]
    assert alone.findings[0].encoding == ("json" if escaped else "plain")
    assert post(inspector, chat % TOKEN, REDACT).body == chat % b"[REDACTED]"
