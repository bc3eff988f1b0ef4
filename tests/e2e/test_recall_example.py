import re
import sys
from pathlib import Path

from tests.support.cli import execute


def test_recall_finds_the_two_affected_builds_and_the_next_one_goes_round(default_image, tmp_path):
    command = [sys.executable, "-m", "examples.recall", "--report", tmp_path / "report.html"]
    done = execute(command, cwd=Path(__file__).parents[2])
    assert done.status == 0, done.stdout + done.stderr
    assert re.findall(r"built with gear (\S+)", done.stdout) == ["1.1", "1.1", "1.0", "1.0"]
    assert re.findall(r"AFFECTED  run \w+, (\w+) on", done.stdout) == ["alice", "bob"]
    assert done.stdout.count("then used    SHOP_TOKEN at api.shop.test") == 2
    assert "2 of 3 runs had a listed version.\n" in done.stdout
    assert "0 of 1 run had a listed version.\n" in done.stdout
    assert "By person" in (tmp_path / "report.html").read_text()
