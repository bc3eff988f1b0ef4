"""The panel under the list: the question or the selected row in full, and the keys for it."""

from dataclasses import dataclass, field, replace
from typing import Literal

from msgspec import structs
from textual.content import Content

from egress.gateway.messages import Approval, Budget, Question
from egress.gateway.secret_hosts import SECRET_HOST
from egress.policy.inline_yaml import flow
from egress.policy.model import Rule
from egress.policy.shorthand import parse_rule
from egress.review.entries import Entry
from egress.review.text import plural
from egress.terminal.watch import lines, offers
from egress.terminal.watch.activity import Row
from egress.terminal.watch.lines import ALARM, GOOD, MUTED, WARNING, plain
from egress.terminal.watch.watched import WatchedRun

Action = Literal["once", "run", "good", "no", "revoke"]
KEYS: dict[Action, tuple[str, str]] = {
    "once": ("o", "once"),
    "run": ("r", "for this run"),
    "good": ("g", "for good"),
    "no": ("n", "no"),
    "revoke": ("x", "revoke"),
}
_ALLOWING: tuple[Action, ...] = ("once", "run", "good")
_TOO_LONG = "Its rule does not fit in this window. Enlarge the window to allow it."
_CUT = "Its arguments do not all fit. Enlarge the window to read them."


@dataclass(frozen=True)
class Offer:
    """What the keys would do."""

    actions: tuple[Action, ...]
    text: str
    """The rule as it is shown, granted and recorded."""
    rule: Rule | None = None
    line: str = ""
    """For the policy."""
    question: int | None = None
    lasts: bool = False
    """It has been granted for the rest of the run already."""


@dataclass(frozen=True)
class Panel:
    title: str
    about: list[Content]
    """Paragraphs, which are cut to the room that there is."""
    note: list[Content] = field(default_factory=list)
    offer: Offer | None = None
    read_whole: bool = False
    """`about` is what would be allowed, so it gets the room it needs, or a warning."""

    def fitted(self, width: int, wanted: int, room: int) -> tuple[list[Content], Offer | None]:
        """`wanted` lines, or up to `room`. No key allows a rule of which a part is out of sight."""
        offer, end = self.offer, []
        if offer:
            if allows := not offer.lasts and set(offer.actions).intersection(_ALLOWING):
                end = Content.assemble("Allow ", plain(offer.text, "bold"), "?").fold(width)
            end += lines.keys(*(KEYS[action] for action in offer.actions)).wrap(width)
            if allows and len(end) > room:
                left = tuple(action for action in offer.actions if action not in _ALLOWING)
                offer = replace(offer, actions=left) if left else None
                return replace(self, note=[plain(_TOO_LONG, WARNING)], offer=offer).fitted(
                    width, wanted, room
                )
        note = self.note
        if self.read_whole:
            wanted = len(end) + sum(len(lines.wrapped(each, width, room)) for each in self.about)
            note = [*note, plain(_CUT, WARNING)] if wanted > room else note
        end = _share(note, width, room - len(end) - 1) + end
        height = min(room, max(wanted, len(end) + len(self.about)))
        about = _share(self.about, width, height - len(end))
        return about + [Content()] * (height - len(about) - len(end)) + end, offer


def _share(paragraphs: list[Content], width: int, room: int) -> list[Content]:
    """Each gets a line before any gets a second, and so on."""
    needs = [len(lines.wrapped(each, width, room)) for each in paragraphs]
    turns = sorted((line, which) for which, need in enumerate(needs) for line in range(need))
    given = [which for _, which in turns[: max(0, room)]]
    return [
        line
        for which, each in enumerate(paragraphs)
        for line in lines.wrapped(each, width, given.count(which))
    ]


def for_question(question: Question, run: WatchedRun) -> Panel:
    status = run.status
    title = f"Question: {lines.short_duration(status.seconds_to_answer)} left"
    if status.waiting > 1:
        title += f", {plural(status.waiting - 1, 'more request')} waiting"
    about = [plain(f"The workload wants {question.what}")]
    if question.arguments is not None:
        about += [plain(f"  {line}") for line in question.arguments]
        answers = Offer(("once", "run", "no"), question.rule, question=question.id)
        return Panel(title, about, offer=answers, read_whole=True)
    rule = parse_rule(question.rule, "--ask")
    offer = Offer((*_ALLOWING, "no"), rule.text, rule, f"allow: {flow([rule.text])}", question.id)
    if question.after_secret or rule.host in run.activity.secret_hosts:
        refusing = replace(offer, actions=("no",))
        return Panel(title, about, [plain(SECRET_HOST, ALARM)], refusing)
    return Panel(title, about, offer=offer if run.caught_up else None)


def for_row(row: Row, run: WatchedRun) -> Panel:
    match item := row.item:
        case Entry():
            return _for_entry(item, row.count, run)
        case Budget():
            key, use = lines.budget_use(item)
            about = [plain(f"The {key} of {item.host}: {use}"), plain(item.source, MUTED)]
            return Panel("Budget", about, [plain("No grant lifts a budget.", MUTED)])
        case Approval() if row.gone:
            return Panel("Grant", [plain(item.rule), plain("no longer in force", MUTED)])
        case Approval():
            about = [plain(item.rule), plain(f"{item.source}, {lines.span_of(item)}", MUTED)]
            return Panel("Grant", about, offer=Offer(("revoke",), item.rule))


def _for_entry(entry: Entry, count: int, run: WatchedRun) -> Panel:
    head, subject, rest = lines.entry_parts(structs.replace(entry, count=1))
    title = " ".join(head.plain.split()) + (f", {count:,} times" if count > 1 else "")
    about = [subject.without_spans, rest]
    if not entry.refused:
        if by := getattr(entry.record, "source", None):
            about.append(plain(f"by the rule {getattr(entry.record, 'rule', '')} ({by})", MUTED))
        return Panel(title, about)
    if not run.caught_up:
        return Panel(title, about, [plain("The log is still being read.", MUTED)])
    rule = offers.rule_for(entry, run.activity.secret_hosts)
    line = offers.line_to_show(entry, run.activity.secret_hosts)
    if isinstance(rule, str) or run.over:
        why = rule if isinstance(rule, str) else "The run has ended."
        in_policy = [plain(f"To allow it, add to the policy: {line}")] if line else []
        return Panel(title, about, [plain(why, WARNING), *in_policy])
    assert line
    offer = Offer(_ALLOWING, rule.text, rule, line)
    if not (held := next((each for each in run.status.approvals if each.rule == rule.text), None)):
        return Panel(title, about, offer=offer)
    now = f"{rule.text} is now {held.source}, {lines.span_of(held)}."
    lasts = not held.once and held.seconds_left is None
    offer = replace(offer, actions=(*_ALLOWING[1 + lasts :], "revoke"), lasts=lasts)
    return Panel(title, about, [plain(now, GOOD)], offer)
