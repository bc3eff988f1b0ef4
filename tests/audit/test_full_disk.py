"""A run folder on a small disk, which only the test's own mount namespace sees."""

import pytest

from tests.support.cli import EGRESS, execute

RETRIED = """
    mount -t tmpfs -o size=$0 small disk || exit 99
    "$@"; echo $?; ls -A disk/run
    mount -o remount,size=4m disk
    "$@" & while [ ! -e disk/run/env ] && kill -0 $!; do sleep 0.1; done
    cat /dev/zero > disk/filler
    (set -a; . disk/run/env; curl -s -o /dev/null "http://attacker.test/[1-50]" -o /dev/null >&2)
    wait $!; echo $?
"""


@pytest.mark.parametrize("size", ["4k", "12k"])
def test_a_full_disk_is_named_with_its_fix_and_does_not_block_the_retry(tmp_path, size):
    (tmp_path / "disk").mkdir()
    shell = ["unshare", "--map-root-user", "--mount", "sh", "-c", RETRIED, size]
    proxy = [*EGRESS, "proxy", "--listen", "127.0.0.1:0", "--run-dir", "disk/run"]
    run = execute([*shell, *proxy], cwd=tmp_path)
    assert run.stdout.split() == ["2", "125"]
    for what in (f"run folder {tmp_path}/disk/run", f"log {tmp_path}/disk/run/audit.jsonl"):
        assert f"{what}: No space left on device. Make room there" in run.stderr
