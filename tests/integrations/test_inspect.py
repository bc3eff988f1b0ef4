"""The adapter for Inspect. Its tests run in a process of their own: see child.py."""

import pytest

from tests.integrations.child import SECONDS, outcomes

pytestmark = [pytest.mark.usefixtures("default_image"), pytest.mark.timeout(SECONDS + 60)]


def test_every_check_of_inspects_suite_passes(tmp_path):
    counted = outcomes("inspect_suite.py", tmp_path)
    assert set(counted) == {"passed"}
    assert counted["passed"] >= 50


def test_it_works_in_real_evaluations(tmp_path):
    assert set(outcomes("inspect_in_use.py", tmp_path)) == {"passed"}
