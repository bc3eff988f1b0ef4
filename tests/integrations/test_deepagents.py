"""The adapter for deepagents. Its tests run in a process of their own: see child.py."""

import pytest

from tests.integrations.child import SECONDS, outcomes

pytestmark = [pytest.mark.usefixtures("default_image"), pytest.mark.timeout(SECONDS + 60)]


def test_every_check_of_langchains_suite_passes_that_deepagents_itself_allows(tmp_path):
    assert outcomes("deepagents_suite.py", tmp_path) == {"passed": 79, "xfailed": 7}


def test_it_works_under_a_real_agent(tmp_path):
    assert set(outcomes("deepagents_in_use.py", tmp_path)) == {"passed"}
