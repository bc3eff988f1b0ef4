"""However a push is cut up it reads the same, and no ref outside the policy is sent on."""

import gzip
from contextlib import suppress

from egress.git.wire import FLUSH, packet, side_band
from egress.policy.decision import Reason, Refused, refuse
from tests.fuzz.inputs import choose, pieces
from tests.git.test_bodies import GZIP, ONE, blob_id, commands, entry, pack, route

WORDS = [b"0000", b"0001", b"0004", b"ffff", b"\0", b"\n", b"../", b"refs/heads/main", b"push-cert"]
BASE = b"sixteen letters."
DELTA = b"\x10\x14\x90\x08\x05split\x07 insert"
BACK = bytes([len(entry(3, BASE))])
PACK = pack(
    entry(1, b"text"), entry(3, BASE), entry(6, DELTA, BACK), entry(7, DELTA, blob_id(BASE))
)
PUSH = commands("refs/heads/agent/x", "refs/heads/agent/y") + PACK
OPTIONS = commands(capabilities="report-status push-options") + packet(b"note") + FLUSH + PACK
FETCH = packet(b"command=fetch\n") + b"0001" + packet(f"want {ONE} agent=x\n".encode()) + FLUSH
REPORT = packet(b"unpack ok\n") + packet(b"ok refs/heads/agent/x\n") + FLUSH


def seeds():
    shallow = packet(f"shallow {ONE}\n".encode()) + PUSH
    bodies = [(0, PUSH), (0, OPTIONS), (0, shallow), (0, FLUSH), (1, gzip.compress(PUSH, mtime=0))]
    bodies += [(2, DELTA), (3, FETCH), (4, side_band(REPORT) + FLUSH), (4, REPORT)]
    return [bytes([kind]) + body for kind, body in bodies]


def check(data):
    kind, body = choose((push, packed_push, delta, fetch, report), data)
    kind(body)


def carried(found, parts):
    """What the server gets, and whether that is all of it."""
    upload, sent = found.upload(), b""
    try:
        for part in parts:
            list(upload.feed(part))
            sent += upload.release()
        return sent + upload.finish(), True
    except Refused as refused:
        found.refusal(refused.decision)
        return sent, False
    finally:
        list(found.events())


def push(body, headers=()):
    sent, whole = carried(route(headers=headers), [body])
    again, whole_again = carried(route(headers=headers), pieces(body))
    assert whole == whole_again
    assert not whole or sent == again
    while sent and (length := int(sent[:4], 16)):
        line, sent = sent[4:length].partition(b"\0")[0], sent[length:]
        if not line.startswith(b"shallow "):
            assert line.split(b" ", 2)[2].startswith(b"refs/heads/agent/")
            assert b".." not in line


def packed_push(body):
    push(body, GZIP)


def delta(body):
    """A mutated input would never get past zlib's checksum."""
    push(commands() + pack(entry(3, BASE), entry(7, body, blob_id(BASE))))


def fetch(body):
    sent, whole = carried(route("git-upload-pack"), [body])
    again, whole_again = carried(route("git-upload-pack"), pieces(body))
    assert whole == whole_again
    assert not whole or sent == again


def report(body):
    found = route()
    carried(found, [PUSH])
    _, download = found.incoming(200, ())
    with suppress(Refused):
        assert b"".join([*map(download.feed, pieces(body)), *download.finish()]) == body
    found.refusal(refuse(Reason.LEAK, "a leak").decision)
    assert len(list(found.events())) == 2
