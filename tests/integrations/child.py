"""Running a framework's tests in a pytest of their own.

Importing Inspect patches `zipfile`, and each framework takes seconds to import. So the files that
import one are named `*_suite.py` or `*_in_use.py`, which pytest collects only when they are named:

    .venv/bin/pytest -p tests.integrations.offline tests/integrations/inspect_suite.py -k timeout
"""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from tests.support.cli import execute

HERE = Path(__file__).parent
SECONDS = 600


def outcomes(name, scratch, *flags, env=None):
    """How many tests of that file passed, xfailed and were skipped. None may fail."""
    report = scratch / "report.xml"
    command = [sys.executable, "-m", "pytest", "-p", "tests.integrations.offline", HERE / name]
    command += ["--basetemp", scratch / "t", "--junitxml", report, "-p", "no:cacheprovider"]
    env = {"PYTEST_ADDOPTS": None} | (env or {})
    done = execute([*command, *flags], cwd=HERE.parents[1], env=env, timeout=SECONDS)
    assert done.status == 0, done.stdout + done.stderr
    cases = ElementTree.parse(report).iter("testcase")
    return Counter(map(_outcome, cases))


def _outcome(case):
    if (skipped := case.find("skipped")) is None:
        return "passed"
    return "xfailed" if skipped.get("type") == "pytest.xfail" else "skipped"
