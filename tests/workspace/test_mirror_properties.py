"""Random trees, random edits on both sides, and cuts at random bytes."""

import os
import random
import shutil

import pytest

from egress.errors import EgressError
from egress.in_container import mirror_wire
from egress.workspace import mirror_pull
from egress.workspace.mirror_notes import is_pull_owed, read_notes
from tests.workspace.mirrors import Pair, tree

NAMES = ["a", "b", "a.b", "a b", "é", os.fsdecode(b"\xff\n"), "-"]


def clear(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def edit(root, chance, count):
    for _ in range(count):
        now = tree(root)
        folders = ["", *sorted(path for path in now if now[path][0] == "folder")]
        files = sorted(path for path in now if now[path][0] == "file")
        path = root / chance.choice(folders) / chance.choice(NAMES)
        file = root / chance.choice(files) if files else None
        action = chance.choice(["file"] * 3 + ["folder"] * 2 + ["link", "delete", "other"] * 2)
        if action != "other":
            clear(path)
        if action == "file":
            hole = bytes(chance.choice([0] * 9 + [2 * mirror_wire.PIECE]))
            path.write_bytes(chance.randbytes(chance.choice([0, 9, 9, 3000])) + hole)
        elif action == "folder":
            path.mkdir(chance.choice([0o700, 0o755]))
        elif action == "link":
            path.symlink_to(chance.choice(["a", "..", "/nowhere", "b/../a"]))
        elif action == "other" and file:
            info, how = file.stat(), chance.randrange(5)
            if how == 0:
                file.chmod(chance.choice([0o600, 0o644, 0o755]))
            elif how == 1:
                os.utime(file, ns=(0, chance.randrange(10**18)))
            elif how == 2:  # The same size and time.
                file.write_bytes(chance.randbytes(info.st_size))
                os.utime(file, ns=(0, info.st_mtime_ns))
            elif not os.path.lexists(path):
                (os.rename if how == 3 or root.name == "copy" else os.link)(file, path)


def contents(found):
    return {state[2] for state in found.values() if state[0] == "file"}


def break_pipe(pair, chance):
    at = int(2 ** chance.uniform(0, 12))
    pair.pipe.fault = (chance.choice(["up", "down"]), at, chance.random() < 0.5)


@pytest.mark.parametrize("seed", range(8))
def test_edits_on_either_side_reach_the_other_however_often_the_pipe_breaks(tmp_path, seed):
    pair, chance = Pair(tmp_path), random.Random(seed)
    for turn in range(10):
        pushes = turn == 0 or chance.random() < 0.5
        source, target = (pair.copy, pair.far) if pushes else (pair.far, pair.copy)
        transfer = pair.push if pushes else pair.pull
        edit(source, chance, 12)
        wanted, before = tree(source), tree(target)
        for _ in range(3):
            break_pipe(pair, chance)
            try:
                transfer()
                break
            except EgressError:
                assert pair.pipe.has_struck
            assert tree(source) == wanted
            now = tree(target)
            assert pushes or now == before
            assert contents(now) <= contents(before) | contents(wanted)
            assert wanted.items() & before.items() <= now.items()
        pair.pipe.fault = None
        transfer()
        assert tree(source) == tree(target) == wanted
    assert is_pull_owed(pair.store)


@pytest.mark.parametrize("seed", range(8))
def test_edits_on_both_sides_at_once_are_all_kept_and_the_sides_end_alike(tmp_path, seed):
    pair, chance = Pair(tmp_path), random.Random(seed)
    edit(pair.copy, chance, 20)
    pair.push()
    for _ in range(8):
        before = tree(pair.copy)
        edit(pair.copy, chance, 6)
        edit(pair.far, chance, 6)
        hosts, workloads = (contents(tree(s)) - contents(before) for s in (pair.copy, pair.far))
        if chance.random() < 0.5:
            try:
                pair.push()
            except EgressError as error:
                assert "Nothing was overwritten" in str(error)  # noqa: PT017 - it need not fail
            assert workloads <= contents(tree(pair.far))
        pair.pull()
        pair.push()
        assert not read_notes(pair.store).skipped
        assert tree(pair.copy) == tree(pair.far)
        assert hosts | workloads <= contents(tree(pair.copy))


@pytest.mark.parametrize("seed", range(4))
def test_a_pull_that_died_while_writing_is_finished_by_the_next(tmp_path, monkeypatch, seed):
    pair, chance = Pair(tmp_path), random.Random(seed)
    edit(pair.copy, chance, 20)
    pair.push()
    put, left = mirror_pull.Pull._put, [0]

    def dying(*arguments):
        left[0] -= 1
        if left[0] == 0:
            raise KeyboardInterrupt
        return put(*arguments)

    monkeypatch.setattr(mirror_pull.Pull, "_put", dying)
    for _ in range(6):
        edit(pair.far, chance, 15)
        for name in ("x", "y", "z"):
            (pair.far / name).write_bytes(chance.randbytes(8))
        left[0] = chance.randint(1, 3)
        with pytest.raises(KeyboardInterrupt):
            pair.pull()
        with pytest.raises(EgressError, match="only in part"):
            pair.push()
        edit(pair.far, chance, 15)
        wanted = tree(pair.far)
        pair.pull()
        pair.push()
        assert tree(pair.copy) == tree(pair.far) == wanted
