"""Whatever the far end of a mirror answers, a pull writes only plain things, only in the copy.

An input is paragraphs. Each becomes a frame with valid checksums, of the kind in its first byte.
"""

import hashlib
import os
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import patch

from egress.errors import EgressError
from egress.in_container import mirror_wire as wire
from egress.in_container.mirror_wire import FILE, FOLDER, LINK, Entry, Frame, Wire, pack
from egress.workspace.changes import Store
from egress.workspace.mirror import Mirror
from egress.workspace.mirror_far import Identity
from egress.workspace.mirror_state import State, write_state
from egress.workspace.tree import remove
from tests.fuzz.inputs import pieces, scratch
from tests.workspace.mirrors import tree

WORDS = [b"..", b"/", b"../", b"up/", b"\0", b"\n", b"\xff", b"\x0f\xff", b"n" * 256, wire.DRAFT]
LIMIT = 100
MARK = b"m" * 16
OUT = b"../../outside"


def answers(entries, contents=None):
    """A listing, and then each file."""
    frames = [(Frame.FOLDER, wire.IDENTITY.pack(MARK, 1, 1, 1) + b"\0")]
    frames += [(Frame.ENTRY, pack(*each)) for each in entries] + [(Frame.END, b"")]
    for path, data in sorted((contents or {}).items()):
        frames.append((Frame.ENTRY, pack(path, dict(entries)[path])))
        frames.append(
            (Frame.DATA, data) if any(data) else (Frame.HOLE, wire.NUMBER.pack(len(data)))
        )
        frames.append((Frame.SUM, hashlib.sha256(data).digest()))
    return [*frames, (Frame.END, b"")]


def seeds():
    folder, file, link = Entry(FOLDER, 0o755), Entry(FILE, 0o644, 4), Entry(LINK, target=OUT)
    runs = [
        answers([(b"d", folder), (b"d/f", file), (b"h", file)], {b"d/f": b"text", b"h": bytes(4)}),
        answers([(b"up", folder), (b"up/f", file), (b"l", link)], {b"up/f": b"text"}),
        answers([(b"d", folder), (b"d/e", folder), (b"d/e/l", link), (b"up", link)]),
        answers([(b"p", Entry(wire.SPECIAL)), (b"u", Entry(wire.UNREADABLE, target=b"Why"))]),
        answers([(b"big", Entry(FILE, 0o644, 2**40))]),
    ]
    return [b"\n\n".join(bytes([frame + 32]) + data for frame, data in run) for run in runs]


def pull(top, frames):
    """Into a copy with a link that leads out of it. Gives the error, if there is one."""
    store, sent = Store(SimpleNamespace(path=top)), []
    for folder in (store.copy, store.mirror, top / "outside"):
        folder.mkdir(parents=True)
    (store.copy / "up").symlink_to(os.fsdecode(OUT))
    far, before, failure = Wire(iter(()), sent.append), tree(store.copy), None
    for frame in (*frames, (Frame.BYE, b"")):
        far.send(*frame)
    with patch("os.fsync"), patch("time.sleep"):
        write_state(store, State(Identity(MARK, 1, 1), is_filled=True))
        try:
            Mirror(store, lambda: nullcontext((pieces(b"".join(sent)), len)), LIMIT).pull()
        except EgressError as error:
            failure = str(error)
            assert failure.isprintable()
            assert tree(store.copy) == before
    found = tree(store.copy).values()
    assert all(kind != "special" and mode <= 0o777 for kind, mode, *_ in found)
    assert sum(len(state[2]) for state in found if state[0] == "file") <= LIMIT
    beside = {path for path in tree(top) if not path.startswith("workspace/copy/")}
    own = {f"workspace/{name}" for name in ("copy", "mirror", "mirror/state", "mirror/notes.json")}
    assert beside <= {"outside", "workspace", *own}
    return failure


def check(data):
    remove(top := scratch() / "mirror")
    pull(top, [(line[0] % 16, line[1:]) for line in data.split(b"\n\n") if line])
