"""Days of work on both sides of a named sandbox, by seed, against a model of what must be left."""

import os
import random

import pytest

from egress.backends.docker.workspace_access import unapplied_work

PATHS = ["a", "b", "d", "d/x", "d/y", "d/x/deep", "e/z", os.fsdecode(b"caf\xe9")]
ROUNDS = 14


def files(box, root):
    found = box.tree(root).items()
    return {
        path: (content, mode & 0o100)
        for path, (mode, content) in found
        if isinstance(content, bytes) and not path.startswith(".git/")
    }


class Model:
    """Each edit writes a line of its own, which must last until someone who sees it removes it."""

    def __init__(self, box, seed):
        self.box, self.rng, self.alive, self.edits = box, random.Random(seed), set(), 0

    def lines(self, root):
        contents = (content for content, _ in files(self.box, root).values())
        return {line for each in contents for line in each.split() if line.startswith(b"edit")}

    def edit(self, shell, root):
        self.edits += 1
        path, other = self.rng.sample(PATHS, 2)
        way = 'p=$P; while p=$(dirname "$p"); [ "$p" != . ]; do [ -d "$p" ] || rm -f "$p"; done'
        way += '; mkdir -p "$(dirname "$P")"; [ ! -d "$P" ] || rm -r "$P"'
        script = self.rng.choice(
            [
                f'{way}; echo $L >> "$P"',
                f'{way}; touch "$P"; (echo $L; cat "$P") > ../new; mv ../new "$P"',
                f'{way}; printf "$L\\n\\0\\n" > "$P"',
                f'{way}; [ ! -f "$O" ] || mv "$O" "$P"',
                '[ ! -e "$P" ] || rm -r "$P"',
                '[ ! -f "$P" ] || chmod +x "$P"',
            ]
        )
        before = self.lines(root)
        shell(script, P=path, O=other, L=f"edit{self.edits}")
        after = self.lines(root)
        self.alive = (self.alive - (before - after)) | (after - before)

    def merge_commits(self):
        commit = "git add -A; git commit -q --allow-empty -m round"
        self.box.workload(f"{commit}{self.edits}")
        self.box.user(f"{commit}; {self.box.egress('diff').stdout.splitlines()[-1]}")
        before = self.lines(self.box.source)
        merge = "git -c merge.renames=false merge -s recursive --no-edit egress/main"
        self.box.user(f"{merge} >/dev/null || git reset -q --hard")
        self.alive -= before - self.lines(self.box.source)

    def command(self):
        box, only = self.box, ("--exclude", self.rng.choice("abde"))
        commands = [("diff",), ("apply", "--yes"), ("sync",), ("sync", "--merge")]
        command = self.rng.choice([*commands, ("apply", "--yes", *only), ("sync", *only)])
        users, workloads = files(box, box.source), files(box, box.copy)
        done = box.egress(*command)
        assert done.exit_code in (0, 1), done.stderr
        assert command[0] == "apply" or files(box, box.source) == users
        assert command[0] == "sync" or files(box, box.copy) == workloads


@pytest.mark.parametrize("seed", range(int(os.environ.get("EGRESS_TEST_SEEDS", "6"))))
def test_no_line_is_lost_and_both_sides_end_alike(box, seed):
    box.user("git init -qb main; mkdir d; seq 9 | tee a b d/x; git add .; git commit -qm first")
    box.start()
    model, taken = Model(box, seed), set()
    for _ in range(ROUNDS):
        for _ in range(model.rng.randint(1, 3)):
            model.edit(*model.rng.choice([(box.user, box.source), (box.workload, box.copy)]))
        taken |= model.lines(box.source)
        if seed % 2 and model.rng.random() < 0.3:
            model.merge_commits()
        else:
            model.command()
        users = model.lines(box.source)
        taken |= users
        assert model.alive <= users | model.lines(box.copy)
        assert model.alive <= taken or unapplied_work(box.named)
    for command in (("sync", "--merge"), ("apply", "--yes"), ("sync",)):
        done = box.egress(*command)
        assert done.exit_code == 0, done.stderr
    assert files(box, box.source) == files(box, box.copy)
    assert model.alive <= model.lines(box.source)
    assert unapplied_work(box.named) == ""
