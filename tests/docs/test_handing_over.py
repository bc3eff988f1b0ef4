"""The instruction in docs/reviewing.md for handing a run to an auditor."""

import re
import shlex
import shutil
import sys

import pytest

from tests.docs.transcript import BLOCK, ROOT
from tests.support.cli import execute

PAGE = (ROOT / "docs/reviewing.md").read_text()
SECTION = PAGE.split("## Handing a run to an auditor")[1].split("\n## ")[0]
EGRESS = f'egress() {{ {shlex.quote(sys.executable)} -m egress "$@"; }}\n'


def held_in(folder):
    return b"".join(bytes(p) + p.read_bytes() for p in folder.rglob("*") if p.is_file())


@pytest.mark.docker
def test_the_files_handed_over_verify_and_hold_nothing_of_the_workspace(
    run_sandboxed, portal, origin, tmp_path
):
    owners_part, auditors_part = (text for _, text in BLOCK.findall(SECTION))
    project, owner, auditor = (tmp_path / name for name in ("project", "owner", "auditor"))
    project.mkdir()
    owner.mkdir()
    (project / "merger-plan.txt").write_text("the first draft\n")
    (project / "job.sh").write_text(
        "echo the final offer > merger-plan.txt\ncurl -sS -d @merger-plan.txt https://api.test/\n"
    )
    portal.serve(origin)
    run = run_sandboxed({"allow": ["api.test"]}, "sh", "job.sh", flags=["--workspace", project])
    assert (run.status, run.stdout) == (0, "ok")

    script = re.sub(r"^run=.*", f"run={shlex.quote(str(run.folder))}", owners_part)
    assert execute(["bash", "-ec", EGRESS + script], cwd=owner).status == 0
    shutil.copytree(owner, auditor)
    elsewhere = {"XDG_CONFIG_HOME": tmp_path / "config", "XDG_STATE_HOME": tmp_path / "state"}
    checked = execute(["bash", "-ec", EGRESS + auditors_part], cwd=auditor, env=elsewhere)
    assert checked.status == 0, checked.stderr
    assert "intact" in checked.stdout
    assert "The log proves containment" in checked.stdout
    assert "api.test" in (auditor / "report.html").read_text()

    private = [b"merger-plan", b"the first draft", b"the final offer"]
    assert [text for text in private if text in held_in(run.folder)] == private
    assert [text for text in private if text in held_in(auditor)] == []
