"""What is scanned and what is sent on, for fetches and pushes built by hand."""

import gzip
import hashlib
import random
import tracemalloc
import zlib

import pytest
from cachetools import LRUCache

from egress.git import objects
from egress.git import pack as git_pack
from egress.git.section import GitSection
from egress.git.wire import FLUSH, packet, side_band
from egress.policy.decision import Reason, Refused, refuse
from egress.policy.model import Repository
from egress.policy.normalise import request_for
from egress.policy.parts import PartEnd

URL = "https://git.example.com/acme/shop"
ZERO, ONE = "0" * 40, "1" * 40
GZIP = ((b"Content-Encoding", b"gzip"),)


def route(service="git-receive-pack", headers=(), **fields):
    section = GitSection([Repository(url=URL, **({"push": ("agent/*",)} | fields))])
    return section.route(request_for("POST", f"{URL}/{service}", headers))


def entry(kind, data, base=b"", size=None):
    size = len(data) if size is None else size
    head, size = [kind << 4 | size & 15], size >> 4
    while size:
        head[-1] |= 128
        head.append(size & 127)
        size >>= 7
    return bytes(head) + base + zlib.compress(data)


def number(value):
    """As a delta has its two sizes."""
    return bytes([value & 127 | 128]) + number(value >> 7) if value > 127 else bytes([value])


def delta(base, *steps):
    """A step is bytes to insert, or the start and the length of what to copy."""
    size, body = 0, b""
    for step in steps:
        if isinstance(step, bytes):
            size, body = size + len(step), body + bytes([len(step)]) + step
        else:
            size += step[1]
            body += b"\xff" + step[0].to_bytes(4, "little") + step[1].to_bytes(3, "little")
    return number(len(base)) + number(size) + body


def blob_id(data, digest=hashlib.sha1):
    return digest(b"blob %d\0" % len(data) + data).digest()


def pack(*entries, digest=hashlib.sha1):
    data = b"PACK\0\0\0\2" + len(entries).to_bytes(4) + b"".join(entries)
    return data + digest(data).digest()


def commands(*refs, new=ONE, old=ZERO, capabilities="report-status side-band-64k"):
    lines = [f"{old} {new} {ref}" for ref in refs or ["refs/heads/agent/x"]]
    lines[0] += f"\0 {capabilities}"
    return b"".join(packet(line.encode()) for line in lines) + FLUSH


def content(items):
    return b"".join(b"|" if isinstance(item, PartEnd) else item for item in items)


def carry(found, body, step=None):
    """What the scanner saw, and what the server got."""
    upload, scanned, sent = found.upload(), bytearray(), bytearray()
    for at in range(0, len(body), step or len(body) or 1):
        scanned += content(upload.feed(body[at : at + (step or len(body))]))
        sent += upload.release()
    return bytes(scanned), bytes(sent + upload.finish())


def reason_for(found, body):
    with pytest.raises(Refused) as refused:
        carry(found, body)
    return refused.value.decision.reason


@pytest.mark.parametrize("step", [None, 1, 7])
@pytest.mark.parametrize(("digest", "size"), [(hashlib.sha1, 20), (hashlib.sha256, 32)])
def test_each_object_is_scanned_whole_and_a_delta_is_rebuilt_first(step, digest, size):
    file, second = b"key = prefix-xxxx", b"key = prefix-1234"
    data = pack(
        entry(1, b"a message"),
        entry(3, b""),
        entry(3, file),
        entry(6, delta(file, (0, 13), b"12", b"34"), bytes([len(entry(3, file))])),
        entry(7, delta(second, (6, 11), b"56"), blob_id(second, digest)),
        digest=digest,
    )
    head = commands(
        new="1" * 2 * size,
        old="0" * 2 * size,
        capabilities=f"report-status object-format={digest().name}",
    )
    scanned, sent = carry(route(), head + data, step)
    parts = (b"a message", b"", file, second, b"prefix-123456", data[-size:])
    assert scanned.endswith(b"|" + b"|".join(parts) + b"|")
    assert b"refs/heads/agent/x" in scanned
    assert sent.endswith(FLUSH + data)


@pytest.mark.parametrize(
    ("ref", "new", "fields", "allowed"),
    [
        ("refs/heads/agent/x", ONE, {}, True),
        ("refs/heads/agent/x/y", ONE, {}, True),
        ("refs/heads/agent-x", ONE, {}, False),
        ("refs/heads/Agent/x", ONE, {}, False),
        ("refs/tags/agent/x", ONE, {}, False),
        ("refs/for/refs/heads/agent/x", ONE, {}, False),
        ("refs/tags/v1", ONE, {"push": ("*",)}, False),
        ("refs/tags/v1", ONE, {"push": ("refs/tags/v*",)}, True),
        ("refs/heads/agent/x", ZERO, {}, False),
        ("refs/heads/agent/x", ZERO, {"delete": ("agent/*",)}, True),
        ("refs/heads/old", ONE, {"delete": ("old",)}, False),
    ],
)
def test_only_named_refs_may_change(ref, new, fields, allowed):
    body = commands(ref, new=new) + (pack() if new == ONE else b"")
    if allowed:
        assert ref.encode() in carry(route(**fields), body)[1]
    else:
        assert reason_for(route(**fields), body) == Reason.REF_NOT_ALLOWED


def test_one_forbidden_ref_holds_back_the_whole_push_which_is_still_scanned_and_recorded():
    found, scanned = route(), []
    noise = random.Random(1).randbytes(200_000)
    body = packet(f"shallow {ONE}".encode()) + commands("refs/heads/agent/x", "refs/heads/main")
    upload = found.upload()
    with pytest.raises(Refused, match="refs/heads/main may not be pushed"):
        scanned.extend(upload.feed(body + pack(entry(3, noise))))
    assert upload.release() == b""
    assert noise in content(scanned)
    assert [(push.ref, push.accepted) for push in found.events()] == [
        ("refs/heads/agent/x", False),
        ("refs/heads/main", False),
    ]


def test_the_end_of_a_push_is_held_until_the_body_has_ended():
    upload = route(delete=("agent/*",)).upload()
    list(upload.feed(commands(new=ZERO, old=ONE)))
    assert upload.release() == b""
    assert b"refs/heads/agent/x" in upload.finish()


def test_a_push_holds_back_a_whole_block_of_zstd_which_the_scanner_cannot_read_before_its_end():
    noise = random.Random(3).randbytes(400_000)
    body = commands() + pack(entry(3, noise))
    upload = route().upload()
    list(upload.feed(body[:-1000]))
    assert 0 < len(upload.release()) < len(body) - 1000 - 128 * 1024


def test_the_empty_probe_passes_and_records_nothing():
    found = route()
    assert carry(found, FLUSH)[1] == FLUSH
    assert (list(found.events()), found.notice()) == ([], None)


def test_free_text_in_a_push_is_scanned_and_dropped():
    head = commands(capabilities="report-status push-options agent=one session-id=two three")
    scanned, sent = carry(route(), head + packet(b"four") + FLUSH + pack())
    for word in (b"one", b"two", b"three", b"four", b"push-options"):
        assert word in scanned
        assert word not in sent
    assert sent.endswith(b"egress" + FLUSH + pack())


def certificate(ref):
    lines = ["push-cert\0 report-status", "pusher note\n", "\n", f"{ZERO} {ONE} {ref}\n", "sig\n"]
    return b"".join(packet(line.encode()) for line in [*lines, "push-cert-end\n"]) + FLUSH + pack()


def test_a_certificates_refs_are_judged_and_its_text_is_scanned_and_dropped():
    scanned, sent = carry(route(), certificate("refs/heads/agent/x"))
    assert b"note" in scanned
    assert sent == carry(route(), commands(capabilities="report-status") + pack())[1]
    assert reason_for(route(), certificate("refs/heads/main")) == Reason.REF_NOT_ALLOWED


def test_a_report_is_asked_for_even_if_the_client_wants_none():
    assert b"report-status" in carry(route(), commands(capabilities="") + pack())[1]


@pytest.mark.parametrize("banded", [True, False])
def test_accepted_is_what_the_server_reported(banded):
    found = route()
    refs = ("refs/heads/agent/a", "refs/heads/agent/b")
    carry(found, commands(*refs, capabilities="report-status" + " side-band-64k" * banded) + pack())
    lines = (b"unpack ok\n", b"ok refs/heads/agent/a\n", b"ng refs/heads/agent/b hook\n")
    report = b"".join(map(packet, lines)) + FLUSH
    if banded:
        report = packet(b"\2" + packet(b"ok refs/heads/agent/b\n")) + side_band(report) + FLUSH
    assert "may have been accepted" in found.notice()
    download = found.incoming(200, ())[1]
    assert b"".join(download.feed(bytes([byte])) for byte in report) == report
    assert [push.accepted for push in found.events()] == [True, False]
    assert found.notice() is None


@pytest.mark.parametrize("banded", [True, False])
def test_a_refusal_is_a_report_in_the_framing_that_the_client_asked_for(banded):
    found = route()
    carry(found, commands(capabilities="report-status" + " side-band-64k" * banded) + pack())
    reply = found.refusal(refuse(Reason.LEAK, "it holds\na token").decision)
    line = b"ng refs/heads/agent/x Egress refused this push (leak): it holds a token\n"
    report = packet(b"unpack ok\n") + packet(line) + FLUSH
    assert (reply.status, reply.body) == (200, side_band(report) + FLUSH if banded else report)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"text",
        b"0003",
        b"+004",
        b"0001",
        FLUSH + pack(),
        commands()[:-4],
        commands(),
        commands() + b"not a pack at all",
        commands() + pack()[:-1],
        commands() + pack() + b"more",
        commands() + pack(entry(5, b"x")),
        commands() + pack(entry(3, b"long", size=1)),
        commands() + pack(entry(3, b"short", size=99)),
        commands() + pack(b"\xff" * 60),
        *(
            commands() + pack(entry(3, b"x"), entry(7, broken, blob_id(b"x")))
            for broken in (
                b"\1\1\0",
                b"\1\1\x09cut",
                b"\2\1\1y",
                b"\1\2\x90\2",
                b"\1\2\1y",
                b"\x81",
            )
        ),
        commands() + pack(entry(3, b"x"), entry(6, b"\1\1\1y", b"\1")),
        commands("refs/heads/agent/x", "refs/heads/agent/x") + pack(),
        commands("refs/heads/agent/../main") + pack(),
        commands("refs/heads/agent/x\nrefs/heads/main") + pack(),
        commands(new="1" * 64) + pack(),
    ],
    ids=range(26),
)
def test_a_broken_push_is_refused(body):
    assert reason_for(route(), body) in (Reason.MALFORMED_REQUEST, Reason.UNINSPECTABLE)


def test_a_large_object_is_unpacked_in_bounded_memory():
    body = commands() + pack(entry(3, bytes(40 * 2**20)))
    tracemalloc.start()
    total = sum(len(content([piece])) for piece in route().upload().feed(body))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total > 40 * 2**20
    assert peak < 4 * 2**20


def test_a_pack_that_is_a_bomb_is_refused(monkeypatch):
    monkeypatch.setattr(git_pack, "FREE_BYTES", 2**20)
    assert reason_for(route(), commands() + pack(entry(3, bytes(2**23)))) == Reason.UNINSPECTABLE


def test_nothing_of_a_thin_packs_delta_is_sent():
    noise = random.Random(1).randbytes(200_000)
    thin = entry(
        7, delta(b"x", *(noise[at : at + 100] for at in range(0, 200_000, 100))), b"i" * 20
    )
    upload = route().upload()
    with pytest.raises(Refused, match=r"thin.*--no-thin"):
        list(upload.feed(commands() + pack(thin)))
    assert upload.release() == b""


def test_a_delta_is_held_until_it_has_been_rebuilt():
    noise = random.Random(1).randbytes(300_000)
    long = delta(b"x", *(noise[at : at + 100] for at in range(0, 300_000, 100)))
    body = commands() + pack(entry(3, b"x"), entry(7, long, blob_id(b"x")))
    upload = route().upload()
    assert noise[:100] not in content(upload.feed(body[:-1000]))
    assert upload.release() == b""
    assert noise in content(upload.feed(body[-1000:]))
    assert noise[:100] in upload.release()


def test_chains_of_random_deltas_are_rebuilt_even_when_nothing_is_cached(monkeypatch):
    monkeypatch.setattr(objects, "_cache", LRUCache(1))
    chance = random.Random(2)
    versions = [chance.randbytes(70_000)]
    entries = [entry(3, versions[0])]
    for _ in range(60):
        base = chance.choice(versions)
        cut, new = chance.randrange(1, len(base) - 1), chance.randbytes(chance.randint(1, 127))
        steps = delta(base, (cut, len(base) - cut), new, (0, cut))
        entries.append(entry(7, steps, blob_id(base)))
        versions.append(base[cut:] + new + base[:cut])
    assert b"|".join(versions) in carry(route(), commands() + pack(*entries), 5000)[0]


def test_what_is_kept_for_deltas_is_bounded_and_a_forgotten_base_is_refused(monkeypatch):
    monkeypatch.setattr(objects, "MAX_KEPT", 2**20)
    chance = random.Random(3)
    files = [chance.randbytes(300_000) for _ in range(30)]
    whole = [entry(3, file) for file in files]
    near, far = (entry(7, delta(f, (0, 9), b"new"), blob_id(f)) for f in (files[-1], files[0]))
    body, upload = commands() + pack(*whole, near), route().upload()
    tracemalloc.start()
    for at in range(0, len(body), 2**16):
        last = content(upload.feed(body[at : at + 2**16]))
        upload.release()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (files[-1][:9] + b"new" in last, peak < 4 * 2**20) == (True, True)
    with pytest.raises(Refused, match="beyond the 1 MiB that are kept"):
        carry(route(), commands() + pack(*whole, far), 2**16)


@pytest.mark.parametrize(
    ("copies", "count", "limit"), [(101, 1, "over 100 MiB"), (1, 20, "1,000 times its size")]
)
def test_deltas_that_make_too_much_are_refused(monkeypatch, copies, count, limit):
    monkeypatch.setattr(objects, "FREE_REBUILT", 2**20)
    base = bytes(2**20)
    grown = entry(7, delta(base, *[(0, 2**20)] * copies), blob_id(base))
    with pytest.raises(Refused, match=limit):
        carry(route(), commands() + pack(entry(3, base), *[grown] * count))


def test_a_pack_with_too_many_objects_is_refused():
    with pytest.raises(Refused, match="more than 1,000,000 objects"):
        carry(route(), commands() + b"PACK\0\0\0\2" + (git_pack.MAX_OBJECTS + 1).to_bytes(4))


@pytest.mark.parametrize("step", [1, 1000])
@pytest.mark.parametrize(
    ("listed", "changed"),
    [(b"\0atomic\n", b"\0no-thin atomic\n"), (b"\0atomic no-thin\n", b"\0atomic no-thin\n")],
)
def test_the_list_of_refs_asks_for_a_pack_that_is_not_thin(step, listed, changed):
    def refs(capabilities):
        lines = f"{ONE} refs/heads/a".encode() + capabilities, f"{ONE} refs/heads/b\n".encode()
        return (
            packet(b"# service=git-receive-pack\n") + FLUSH + b"".join(map(packet, lines)) + FLUSH
        )

    def passed(body):
        section = GitSection([Repository(url=URL, push=("x",))])
        found = section.route(request_for("GET", f"{URL}/info/refs?service=git-receive-pack"))
        download = found.incoming(200, ())[1]
        parts = [download.feed(body[at : at + step]) for at in range(0, len(body), step)]
        return b"".join([*parts, *download.finish()])

    assert passed(refs(listed)) == refs(changed)
    assert passed(b"<p>Sign in</p>") == b"<p>Sign in</p>"


def test_a_damaged_push_is_refused_or_sent_with_only_allowed_refs():
    rng = random.Random(4)
    text = b"text" * 20
    good = commands() + pack(entry(3, text), entry(7, delta(text, (0, 8), b"ab"), blob_id(text)))
    passed = 0
    for _ in range(1500):
        body, found = bytearray(good), route()
        at = rng.randrange(len(body))
        body[at : at + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
        try:
            sent = carry(found, bytes(body), rng.choice([None, 5]))[1]
        except Refused:
            continue
        passed += 1
        assert all(push.ref.startswith("refs/heads/agent/") for push in found.events())
        assert carry(route(), sent)[1].endswith(sent[-30:])
    assert 0 < passed < 1500


FETCHES = [
    packet(f"want {ONE} ofs-delta agent=note session-id=note\n".encode()) + FLUSH,
    b"".join(map(packet, (b"command=fetch", b"agent=note", b"server-option=note")))
    + b"0001"
    + packet(f"want {ONE}\n".encode())
    + FLUSH,
    packet(f"want {ONE} note\n".encode()) + FLUSH + packet(b"note\n") + packet(b"done\n"),
    b"".join(map(packet, (f"have {ONE}".encode(), b"have note", b"ref-prefix a\nnote"))) + FLUSH,
]


@pytest.mark.parametrize("body", FETCHES, ids=["v0", "v2", "unknown", "misshapen"])
@pytest.mark.parametrize("step", [None, 1])
def test_free_text_in_a_fetch_is_scanned_and_dropped_gzipped_or_not(body, step):
    scanned, sent = carry(route("git-upload-pack"), body, step)
    assert scanned.count(b"note") == 2
    assert b"note" not in sent
    assert ONE.encode() in sent
    assert carry(route("git-upload-pack", GZIP), gzip.compress(body), step) == (scanned, sent)


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        (GZIP, gzip.compress(FLUSH)[:-2]),
        (GZIP, gzip.compress(FLUSH) + b"more"),
        (GZIP, FLUSH),
        (GZIP, gzip.compress(packet(b"x" * 60_000) * 600, 1)),
        (((b"Content-Encoding", b"br"),), FLUSH),
    ],
    ids=["cut", "trailing", "not gzip", "bomb", "unknown"],
)
def test_a_fetch_that_cannot_be_unpacked_is_refused(headers, body):
    assert reason_for(route("git-upload-pack", headers), body) == Reason.UNINSPECTABLE
