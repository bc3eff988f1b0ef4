"""Every view of a run names the scripts that saw its traffic."""

import pytest

from egress.records import AddonScript
from egress.review.summary import write_summary
from tests.audit.runs import CONTROLS, HOSTILE, Recording, egress

VIEWS = ["log", "report -o -", *(f"export --format {f}" for f in ("csv", "ocsf", "cyclonedx"))]


def shown(view, tmp_path, *addons, mode="sandbox"):
    folder = Recording(start={"addons": addons, "mode": mode}).seal()
    if view != "summary":
        return egress(*view.split(), folder.path).stdout
    write_summary(folder, page := tmp_path / folder.path.name)
    return page.read_text()


@pytest.mark.parametrize("mode", ["sandbox", "proxy"])
@pytest.mark.parametrize("view", [*VIEWS, "summary"])
def test_an_addon_is_shown_with_its_path_and_hash(view, mode, tmp_path):
    text = shown(view, tmp_path, AddonScript("/src/strip_names.py", "c" * 64), mode=mode)
    assert "/src/strip_names.py" in text
    assert "c" * 64 in text
    assert "addon" not in shown(view, tmp_path, mode=mode).lower()


@pytest.mark.parametrize("view", [*VIEWS, "summary"])
def test_an_addons_path_reaches_no_view_as_control_characters(view, tmp_path):
    assert set(CONTROLS).isdisjoint(shown(view, tmp_path, AddonScript(HOSTILE, "c" * 64)))
