"""The adapter for deepagents. Its tests run in a process of their own: see child.py."""

import sys

import pytest

from tests.integrations.child import SECONDS, outcomes
from tests.support.cli import execute

pytestmark = [pytest.mark.usefixtures("default_image"), pytest.mark.timeout(SECONDS + 60)]


def test_every_check_of_langchains_suite_passes_that_deepagents_itself_allows(tmp_path):
    assert outcomes("deepagents_suite.py", tmp_path) == {"passed": 79, "xfailed": 7}


def test_the_other_seven_pass_with_the_deepagents_that_the_suite_was_written_for(tmp_path):
    older = tmp_path / "older"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", older]
    assert execute([*pip, "deepagents==0.6.12"], timeout=SECONDS).status == 0
    flags = ("--runxfail", "-k", "test_glob or test_write_existing_file_fails")
    found = outcomes("deepagents_suite.py", tmp_path, *flags, env={"PYTHONPATH": older})
    assert set(found) == {"passed"}
    assert found["passed"] >= 7


def test_it_works_under_a_real_agent(tmp_path):
    assert set(outcomes("deepagents_in_use.py", tmp_path)) == {"passed"}
