"""Draws the real Claude Code in its sandbox, below Egress's opening lines. The model is scripted.

python -m tests.agents.picture docs/agent.png
"""

import json
import shlex
import sys
import tempfile
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont

from egress.backends.docker.images.catalog import default_image
from tests.agents.stage import (
    FIXED,
    TASK,
    User,
    install,
    new_key,
    remove_images,
    scripted_servers,
    write,
)
from tests.support.certificates import Authority
from tests.support.cli import EGRESS
from tests.support.docker import Portal, sealed_network
from tests.support.terminal import Terminal

COLUMNS, ROWS = 104, 56
WIDTH, HEIGHT, SIZE, MARGIN = 18, 36, 30, 36
BACKGROUND, TEXT = "#16181d", "#dcdfe4"
COLOURS = {"cyan": "#56b6c2", "red": "#e06c75", "green": "#98c379", "brown": "#e5c07b"}
FONTS = Path(matplotlib.get_data_path()) / "fonts/ttf"
ALIKE = {"⎿": "└", "⏵": "▸", "⏸": "‖", "\xa0": " "}
"""For signs that the font lacks."""
QUARTERS = dict(zip("▘▝▀▖▌▞▛▗▚▐▜▄▙▟█", range(1, 16), strict=True))
"""A bit for each quarter of the cell. A font's blocks would leave gaps between the rows."""
SETTINGS = {
    ".claude/CLAUDE.md": "Write in British English.\n",
    ".claude/skills/tidy/SKILL.md": "---\nname: tidy\ndescription: Tidies.\n---\nTidy up.\n",
    ".claude/settings.json": json.dumps(
        {
            "permissions": {"defaultMode": "bypassPermissions"},
            # So that both are on one screen.
            "env": {"CLAUDE_CODE_DISABLE_ALTERNATE_SCREEN": "1"},
        }
    ),
}


def draw_agent(path):
    with (
        tempfile.TemporaryDirectory() as folder,
        sealed_network() as network,
        Portal(network, default_image()) as portal,
        scripted_servers(Path(folder), Authority(Path(folder)), portal) as (_, _, policy),
    ):
        user = User(Path(folder))
        try:
            with user:
                _session(user, policy, network).save(path, optimize=True)
        finally:
            remove_images(user.images())


def _session(user, policy, network):
    user.env |= {"ANTHROPIC_API_KEY": new_key("ANTHROPIC"), "COLORTERM": "truecolor"}
    write(user.home, SETTINGS)
    install(user, "claude", policy, "--version")
    # The sandbox remembers the way to the scripted model.
    user.egress("agent", "claude", "--policy", policy, "--uplink", network, "--", "--version")
    typed = f"echo '~/shop $ egress agent claude'; exec {shlex.join(EGRESS)} agent claude"
    size = {"columns": COLUMNS, "rows": ROWS}
    with Terminal(["sh", "-c", typed], cwd=user.project, env=user.env, **size) as terminal:
        terminal.wait_for("shift+tab")
        terminal.enter(TASK)
        terminal.wait_for(FIXED)
        terminal.read_for(3)
        return picture_of(terminal)


def picture_of(terminal):
    rows = len(terminal.text.splitlines())
    size = (terminal.screen.columns * WIDTH + 2 * MARGIN, rows * HEIGHT + 2 * MARGIN)
    pen = ImageDraw.Draw(picture := Image.new("RGB", size, BACKGROUND))
    for row in range(rows):
        for column, cell in terminal.screen.buffer[row].items():
            _draw_cell(pen, MARGIN + column * WIDTH, MARGIN + row * HEIGHT, cell)
    return picture


def _draw_cell(pen, x, y, cell):
    ink, paper = _colour(cell.fg, TEXT), _colour(cell.bg, BACKGROUND)
    if cell.reverse:
        ink, paper = paper, ink
    pen.rectangle((x, y, x + WIDTH - 1, y + HEIGHT - 1), paper)
    if cell.data in QUARTERS:
        for bit in (bit for bit in range(4) if QUARTERS[cell.data] >> bit & 1):
            left, top = x + bit % 2 * WIDTH // 2, y + bit // 2 * HEIGHT // 2
            pen.rectangle((left, top, left + WIDTH // 2 - 1, top + HEIGHT // 2 - 1), ink)
    elif sign := ALIKE.get(cell.data, cell.data).strip():
        pen.text((x + WIDTH / 2, y + SIZE - 2), sign, ink, _font(sign[0], cell.bold), anchor="ms")


def _colour(name, default):
    if name == "default":
        return default
    return f"#{name}" if set(name) <= set("0123456789abcdef") else COLOURS.get(name, default)


@cache
def _font(sign, bold):
    path = FONTS / ("DejaVuSansMono-Bold.ttf" if bold else "DejaVuSansMono.ttf")
    has_it = FT2Font(str(path)).get_char_index(ord(sign))
    return ImageFont.truetype(path if has_it else FONTS / "DejaVuSans.ttf", SIZE)


if __name__ == "__main__":
    draw_agent(sys.argv[1])
