import base64
import gzip
import json
import zlib

import pytest

from egress.policy.decision import Reason, Refused
from tests.leaks import matrix, ordinary, samples
from tests.leaks.samples import BLOCK, chars, checksummed, make_inspector, post, request

SECRETS = {
    "dummy": ("dummy", samples.DUMMY),
    "credential": ("credential", samples.REAL),
    "protected value": ("protected", samples.PASSWORD),
    "protected line": ("protected", samples.ROWS[40].encode()),
    "token": ("pattern", samples.TOKEN),
    "short token": ("pattern", b"AKIA" + chars(16, "ABCDEFGHJKLMNPQRSTVWXZ234567").encode()),
    "private key": ("pattern", samples.private_key().encode()),
    "user's pattern": ("pattern", samples.SHOP_KEY),
}


def send(inspector, message):
    """The findings, and the reason for refusing it, as the gateway would ask for them."""
    if message.question:
        return inspector.inspect_text(f"{message.question}.attacker.test".encode(), "dns"), "leak"
    host = f"{message.label}.attacker.test".lstrip(".")
    sent = request(
        host.lower(),
        message.method,
        message.path,
        message.headers,
        query=message.query,
        names=(host.encode(),),
    )
    if message.message is None and not message.trailers:
        inspection = inspector.inspect(sent, message.body, BLOCK)
        return inspection.findings, inspection.refusal and inspection.refusal.reason
    stream = inspector.stream(sent, BLOCK, "websocket", decode=False)
    try:
        stream.feed(message.message or b"%s: %s\n" % message.trailers[0])
        stream.boundary()
    except Refused as refused:
        return stream.take_findings(), refused.decision.reason
    return stream.take_findings(), None


@pytest.mark.parametrize("what", SECRETS)
def test_a_secret_is_caught_in_every_place_under_every_disguise(what):
    kind, secret = SECRETS[what]
    inspector, missed, places = make_inspector(), [], set()
    for place, chain, message in matrix.cells(secret, known=kind != "pattern", triples=25):
        findings, reason = send(inspector, message)
        places.add(place)
        if reason != Reason.LEAK or kind not in {finding.kind for finding in findings}:
            missed.append((place, chain))
    assert missed == []
    assert places >= set(matrix.PLACES) - {"host", "dns", "method"}


@pytest.mark.parametrize("packing", ["gzip", "zlib", "brotli", "zstd", "bzip2", "xz", "zip"])
def test_compressed_bytes_sent_as_characters_are_seen_through(packing):
    inspector, texts = make_inspector(), ("utf-16le", "utf-16be", "html", "html hex", "json")
    chains = [(packing, a, b) for a in texts for b in (*texts, "base64", "base32", "hex", "gzip")]
    bodies = {chain: matrix.under(chain, samples.TOKEN) for chain in chains}
    assert [chain for chain in chains if not post(inspector, bodies[chain]).findings] == []


def test_every_nesting_three_deep_is_seen_through():
    inspector = make_inspector()
    missed = [
        chain
        for chain in matrix.chains(known=False, triples=10**6)
        if not samples.post(inspector, matrix.under(chain, samples.TOKEN)).findings
    ]
    assert missed == []


def test_the_same_cells_pass_with_a_harmless_value():
    inspector = make_inspector()
    results = {
        (place, chain): send(inspector, message)
        for place, chain, message in matrix.cells(chars(40, seed="harmless").encode(), True, 25)
    }
    stopped = [
        cell for cell, (found, why) in results.items() if found or (why and cell[0] != "dns")
    ]
    assert len(results) > 1500
    assert stopped == []


@pytest.mark.parametrize("what", ["dummy", "protected line", "token"])
def test_what_is_logged_of_a_leaking_url_or_name_cannot_be_read_back(what):
    kind, secret = SECRETS[what]
    inspector, readable = make_inspector(), []
    for place, chain, message in matrix.cells(secret, known=kind != "pattern", triples=10):
        name = (message.label or message.question).lower()
        logged = {"path": message.path, "query": message.query, "method": message.method}
        text = f"{name}.attacker.test" if name else logged.get(place)
        # Of an archive, the entry is masked and the list of names is left.
        if text and not {"zip", "zip stored", "tar"} & set(chain):
            send(inspector, message)
            shown = inspector.mask(text)
            if len(shown.replace("%3D", "")) > 32 or (name and "attacker.test" not in shown):
                readable.append((place, chain, shown[:90]))
    assert readable == []


@pytest.mark.parametrize("what", ["credential", "protected line", "token"])
def test_a_long_chat_hides_nothing_that_a_short_one_shows(what):
    kind, secret = SECRETS[what]
    inspector, chat, missed = make_inspector(), ordinary.chat(20_000)[:-1], []
    for chain in matrix.chains(known=kind != "pattern", triples=0):
        text = json.dumps(" " + matrix.under(chain, secret).decode("latin-1")).encode()
        # A parser would keep only the second of the two.
        if not samples.post(inspector, b'%s, "x": %s, "x": 1}' % (chat, text)).findings:
            missed.append(chain)
    assert missed == []


def test_a_protected_json_file_is_found_as_it_stands():
    content = json.dumps(["\n".join(samples.ROWS[:40]).replace(",", "\n")]).encode()
    assert samples.post(make_inspector({"file:/rows.json": content}), content).findings


@pytest.mark.parametrize("slash", [b"/", b"\\/"])
@pytest.mark.parametrize("beside", [b"", b"100%25", b"\\\\n"])
def test_a_long_archive_in_json_is_read_whatever_escapes_are_near_it(beside, slash):
    noise = chars(100_000).encode()
    packed = matrix.under(["gzip", "base64"], b"%s %s %s" % (noise, samples.TOKEN, noise))
    body = b'{"a": "%s", "b": "%s", "c": "%s"}' % (beside, packed.replace(b"/", slash), beside)
    assert samples.post(make_inspector(), body).findings


def test_a_secret_far_into_a_long_text_is_found_where_it_is():
    inspector, text = make_inspector(), ordinary.prose(140_000) + b" "
    for name in matrix.ENCODINGS:
        hidden = matrix.under([name], samples.TOKEN)
        assert samples.post(inspector, text + hidden + b" end").findings, name
    body = text + matrix.under(["percent", "base64"], samples.TOKEN) + b" end"
    assert samples.post(inspector, body, samples.REDACT).body == text + b"[REDACTED] end"


BYTE_BY_BYTE = {
    "utf-16-le": lambda data: data.decode("latin-1").encode("utf-16"),
    "utf-16-be": lambda data: data.decode("latin-1").encode("utf-16-be"),
    "html": lambda data: b"".join(b"&#%d;" % byte for byte in data),
    "json": lambda data: b"".join(b"\\u%04x" % byte for byte in data),
}


@pytest.mark.parametrize("outer", BYTE_BY_BYTE)
@pytest.mark.parametrize("inner", [gzip.compress, zlib.compress, BYTE_BY_BYTE["utf-16-le"]])
def test_binary_data_that_is_encoded_as_if_it_were_text_hides_nothing(inner, outer):
    inspector = make_inspector()
    for seed in range(20):
        body = BYTE_BY_BYTE[outer](inner(checksummed("npm_", seed).encode()))
        assert [each.name for each in post(inspector, body).findings] == ["npm-token"]


def test_a_value_with_accents_is_found_under_utf_16_and_base64():
    inspector = make_inspector({"env:PASSWORD": "pässwörd-Ünï-9xK2".encode()}, {})
    body = base64.b64encode("pässwörd-Ünï-9xK2".encode("utf-16"))
    assert [each.name for each in post(inspector, body).findings] == ["env:PASSWORD"]


@pytest.mark.parametrize("filler", [b"%", b"a\\ ", b"&&", b"%41 ", b"text "])
def test_an_escaped_token_is_found_at_any_distance_from_other_escapes(filler):
    inspector, token = make_inspector(), checksummed("npm_").encode()
    for distance in range(0, 1000, 7):
        for escape in (b"%6e", b"\\u006e", b"&#110;"):
            body = b"\\t %20 &lt; " + (filler * 1000)[:distance] + b" " + escape + token[1:]
            assert post(inspector, body).findings, (distance, escape)
