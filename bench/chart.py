"""The comparisons as one SVG, with a bar for each median and a line for each range."""

from html import escape

from bench.rows import Row
from bench.stage.servers import DIRECT

COLUMNS = 2
WIDTH, HEIGHT = 420, 128
LABEL, BAR, LINE = 92, 290, 24
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.work { font-weight: 600 } .unit { fill: #59636e; font-size: 12px }
.rival { fill: #b6bec7 } .subject { fill: #1f6feb } line { stroke: #1f2328 }
"""


def chart(rows: list[Row]) -> str:
    width, height = COLUMNS * WIDTH, -(-len(rows) // COLUMNS) * HEIGHT + 12
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}"><style>{STYLE}</style>',
        '<rect width="100%" height="100%" fill="#fff"/>',
    ]
    for index, row in enumerate(rows):
        down, across = divmod(index, COLUMNS)
        parts.append(f'<g transform="translate({across * WIDTH + 12} {down * HEIGHT + 24})">')
        parts += [*_panel(row), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _panel(row: Row) -> list[str]:
    # With no proxy it is so much faster that the others' bars could not be told apart.
    shown = {who: values for who, values in row.samples.items() if who != DIRECT}
    scale = BAR / max(max(values) for values in shown.values())
    better = "more" if row.at_least is not None else "less"
    parts = [
        f'<text class="work">{escape(row.work)}</text>',
        f'<text class="unit" y="17">{escape(row.unit)}; {better} is better</text>',
    ]
    for index, (who, values) in enumerate(shown.items()):
        top = 26 + index * LINE
        low, middle, high = (
            max(0, at) * scale for at in (min(values), row.median(who), max(values))
        )
        kind = "subject" if who == row.subject else "rival"
        parts += [
            f'<text y="{top + 13}">{escape(who)}</text>',
            f'<rect class="{kind}" x="{LABEL}" y="{top}" width="{middle:.1f}" height="18"/>',
            f'<line x1="{LABEL + low:.1f}" x2="{LABEL + high:.1f}" y1="{top + 9}" y2="{top + 9}"/>',
        ]
    return parts
