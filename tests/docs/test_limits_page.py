"""docs/limits.md states the values that the code has."""

import re
from importlib import import_module

import pytest

from scripts.limits_page import PAGE, TEMPLATE, named_constants, render, size


def test_the_page_is_up_to_date():
    assert PAGE.read_text() == render(), "edit scripts/limits.md.j2, then run `make limits`"


@pytest.mark.parametrize(
    "module", ["egress.addons.engine.limits", "egress.policy.limits", "egress.leaks.work_limit"]
)
def test_no_limit_is_missing_from_the_page(module):
    names = (name for name in vars(import_module(module)) if name.startswith(("MAX_", "FREE_")))
    assert {(module, name) for name in names} <= named_constants()


def test_no_value_in_a_table_is_typed_by_hand():
    without_constants = re.sub(r"\{\{.*?\}\}", "", TEMPLATE.read_text())
    assert re.findall(r"^\|[^|\n]*\|[^|\n]*\d.*", without_constants, re.MULTILINE) == []


@pytest.mark.parametrize(
    ("count", "text"),
    [
        (4000, "4 kB"),
        (384 * 1024, "384 KiB"),
        (10**9, "1 GB"),
        (2**31, "2 GiB"),
        (1500, "1,500 bytes"),
    ],
)
def test_a_size_is_exact(count, text):
    assert size(count) == text
