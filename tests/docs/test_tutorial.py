import re

import pytest

from tests.docs.transcript import ROOT

pytestmark = pytest.mark.docker


def test_the_tutorial_works_as_written(follow, origin, tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    session = follow(page, ROOT)
    assert not session.differences, session.differences

    token = re.search(r"export API_TOKEN=(\S+)", page)[1]
    assert token not in session.output
    arrived = [(r.target, r.header("authorization")) for r in origin.requests if r.path == "/"]
    # The allowed curl and the job's two runs; neither the refused request nor the leak.
    assert arrived == [("/", None), ("/", f"Bearer {token}"), ("/", f"Bearer {token}")]
    (report,) = tmp_path.glob("*/report.html")
    assert "the dummy of API_TOKEN in query as base64" in report.read_text()
