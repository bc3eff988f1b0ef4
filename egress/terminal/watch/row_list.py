"""A list that follows its latest rows, and stands still while one is selected."""

import time
from copy import copy

from textual import events
from textual.content import Content
from textual.message import Message
from textual.widget import Widget

from egress.terminal.watch.activity import MAX_ROWS, Row
from egress.terminal.watch.lines import KEY, MUTED, row_line

_SELECTED = "on #1f3a5f"
_MARGIN = 2


class RowList(Widget):
    """Only the rows in sight are worded, so a long list costs no more than a short one."""

    ALLOW_SELECT = False

    class Pointed(Message):
        """The mouse has changed the selection."""

    def __init__(self) -> None:
        super().__init__()
        self.changed_at = 0.0
        """When a row last came, went or changed places."""
        self._rows: list[Row] = []
        self._at: int | None = None
        self._top = 0
        self._if_empty = ""
        self._drawn = Content()
        self._worded: dict[Row, tuple[object, Content]] = {}
        """The line of each row in sight, with all that it depends on."""

    @property
    def selected(self) -> Row | None:
        return None if self._at is None else self._rows[self._at]

    def show(self, rows: list[Row], if_empty: str) -> None:
        if self._at is not None:
            # Nothing moves or goes. New rows come below, as long as there is room.
            held = set(self._rows)
            rows = (self._rows + [row for row in rows if row not in held])[: 2 * MAX_ROWS]
        if rows != self._rows:
            self._rows, self.changed_at = rows, time.monotonic()
        self._if_empty = if_empty
        if not self._content().is_same(self._drawn):
            self.refresh()

    def move(self, by: int) -> None:
        """From no selection, any move selects the latest row."""
        if last := len(self._rows):
            self._at = last - 1 if self._at is None else max(0, min(last - 1, self._at + by))

    def let_go(self) -> None:
        self._at = None

    def on_click(self, event: events.Click) -> None:
        if self._top + event.y < len(self._rows):
            self._at = self._top + event.y
            self.post_message(self.Pointed())

    def on_mouse_scroll_up(self) -> None:
        self.move(-1)
        self.post_message(self.Pointed())

    def on_mouse_scroll_down(self) -> None:
        if self._at is not None:
            self.move(1)
            self.post_message(self.Pointed())

    def render(self) -> Content:
        self._drawn = self._content()
        return self._drawn

    def _content(self) -> Content:
        width, height = self.size
        if not self._rows:
            return Content.styled(" " * _MARGIN + self._if_empty, MUTED)
        self._top = min(self._top, lowest := max(0, len(self._rows) - height))
        if self._at is None:
            self._top = lowest
        else:
            self._top = max(min(self._top, self._at), self._at - max(1, height) + 1)
        lines, known, self._worded = [], self._worded, {}
        for at, row in enumerate(self._rows[self._top : self._top + height], self._top):
            state = width, row.count, row.gone, copy(row.item)
            was, line = known.get(row, (None, Content()))
            if was != state:
                line = row_line(row, max(1, width - 2 * _MARGIN))
            self._worded[row] = state, line
            if at == self._at:
                lines.append(Content.assemble(("▌ ", KEY), line, "  ").stylize_before(_SELECTED))
            else:
                lines.append(line.pad_left(_MARGIN))
        return Content("\n").join(lines)
