import errno
import mmap
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import tracemalloc
import unicodedata
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from msgspec.structs import replace

from egress.errors import EgressError
from egress.in_container import mirror_wire as wire
from egress.in_container.mirror_wire import FILE, FOLDER, LINK, Entry, Frame
from egress.policy.model import Policy, SandboxSettings
from egress.workspace.changes import NOT_PULLED, TOO_LARGE, Store, stamp
from egress.workspace.collect import collect
from egress.workspace.mirror import FolderLost, Mirror
from egress.workspace.mirror_notes import give_up, is_pull_owed, read_notes
from egress.workspace.mirror_pull import SAME_NAME
from egress.workspace.tree import remove
from tests.fuzz.targets import mirror as hostile
from tests.workspace.conftest import Workspace
from tests.workspace.mirrors import Pair, Pipe, tree

NOBODY = 65534
PROJECT = """
    git init -q . && mkdir -p src old/sub empty && echo 1 > src/a && echo 2 > src/b
    echo 3 > old/sub/c && echo 4 > becomes-folder && echo 5 > becomes-pipe && echo 6 > same
    ln -s src/a link && git add -A && git commit -qm first
"""
WORK = f"""
    touch -r src/a time && echo 9 > src/a && touch -r time src/a && chmod +x src/b
    rm -r old becomes-folder link && echo now > old && mkdir becomes-folder new-empty
    echo in > becomes-folder/f && ln -s "$OUTSIDE" link && ln src/b hard && echo more >> hard
    echo odd > $'\\xff\\n' && truncate -s 3M sparse && echo end >> sparse && touch same
    git add -A && git commit -qm second
    echo s > setuid && chmod 6755 setuid && mkdir shut && echo x > shut/f && chmod 0 shut/f shut
    rm becomes-pipe && mkfifo becomes-pipe && mkdir -p {"d/" * 130}
"""


@pytest.fixture
def pair(tmp_path):
    return Pair(tmp_path)


def started(space, script):
    space.user(script)
    space.start()
    pair = Pair(space.top, Store(getattr(space, "named", None) or space.folder))
    pair.push()
    space.copy = pair.far
    return pair


def stamps(root):
    return {path: stamp(path.lstat()) for path in root.rglob("*") if path.is_file()}


def test_collect_finds_what_it_would_have_found_through_a_bind_mount(space):
    pair = started(space, PROJECT)
    (space.top / "bound").mkdir()
    bound = Workspace(space.top / "bound")
    bound.source, bound.outside = space.source, space.outside
    expected = bound.run(WORK).changes

    space.workload(WORK)
    pair.pull(final=True)
    assert (pair.copy / "sparse").stat().st_blocks * 512 < 2**20
    assert (pair.copy / "setuid").stat().st_mode & 0o7777 == 0o755
    found = collect(space.folder).changes

    assert len(found.changes) > 130
    assert found.changes == expected.changes
    # Their commits were made at different times, so their hashes may differ.
    assert [replace(b, sha256="") for b in found.bundles] == [
        replace(b, sha256="") for b in expected.bundles
    ]
    assert [b.commits for b in found.bundles] == [1]
    assert len(found.skipped) == 2
    assert [(p, why.removesuffix(NOT_PULLED)) for p, why in found.skipped] == [*expected.skipped]
    assert not pair.copy.exists()
    assert not pair.store.mirror.exists()
    assert not any(space.outside.iterdir())


def test_only_changes_travel_in_a_fixed_number_of_turns_and_other_files_keep_their_stamps(pair):
    for number in range(2000):
        (pair.copy / str(number)).write_bytes(os.urandom(500))
    before = stamps(pair.copy)
    pair.push()
    assert pair.pipe.turns <= 5
    assert pair.pipe.has_ended_well

    (pair.far / "7").write_text("workload")
    (pair.far / "8").chmod((pair.far / "8").stat().st_mode)
    pair.pull()
    assert sum(pair.pipe.bytes.values()) < 10_000
    assert {path.name for path, now in stamps(pair.copy).items() if now != before[path]} == {"7"}

    before = stamps(pair.far)
    (pair.copy / "9").write_text("user")
    pair.push()
    assert sum(pair.pipe.bytes.values()) < 10_000
    assert {path.name for path, now in stamps(pair.far).items() if now != before[path]} == {"9"}
    assert tree(pair.far) == tree(pair.copy)


def test_a_large_file_goes_both_ways_in_little_memory(pair):
    (pair.copy / "big").write_bytes(b"x" * 2**25)
    tracemalloc.start()
    try:
        pair.push()
        (pair.far / "big").rename(pair.far / "moved")
        pair.pull()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**23
    assert (pair.copy / "moved").read_bytes() == b"x" * 2**25


def test_a_write_to_a_mapped_file_comes_back_and_is_not_pushed_over(pair):
    (pair.copy / "db").write_bytes(b"0")
    pair.push()
    with (pair.far / "db").open("r+b") as file, mmap.mmap(file.fileno(), 1) as mapped:
        for byte in (b"1", b"2"):
            mapped[:] = byte
            pair.pull()
            assert (pair.copy / "db").read_bytes() == byte
        mapped[:] = b"3"
        (pair.copy / "db").write_bytes(b"u")
        with pytest.raises(EgressError, match="'db' has changed there too"):
            pair.push()
    pair.pull()
    assert {p: state[2] for p, state in tree(pair.copy).items()} == {"db": b"3", "db.host": b"u"}


def test_a_pull_keeps_the_edits_of_a_sync_whose_push_never_came(box):
    pair = started(box, "echo 1 > edited; echo 1 > deleted; echo 1 > other")
    box.user("echo user > edited; rm deleted; echo new > added")
    assert box.egress("sync").exit_code == 0
    box.workload("echo workload > other")
    pair.pull()
    pair.push()
    assert box.workload("echo * $(cat *)").strip() == "added edited other new user workload"


def test_what_a_broken_push_left_in_a_stopped_sandbox_is_not_taken_for_its_work(pair):
    (pair.copy / "a").write_text("1")
    pair.push()
    pair.pull(final=True)
    for name, content in {"a": b"22", "b": b"private", "z": os.urandom(2**21)}.items():
        (pair.copy / name).write_bytes(content)
    pair.pipe.fault = ("down", 2**20, True)
    with pytest.raises(EgressError):
        pair.push()
    assert (pair.far / "b").exists()
    pair.pipe.fault = None
    (pair.copy / "a").write_text("333")
    (pair.copy / "b").unlink()
    pair.push()
    assert tree(pair.far) == tree(pair.copy)


def test_a_file_that_stayed_on_the_engine_is_not_said_to_be_hidden(box):
    box.user("echo private > data")
    box.start()
    pair = Pair(box.top, Store(box.named), limit=1000)
    pair.push()
    (pair.far / "data").write_text("private" * 1000)
    pair.pull(final=True)
    with pytest.raises(EgressError, match="cannot take 'data' out"):
        box.start(Policy(sandbox=SandboxSettings(hide=("data",))))
    box.start()


def test_a_lost_volume_is_filled_again_and_one_that_the_workload_emptied_is_not(pair):
    (pair.copy / "work").write_text("kept")
    pair.push()
    before = tree(pair.copy)
    shutil.rmtree(pair.far)
    pair.far.mkdir()
    with pytest.raises(FolderLost):
        pair.pull(final=True)
    assert pair.pipe.has_ended_well
    assert is_pull_owed(pair.store)
    pair.push()
    assert tree(pair.far) == tree(pair.copy) == before
    assert "volume" in read_notes(pair.store).lost

    (pair.far / "work").unlink()
    with suppress(OSError):
        os.removexattr(pair.far, "user.egress.mirror")
    pair.push()
    pair.pull(final=True)
    assert tree(pair.far) == tree(pair.copy) == {}


def test_another_volume_with_files_in_it_is_neither_written_nor_pulled(pair, tmp_path):
    (pair.copy / "work").write_text("new")
    pair.push()
    (other := tmp_path / "other").mkdir()
    (other / "work").write_text("stale")
    pair.pipe = Pipe(other)
    with pytest.raises(EgressError, match="not the one that this sandbox last used"):
        pair.push()
    with pytest.raises(FolderLost):
        pair.pull()
    assert [(root / "work").read_text() for root in (pair.copy, other)] == ["new", "stale"]


def test_collect_waits_for_the_final_pull_and_diff_tells_of_one_that_was_given_up(space):
    pair = started(space, "echo 1 > a")
    space.workload("echo early > early")
    pair.pull()
    space.workload("echo late > late")
    with pytest.raises(EgressError, match="still on the engine"):
        collect(space.folder)

    give_up(pair.store, "the pod was evicted")
    assert "later changes were lost: the pod was evicted" in str(collect(space.folder))
    for arguments in ([], ["--only", "early"]):
        shown = space.egress("diff", *arguments).stdout
        assert "later changes were lost: the pod was evicted" in shown
        assert "+early" in shown
        assert "kept in" not in shown


def test_what_is_past_the_limit_is_skipped_over_all_pulls_and_is_no_deletion(space):
    pair = started(space, "echo 1 > grows; head -c 5000 /dev/zero > large")
    pair.limit = 1000
    space.workload("truncate -s 1T grows; touch large; head -c 600 /dev/zero > first")
    pair.pull()
    space.workload("head -c 600 /dev/zero > second; echo fits > small")
    pair.pull(final=True)
    found = collect(space.folder).changes
    assert [change.path for change in found.changes] == ["first", "small"]
    assert dict(found.skipped) == dict.fromkeys(["grows", "second"], TOO_LARGE + NOT_PULLED)


def test_a_folder_of_too_many_files_is_skipped_and_such_a_copy_is_not_sent(pair, monkeypatch):
    monkeypatch.setattr(wire, "MAX_ENTRIES", 10)
    (pair.copy / "many").mkdir()
    for number in range(10):
        (pair.copy / f"many/{number}").touch()
    with pytest.raises(EgressError, match=r"'many'.*too many files"):
        pair.push()
    (pair.copy / "many/0").unlink()
    pair.push()
    (pair.far / "work").touch()
    pair.pull()
    assert list(read_notes(pair.store).skipped) == ["many"]
    assert tree(pair.copy) == tree(pair.far)


def test_a_full_disk_on_either_side_is_an_error_that_leaves_no_part_of_a_file(pair, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for transfer, source, target in (
        (pair.push, pair.copy, pair.far),
        (pair.pull, pair.far, pair.copy),
    ):
        (source / "file").write_bytes(os.urandom(3 * wire.PIECE))
        before = tree(target)
        with monkeypatch.context() as patched:
            patched.setattr(os, "pwrite", full)
            with pytest.raises(EgressError, match="No space left"):
                transfer()
        assert tree(target) == before
        transfer()
        assert tree(target) == tree(source)


def program(*arguments, user=None):
    """It takes the user's ids only after its imports, since Python may be in root's home."""
    become = f"os.setgroups([]); os.setgid({user}); os.setuid({user})" if user else "pass"
    code = (
        f"import ctypes, os, sys, egress.in_container.mirror as m; {become}; m.main(*sys.argv[1:])"
    )
    start = ["-c", code] if user else ["-m", "egress.in_container.mirror"]

    @contextmanager
    def connect():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, *start, *arguments], **pipes) as process:

            def write(data):
                assert process.poll() is None
                process.stdin.write(data)
                process.stdin.flush()

            yield iter(process.stdout.read1, b""), write
            assert process.wait(60) == 0

    return connect


def test_the_program_gives_files_to_their_owner_who_can_read_and_write_what_is_shut(pair):
    is_root = os.geteuid() == 0
    owner = (NOBODY, NOBODY) if is_root else (os.getuid(), os.getgid())
    far = Path(tempfile.mkdtemp())
    try:
        (pair.copy / "d").mkdir()
        (pair.copy / "d/f").write_text("user")
        (pair.copy / "d/l").symlink_to("f")
        Mirror(pair.store, program(far, "{}:{}".format(*owner)), 100).push()
        assert {(p.lstat().st_uid, p.lstat().st_gid) for p in (far, *far.rglob("*"))} == {owner}

        (far / "d/f").write_text("workload")
        for path in (far / "d/f", far / "d", far):
            path.chmod(0)
        mirror = Mirror(pair.store, program(far, user=NOBODY if is_root else None), 100)
        mirror.pull()
        assert (pair.copy / "d/f").read_text() == "workload"
        (pair.copy / "d/new").write_text("user")
        mirror.push()
        for path in (far, far / "d", far / "d/f"):
            assert path.stat().st_mode & 0o777 == 0
            path.chmod(0o700)
        assert (far / "d/new").read_text() == "user"
    finally:
        remove(far)


def fold_names(monkeypatch):
    """The host's calls take names as APFS does. The far end runs in another thread."""

    def key(name):
        return unicodedata.normalize("NFD", os.fsdecode(name)).casefold()

    def stored(name, folder):
        if folder is None or threading.current_thread() is not threading.main_thread():
            return name
        if not os.fsdecode(name).isprintable():
            raise OSError(errno.EILSEQ, "Illegal byte sequence")
        # Not by the descriptor itself, which would rewind a listing that is under way.
        there = (os.fsencode(each.name) for each in Path(f"/proc/self/fd/{folder}").iterdir())
        return next((each for each in there if key(each) == key(name)), name)

    def folding(call, at, keyword):
        def folded(*words, **options):
            name = stored(words[at], options.get(keyword))
            return call(*words[:at], name, *words[at + 1 :], **options)

        return folded

    for name in ("open", "stat", "mkdir", "rmdir", "unlink", "readlink"):
        monkeypatch.setattr(os, name, folding(getattr(os, name), 0, "dir_fd"))
    monkeypatch.setattr(os, "rename", folding(os.rename, 1, "dst_dir_fd"))


def test_names_that_fold_to_one_replace_nothing_and_lead_through_no_link(space, monkeypatch):
    pair = started(space, "echo user > readme; echo 1 > renamed; mkdir src; echo user > src/f")
    space.workload("""
        echo other > README; mv renamed Renamed; mkdir SRC; echo other > SRC/f
        ln -s "$OUTSIDE" Out; mkdir out; echo escaped > out/f; touch $'\\xff'
        echo 1 > $'e\\xcc\\x81'; echo 2 > $'\\xc3\\xa9'
    """)
    far = tree(pair.far)
    fold_names(monkeypatch)
    for _ in range(2):
        pair.pull()
        pair.push()
        skipped = read_notes(pair.store).skipped
        assert "cannot be made on this machine" in skipped.pop(os.fsdecode(b"\xff"))
        assert skipped == dict.fromkeys(["README", "SRC", "out", "\xe9"], SAME_NAME)
        kept = ["readme", "Renamed", "src", "src/f", "Out", "e\u0301"]
        assert tree(pair.copy) == {path: far[path] for path in kept}
        assert tree(pair.far) == far
    assert not any(space.outside.iterdir())


A_FILE, A_FOLDER = Entry(FILE, 0o644, 4), Entry(FOLDER, 0o755)
LIES = {
    "a path upwards": [(b"..", A_FOLDER), (b"../f", A_FILE)],
    "a path from the root": [(b"/f", A_FILE)],
    "a file in a link": [(b"l", Entry(LINK, target=hostile.OUT)), (b"l/f", A_FILE)],
    "a file in the copy's link": [(b"up/f", A_FILE)],
    "a path twice": [(b"l", Entry(LINK, target=hostile.OUT)), (b"l", A_FOLDER), (b"l/f", A_FILE)],
    "a file with a target": [(b"f", Entry(FILE, 0o644, 4, target=b"kept in memory"))],
    "set-uid": [(b"f", Entry(FILE, 0o4755, 4))],
    "more than the length": [(b"f", Entry(FILE, 0o644, 3))],
    "less than the length": [(b"f", Entry(FILE, 0o644, 5))],
    "a long name": [(b"n" * 256, A_FILE)],
    "too deep": [(b"d" + b"/d" * depth, A_FOLDER) for depth in range(wire.MAX_DEPTH + 1)],
    "too many": [(b"%d" % number, A_FOLDER) for number in range(201)],
}


@pytest.mark.parametrize("lie", LIES)
def test_a_far_end_that_lies_is_refused_and_changes_nothing(tmp_path, monkeypatch, lie):
    monkeypatch.setattr(wire, "MAX_ENTRIES", 200)
    contents = {path: b"text" for path, entry in LIES[lie] if entry.kind == FILE}
    failure = hostile.pull(tmp_path, hostile.answers(LIES[lie], contents))
    assert "cut short" not in failure


def test_a_file_is_taken_only_with_its_hash_and_the_end_mark(tmp_path):
    frames = hostile.answers([(b"up", A_FOLDER), (b"up/f", A_FILE)], {b"up/f": b"text"})
    assert hostile.pull(tmp_path / "whole", frames) is None
    assert (tmp_path / "whole/workspace/copy/up/f").read_text() == "text"
    assert hostile.pull(tmp_path / "no end", frames[:-1])
    frames[-2] = (Frame.SUM, bytes(32))
    assert "hash" in hostile.pull(tmp_path / "wrong hash", frames)
