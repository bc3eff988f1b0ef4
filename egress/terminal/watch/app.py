"""The view itself: its layout, its keys, and the loops that keep it up to date."""

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar, NamedTuple

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Static

from egress.audit.folder import RunFolder
from egress.errors import EgressError
from egress.gateway.control import send_answer, send_grant
from egress.gateway.messages import Answer, Choice, Grant
from egress.gateway.secret_hosts import SecretHosts
from egress.launch.whereabouts import user_name
from egress.sandbox.named import NamedSandbox
from egress.terminal.watch import lines, offers, panel
from egress.terminal.watch.activity import MAX_ROWS, Rows
from egress.terminal.watch.lines import ALARM, GOOD, KEY, MUTED, WARNING, plain
from egress.terminal.watch.panel import KEYS, Action, Offer
from egress.terminal.watch.row_list import RowList
from egress.terminal.watch.watched import GATEWAY_SECONDS, WatchedRun, next_start

TICK_SECONDS = 0.2
SETTLE_SECONDS = 0.7
"""A key that comes this soon after the view changed by itself was meant for what was there."""
_FIXED_LINES = 7
"""The two of the head, the tabs, one row of the list, the panel's border and the keys."""
_LINES_A_BUDGET = 10
"""The fullest budgets stay in sight, one for each so many lines of the window."""
_CHOICES: dict[Action, Choice] = {"once": "once", "run": "run", "good": "run", "no": "no"}


class Tab(NamedTuple):
    name: str
    rows: Callable[[WatchedRun], Rows]
    if_empty: str


TABS = (
    Tab("All", lambda run: run.activity.everything, "Nothing yet."),
    Tab("Refusals", lambda run: run.activity.refusals, "Nothing has been refused."),
    Tab("Leaks", lambda run: run.activity.leaks, "No leaks found."),
    Tab(
        "Budgets",
        lambda run: run.budgets,
        "No budget or cap is set.",
    ),
    Tab("Grants", lambda run: run.grants, "No grant is in force."),
)
_BUDGETS = TABS[3]


class WatchApp(App[None]):
    """A key acts on the `Offer` that was last drawn, and on nothing that came after it."""

    TITLE = "egress watch"
    ENABLE_COMMAND_PALETTE = False
    CSS = """
    Screen { background: #121212; color: #e4e4e4; overflow: hidden; }
    Static, RowList { text-wrap: nowrap; text-overflow: clip; }
    Static { padding: 0 2; }
    #head, #keys, #budgets { background: #262626; }
    RowList { height: 1fr; }
    #panel { padding: 0 1; border: round #484f58; border-title-color: #e4e4e4; }
    #panel.question { border: round #e3b341; border-title-color: #e3b341; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,ctrl+c", "quit", priority=True),
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("home", f"move({-2 * MAX_ROWS})"),
        Binding("escape,end", "follow"),
        Binding("enter", "expand"),
        Binding("right,tab", "turn(1)", priority=True),
        Binding("left,shift+tab", "turn(-1)", priority=True),
        *(Binding(str(number + 1), f"tab({number})") for number in range(len(TABS))),
        *(Binding(key, f"act('{action}')") for action, (key, _) in KEYS.items()),
    ]

    def __init__(self, folder: RunFolder, sandbox: NamedSandbox | None = None) -> None:
        super().__init__()
        self.watched = WatchedRun(folder, SecretHosts())
        self.kept: dict[tuple[str, str], list[str]] = {}
        """The lines that were allowed for good, by what is said before and after them."""
        self.failure: EgressError | None = None
        self._sandbox = sandbox
        self._tab = TABS[0]
        self._list = RowList()
        self._parts = {
            name: Static(id=name, markup=False)
            for name in ("head", "tabs", "budgets", "panel", "message", "keys")
        }
        self._message: list[Content] = []
        self._expanded = self._acting = False
        self._offer: Offer | None = None
        self._question: int | None = None
        self._question_since = self._deaf_until = 0.0

    def compose(self) -> ComposeResult:
        head, tabs, *below = self._parts.values()
        yield from (head, tabs, self._list, *below)

    def on_mount(self) -> None:
        if not self.is_headless:
            # Or the terminal would be left with no echo, and the lines for the policy unsaid.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
        self.run_worker(self._keep_reading())
        self.run_worker(self._keep_asking())
        self.set_interval(TICK_SECONDS, self._draw)
        self._draw()

    def on_unmount(self) -> None:
        self.watched.close()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    # Keeping up.

    async def _keep_reading(self) -> None:
        while True:
            run = self.watched
            try:
                await run.read_on()
                while not run.over:
                    await asyncio.sleep(TICK_SECONDS)
                    await run.read_on()
            except OSError as error:
                self.failure = EgressError(f"cannot read {run.folder.log}: {error.strerror}.")
                self.exit()
                return
            await run.verify()
            if run.altered:
                self._say(plain(f"{run.altered}. Do not rely on what it shows.", ALARM))
            elif run.activity.end and run.activity.end.message:
                self._say(plain(f"The run has ended: {run.activity.end.message}", WARNING))
            if not self._sandbox:
                return
            await self._await_next_start(self._sandbox)

    async def _await_next_start(self, sandbox: NamedSandbox) -> None:
        ended = self.watched
        while self.watched is ended:
            await asyncio.sleep(TICK_SECONDS)
            if folder := next_start(sandbox, ended.folder):
                with suppress(OSError):
                    self.watched = WatchedRun(folder, ended.activity.secret_hosts)
        ended.close()
        self._list.let_go()
        self._question = None
        self._say(plain(f"{sandbox.name} has started again. Earlier grants have ended.", GOOD))

    async def _keep_asking(self) -> None:
        while True:
            if not self.watched.over:
                await self.watched.ask_gateway()
            await asyncio.sleep(TICK_SECONDS)

    # Moving about.

    def action_move(self, by: int) -> None:
        self._list.move(by)
        self.on_row_list_pointed()

    def action_page(self, by: int) -> None:
        self.action_move(by * max(1, self._list.size.height - 1))

    def on_row_list_pointed(self) -> None:
        self._deaf_until = self._list.changed_at + SETTLE_SECONDS
        self._say()

    def action_follow(self) -> None:
        self._list.let_go()
        self._expanded = False
        self._say()

    def action_expand(self) -> None:
        self._expanded = bool(self._parts["panel"].display) and not self._expanded
        self._draw()

    def action_tab(self, number: int) -> None:
        self._tab = TABS[number % len(TABS)]
        self.action_follow()

    def action_turn(self, by: int) -> None:
        self.action_tab(TABS.index(self._tab) + by)

    # Allowing.

    def action_act(self, action: Action) -> None:
        shown = self._offer
        self._draw()
        if self._acting or not shown or action not in shown.actions:
            return
        since = self._question_since + SETTLE_SECONDS if shown.question else 0
        if shown != self._offer or time.monotonic() < max(since, self._deaf_until):
            # From now, so that a key that is held down answers nothing.
            self._deaf_until = time.monotonic() + SETTLE_SECONDS
            self._say(plain("This had only just changed. Look, then press the key again.", WARNING))
            return
        self._acting = True
        self.run_worker(self._act(action, shown, self.watched))

    async def _act(self, action: Action, offer: Offer, run: WatchedRun) -> None:
        try:
            note = await asyncio.to_thread(_send, action, offer, run.folder)
        except (EgressError, OSError) as error:
            said = [plain(str(error), ALARM)]
        else:
            said = [plain(_done(action, offer, note), WARNING if note else GOOD)]
            if action == "good":
                said += self._keep(offer.line, run)
            await run.ask_gateway()
        self._acting = False
        self._say(*said)

    def _keep(self, line: str, run: WatchedRun) -> list[Content]:
        before, after = offers.where_to_keep(run.status.policy_files, run.activity.start.name)
        if line not in (kept := self.kept.setdefault((before, after), [])):
            kept.append(line)
        return [plain(f"To keep it, {before}"), plain(f"  {line}", "bold"), plain(after, WARNING)]

    # Drawing.

    def _say(self, *paragraphs: Content) -> None:
        self._message = list(paragraphs)
        self._draw()

    def _draw(self) -> None:
        run, width, height = self.watched, max(10, self.size.width - 4), self.size.height
        question = run.status.question
        if (number := question.id if question else None) != self._question:
            self._question, self._question_since = number, time.monotonic()
            if question:
                self.bell()
        over = run.over and self._tab is _BUDGETS
        empty = "Only a live run's gateway knows them." if over else self._tab.if_empty
        self._list.show(self._tab.rows(run).all(), empty)
        selected, message = self._list.selected, self._message
        if question and selected:
            waits = plain(f"A question waits, about {question.rule}.", f"bold {WARNING}")
            message = [lines.apart(waits, lines.keys(("Esc", "shows it")), width), *message]
        said = [line for each in message for line in lines.wrapped(each, width, 4)]
        said = said[: max(1, height - _FIXED_LINES - 2)]
        shown = panel.for_row(selected, run) if selected else None
        if question and not selected:
            shown = panel.for_question(question, run)
        room = height - _FIXED_LINES - len(said)
        body = self._draw_panel(shown, width, room, is_question=not selected)
        fullest = sorted(run.status.budgets, key=lambda budget: -budget.share)
        most = min(height // _LINES_A_BUDGET, room - len(body) - 2) * (self._tab is not _BUDGETS)
        self._set("budgets", [lines.budget_line(each, width) for each in fullest[: max(0, most)]])
        follows = self._sandbox is not None
        self._set("head", [lines.title(run, follows, width), lines.counts(run.activity, width)])
        self._set("tabs", [self._tabs(width)])
        self._set("message", said)
        self._set("keys", [self._keys(width)])

    def _draw_panel(
        self, shown: panel.Panel | None, width: int, room: int, *, is_question: bool
    ) -> list[Content]:
        body, self._offer, part = list[Content](), None, self._parts["panel"]
        if shown:
            usual = 3 if is_question else max(5, self.size.height // 6)
            body, self._offer = shown.fitted(width, room if self._expanded else usual, room)
            part.border_title = plain(shown.title)
            part.set_class(is_question, "question")
        self._set("panel", body)
        return body

    def _tabs(self, width: int) -> Content:
        each = (
            Content.styled(f" {number} {tab.name} ", "bold #121212 on #79c0ff")
            if tab is self._tab
            else Content.assemble((f" {number}", KEY), (f" {tab.name} ", MUTED))
            for number, tab in enumerate(TABS, 1)
        )
        held = plain("not following" if self._list.selected else "", MUTED)
        return lines.apart(Content(" ").join(each), held, width)

    def _keys(self, width: int) -> Content:
        moving = [("↑↓", "select a row"), ("←→", "other lists")]
        if self._list.selected:
            more = "less" if self._expanded else "more"
            moving = [("↑↓", "select"), ("←→", "other lists"), ("Enter", more), ("Esc", "follow")]
        return lines.apart(lines.keys(*moving), lines.keys(("q", "quit")), width)

    def _set(self, name: str, new: list[Content]) -> None:
        part, content = self._parts[name], Content("\n").join(new)
        part.display = bool(new)
        if not (isinstance(part.content, Content) and content.is_same(part.content)):
            part.update(content)


def _send(action: Action, offer: Offer, folder: RunFolder) -> str | None:
    """Gives the gateway's note, if any."""
    user = user_name()
    if offer.question is not None:
        send_answer(folder.path, Answer(offer.question, _CHOICES[action], user), GATEWAY_SECONDS)
        return None
    if action == "revoke":
        return send_grant(folder.path, Grant("revoke", offer.text, user), GATEWAY_SECONDS)
    if offer.lasts:
        return None
    grant = Grant("approve", offer.rule or offer.text, user, once=action == "once")
    return send_grant(folder.path, grant, GATEWAY_SECONDS)


def _done(action: Action, offer: Offer, note: str | None) -> str:
    if action in ("no", "revoke"):
        said = f"{'Refused' if action == 'no' else 'Revoked'} {offer.text}"
    else:
        span = "one request" if action == "once" else "the rest of the run"
        said = f"Approved {offer.text} for {span}"
    if note:
        return f"{said}, but {note}"
    waits = offer.question is None and action in ("once", "run")
    return f"{said}. The workload has to try again." if waits else f"{said}."
