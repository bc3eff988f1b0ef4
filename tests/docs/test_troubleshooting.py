import re

import pytest

from tests.docs.transcript import ROOT, steps_of

PAGE = (ROOT / "docs/troubleshooting.md").read_text()
ENTRIES = dict(re.findall(r"^### (.*?)\n(.*?)(?=^##|\Z)", PAGE, re.DOTALL | re.MULTILINE))


@pytest.mark.docker
@pytest.mark.parametrize("symptom", [name for name, text in ENTRIES.items() if "```" in text])
def test_an_entrys_commands_print_what_it_shows(follow, symptom):
    differences = follow(ENTRIES[symptom]).differences
    assert not differences, differences


def test_a_message_in_a_heading_is_one_that_is_really_printed():
    """Either the entry's commands print it, or it is in Egress's source."""
    source = "".join(
        path.read_text() for top in ("egress", "addons") for path in (ROOT / top).rglob("*.py")
    )
    missing = [
        words
        for symptom, text in ENTRIES.items()
        if symptom[0].islower()
        for words in symptom.split(", or ")
        if words not in source and not any(words in step.shown for step in steps_of(text))
    ]
    assert missing == []
