"""Kills a command, or fills its disk, before each of its steps in turn, and checks what is left.

    unshare --map-root-user --mount python -m tests.workspace.faults PHASE FAULT SEED FOLDER

A step is any call that changes a file or starts git. The disks are small tmpfs mounts that only
this process sees: one for the project and the run folder, and one for a subfolder of the project.
"""

import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from egress.backends.docker import cleanup  # noqa: F401 - so that no child imports it again
from egress.backends.docker.workspace_access import unapplied_work
from egress.cli import sync  # noqa: F401 - likewise
from egress.errors import EgressError
from egress.workspace.apply import undo_interrupted
from egress.workspace.changes import STAGE, read_changes
from egress.workspace.collect import collect
from egress.workspace.tree import remove
from tests.workspace.conftest import NamedWorkspace, Workspace

STEPS = {"os.rename", "os.link", "os.symlink", "os.mkdir", "os.remove", "os.rmdir", "os.chmod"}
DONE, REFUSED, NO_SUCH_STEP, CRASHED = range(4)
PROJECT = """git init -q --template=; mkdir gone becomes-file; ln -s edited link
    for name in edited same deleted becomes-folder gone/a becomes-file/a other-disk/edited
    do echo $name $OLD > $name; done
    echo out > .gitignore; git add edited; git commit -qm first; git gc -q"""
WORK = """rm -r deleted gone becomes-* link; mkdir -p becomes-folder out; ln -s same link
    for name in edited added becomes-file becomes-folder/a out/a other-disk/{edited,added}
    do echo $name $NEW > $name; done
    chmod +x same; git switch -qc work; git commit -qam second"""

BOTH = "seq 9 > merged; echo $OLD > clashes; git add merged; git commit -qm both"
USERS_EDITS = "sed -i 1s/1/user/ merged; echo user > clashes"
WORKLOADS_EDITS = "sed -i 9s/9/workload/ merged; echo workload > clashes; echo $NEW > own"


class Trial:
    def __init__(self, top, seed, kind=Workspace):
        self.rng = random.Random(seed)
        self.saved = top / "saved"
        self.space = space = kind(mount(top / "disk"))
        if kind is NamedWorkspace:
            os.environ["XDG_STATE_HOME"] = str(space.top / "state")
        self.disks = [space.top, mount(space.source / "other-disk")]
        space.user(PROJECT, OLD=self.text())
        self.before = space.tree()

    def text(self):
        return self.rng.randbytes(self.rng.randrange(1, 6000)).hex()

    def work(self):
        self.space.start()
        self.space.workload(WORK, NEW=self.text())
        self.after = outside_git(self.space.tree(self.space.copy))

    def at_each_step(self, action, fault, check, stride=1):
        """With a `stride`, the seed says which of the steps are tried."""
        shutil.copytree(self.space.top, self.saved, symlinks=True)
        step, status = -1 - (self.rng.randrange(stride) if stride > 1 else 0), None
        while status != NO_SUCH_STEP:
            step += stride
            status = self.interrupted(action, fault, step)
            try:
                expected = (-signal.SIGKILL,) if fault == "kill" else (DONE, REFUSED)
                assert status in (*expected, NO_SUCH_STEP), status
                check(status)
            except AssertionError as error:
                error.add_note(f"{fault} at step {step}")
                raise
            self.reset()
        return step

    def interrupted(self, action, fault, step):
        inodes_too = self.rng.random() < 0.5
        if child := os.fork():
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            for disk in self.disks:
                for filler in disk.glob("filler-*"):
                    filler.unlink()
            return status
        steps = itertools.count()

        def hook(event, arguments):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if not (writes or event in STEPS or event == "subprocess.Popen"):
                return
            # Scratch files in the temporary folder are no part of either disk.
            if os.environ["TMPDIR"] not in str(arguments[:2]) and next(steps) == step:
                if fault == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                for disk in self.disks:
                    fill(disk, inodes_too)

        sys.addaudithook(hook)
        try:
            action()
            status = DONE
        except EgressError as error:
            status = REFUSED if "space" in str(error) else CRASHED
        except BaseException:
            traceback.print_exc()
            status = CRASHED
        os._exit(status if status == CRASHED or next(steps) > step else NO_SUCH_STEP)

    def reset(self):
        for folder in (self.space.top, self.space.source, self.disks[1]):
            for entry in set(folder.iterdir()) - {self.space.source, *self.disks}:
                remove(entry)
        shutil.copytree(self.saved, self.space.top, symlinks=True, dirs_exist_ok=True)

    def apply(self):
        done = self.space.egress("apply", "--yes")
        if done.exit_code:
            raise EgressError(done.stderr)

    def check_changes_can_be_had(self):
        self.apply()
        assert outside_git(self.space.tree()) == self.after
        assert not self.space.copy.exists()


def copying(trial, fault):
    space = trial.space
    space.start()
    remove(space.copy.parent)
    folder = space.folder

    def check(status):
        assert space.tree() == trial.before
        assert status != REFUSED or not space.copy.parent.exists()
        diff = space.egress("diff")
        assert "No changes" in diff.stderr or "ended while that was being copied" in diff.stderr
        assert not space.copy.exists()

    return trial.at_each_step(lambda: space.copy_in(folder), fault, check)


def collecting(trial, fault):
    space = trial.space
    trial.work()

    def check(_):
        assert space.tree() == trial.before
        trial.check_changes_can_be_had()
        fetch = space.egress("diff").stdout.splitlines()[-1]
        assert space.user(f"{fetch}; git log --format=%s egress/work") == "second\nfirst\n"

    return trial.at_each_step(lambda: collect(space.folder), fault, check)


def applying(trial, fault):
    space = trial.space
    trial.work()
    collect(space.folder)
    before, after = outside_git(trial.before), trial.after

    def check(status):
        assert status != REFUSED or space.tree() == trial.before
        now = outside_git(space.tree())
        for path in before | after:
            if not path.startswith("becomes-"):  # No rename turns a file into a folder.
                assert now.get(path) in (before.get(path), after.get(path)), path
        assert all(STAGE in path for path in now.keys() - before.keys() - after.keys())
        if trial.rng.random() < 0.5:
            space.egress("apply", input="n\n")
            assert outside_git(space.tree()) in (before, after)
        trial.check_changes_can_be_had()

    return trial.at_each_step(trial.apply, fault, check)


def undoing(trial, fault):
    """The `apply` that follows a killed one, which had replaced some files and not others."""
    space = trial.space
    trial.work()
    collect(space.folder)
    before, after = outside_git(trial.before), trial.after
    for step in itertools.count():
        trial.interrupted(trial.apply, "kill", step)
        if outside_git(space.tree()).get("edited") == after["edited"]:
            break
        space.egress("apply", input="n\n")
    assert (space.source / STAGE).exists()

    def undo():
        undo_interrupted(read_changes(space.folder))

    def check(_):
        space.egress("apply", input="n\n")
        assert outside_git(space.tree()) == before
        trial.check_changes_can_be_had()

    return trial.at_each_step(undo, fault, check)


def named_copying(trial, fault):
    space = trial.space
    space.start()
    remove(space.copy.parent)

    def check(_):
        space.start()
        assert outside_git(space.tree(space.copy)) == outside_git(trial.before)
        assert space.workload("git log --format=%s") == "first\n"
        assert not list(space.named.path.glob("copying-*"))

    return trial.at_each_step(space.start, fault, check, stride=2)


def named_applying(trial, fault):
    """From the look at the copy to the move of the baseline."""
    space = trial.space
    space.start()
    space.workload(WORK, NEW=trial.text())
    left = space.tree(space.copy)

    def check(_):
        assert space.tree(space.copy) == left
        trial.apply()
        assert outside_git(space.tree()) == outside_git(left)
        assert unapplied_work(space.named) == "1 commit"
        fetch = space.egress("diff").stdout.splitlines()[-1]
        assert space.user(f"{fetch}; git log --format=%s egress/work") == "second\nfirst\n"

    return trial.at_each_step(trial.apply, fault, check, stride=4)


def named_syncing(trial, fault):
    space = trial.space
    space.user(BOTH, OLD=trial.text())
    space.start()
    space.workload(WORKLOADS_EDITS, NEW=trial.text())
    space.user(f"{USERS_EDITS}; {WORK}", NEW=trial.text())
    users, workloads = space.tree(), space.tree(space.copy)

    def merge():
        done = space.egress("sync", "--merge")
        if done.exit_code:
            raise EgressError(done.stderr)

    def check(_):
        assert space.tree() == users
        now = outside_git(space.tree(space.copy))
        for path in now.keys() - {"merged", "clashes.host"}:
            assert now[path] in (users.get(path), workloads.get(path)), path
        merge()
        now = outside_git(space.tree(space.copy))
        assert now.pop("merged")[1] == b"user\n2\n3\n4\n5\n6\n7\n8\nworkload\n"
        expected = outside_git(users) | {"clashes.host": users["clashes"]}
        expected |= {path: workloads[path] for path in ("clashes", "own")}
        assert now == {path: found for path, found in expected.items() if path != "merged"}
        history = space.workload("git fsck --no-dangling; git log --format=%s host/work")
        assert history == "second\nboth\nfirst\n"

    return trial.at_each_step(merge, fault, check, stride=3)


def output_larger_than_the_room(trial, _):
    """Committed too, so that neither the contents nor a bundle could be written."""
    space = trial.space
    space.start()
    (space.copy / "large").write_bytes(content := trial.rng.randbytes(1_500_000))
    space.workload("git switch -qc work; git add large; git commit -qm second")
    assert shutil.disk_usage(space.top).free < len(content)
    assert "1 added; 1 new commit" in str(collect(space.folder))
    fetch = space.egress("diff").stdout.splitlines()[-1]
    subprocess.run(["mount", "-o", "remount,size=16m", space.top], check=True)
    trial.apply()
    space.user(f"{fetch}; git show egress/work:large | cmp - large")
    assert (space.source / "large").read_bytes() == content
    return 1


def mount(folder):
    folder.mkdir()
    options = "size=4m,nr_inodes=400,mode=755"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "small", folder], check=True)
    return folder


def fill(disk, inodes_too):
    with suppress(OSError):
        (disk / "filler-bytes").write_bytes(bytes(5 * 2**20))
    with suppress(OSError):
        for number in itertools.count() if inodes_too else ():
            (disk / f"filler-{number}").touch()


def outside_git(tree):
    return {path: found for path, found in tree.items() if path.split("/")[0] != ".git"}


if __name__ == "__main__":
    phase, fault, seed, top = sys.argv[1:]
    kind = NamedWorkspace if phase.startswith("named_") else Workspace
    print(globals()[phase](Trial(Path(top), int(seed), kind), fault))
