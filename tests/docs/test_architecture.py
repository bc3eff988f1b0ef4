"""The contributor's page names the code as it is."""

import re
import tomllib

from tests.docs.transcript import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()


def test_every_path_on_the_page_exists():
    paths = re.findall(r"`((?:egress|addons|allowlists|compose|tests)/[\w/.-]*)`", PAGE)
    assert len(paths) > 15
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_packages_are_in_the_order_that_imports_are_held_to():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    layers = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    lowest_first = [name for layer in reversed(layers) for name in layer.split(" | ")]
    shown = re.findall(r"^\| `(\w+)(?:/|\.py)` \|", PAGE, re.MULTILINE)
    assert shown == [name for name in lowest_first if name in shown]
    assert {path.parent.name for path in ROOT.glob("egress/*/__init__.py")} <= set(shown)
