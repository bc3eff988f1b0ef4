"""action.yml and the workflows that use it, checked without running them."""

import re
import shutil

import pytest

from tests.action.runner import ACTION, ROOT
from tests.docs.transcript import BLOCK
from tests.support.cli import execute
from tests.support.programs import conda_program

EXAMPLE = (ROOT / "examples/ci/workflow.yml").read_text()
PAGE = (ROOT / "docs/github-action.md").read_text()
JOB = "on: push\njobs:\n  build:\n    runs-on: ubuntu-24.04\n    steps:\n"


@pytest.fixture(scope="module")
def shellcheck():
    return conda_program("shellcheck", "shellcheck")


@pytest.fixture
def actionlint(tmp_path, shellcheck):
    """It reads an action only through a workflow that uses it from the same repository."""
    (tmp_path / ".git").mkdir()
    (tmp_path / ".github/workflows").mkdir(parents=True)
    shutil.copy(ROOT / "action.yml", tmp_path)

    def lint(workflow):
        assert "OWNER/egress@COMMIT" in workflow
        local = workflow.replace("OWNER/egress@COMMIT", "./")
        (tmp_path / ".github/workflows/build.yml").write_text(local)
        program = conda_program("actionlint", "actionlint")
        return execute([program, f"-shellcheck={shellcheck}"], cwd=tmp_path)

    return lint


def test_the_example_and_the_manuals_workflows_pass_actionlint(actionlint):
    shown = [text for language, text in BLOCK.findall(PAGE) if language == "yml"]
    assert len(shown) > 2
    for text in [EXAMPLE, *shown]:
        done = actionlint(text if "jobs:" in text else JOB + re.sub(r"(?m)^(?=.)", " " * 6, text))
        assert (done.status, done.stdout) == (0, "")


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("policy:", "polcy:", 'input "polcy" is not defined'),
        ("          run: sh build.sh\n", "", 'missing input "run"'),
    ],
)
def test_actionlint_would_catch_a_wrong_input(actionlint, old, new, complaint):
    done = actionlint(EXAMPLE.replace(old, new))
    assert done.status == 1
    assert complaint in done.stdout


def test_the_shell_passes_shellcheck(shellcheck):
    scripts = [step["run"] for step in ACTION["runs"]["steps"] if "run" in step]
    for script in [*scripts, (ROOT / "action/install.sh").read_text()]:
        done = execute([shellcheck, "--shell=bash", "-"], input=script)
        assert (done.status, done.stdout) == (0, "")


def test_no_expression_is_read_as_shell_text():
    assert [step for step in ACTION["runs"]["steps"] if "${{" in step.get("run", "")] == []


def test_the_manual_has_every_input_and_output():
    names = [*ACTION["inputs"], *ACTION["outputs"]]
    assert [name for name in names if f"`{name}`" not in PAGE] == []
