"""Whose the keys and the screen are while a question waits."""

import os
import random
import select
import termios
import tty

import pytest

from egress.gateway.messages import Question
from egress.terminal.prompt import OPEN_KEY, Prompt, Screen


class Desk:
    def __init__(self):
        self.ours, self.theirs = os.openpty()
        self.prompt, self.answers, self.redraws = Prompt(self.theirs), [], []
        self.prompt.redraw = lambda: self.redraws.append(True)

    def ask(self, after=b""):
        with self.prompt.showing(after):
            pass
        self.prompt.ask(Question(1, "GET https://docs.test/", "docs.test"), self.answers.append)

    def press(self, *keys):
        return b"".join(map(self.prompt.filter_keys, keys))

    def shown(self):
        os.write(self.theirs, b"\0")
        text = b""
        while not text.endswith(b"\0"):
            text += os.read(self.ours, 4096)
        return text[:-1].decode()


@pytest.fixture
def desk():
    desk = Desk()
    desk.line_settings = termios.tcgetattr(desk.theirs)
    tty.setraw(desk.theirs)
    yield desk
    os.close(desk.ours)
    os.close(desk.theirs)


def one_by_one(text):
    return [bytes([key]) for key in text]


@pytest.mark.parametrize(
    "keys",
    [
        one_by_one(b"please run the tests\r"),
        one_by_one(b"r\ro\rn\r\r\x03"),
        one_by_one(OPEN_KEY + b"run the tests\r"),
        one_by_one(OPEN_KEY + b"\r" + OPEN_KEY + b"Once\r"),
        [b"\x1b[200~" + OPEN_KEY + b"r\r\x1b[201~", OPEN_KEY + b"r\r"],
    ],
)
def test_what_is_typed_for_the_workload_reaches_it_and_answers_nothing(desk, keys):
    desk.ask()
    assert (desk.press(*keys), desk.answers) == (b"".join(keys), [])


@pytest.mark.parametrize("opener", [OPEN_KEY, b"\x1b[93;5u", b"\x1b[27;5;93~"])
@pytest.mark.parametrize(
    ("keys", "choice"), [(b"o\r", "once"), (b"R\r", "run"), (b"r\x7fn\r", "no")]
)
def test_an_answer_is_the_key_a_letter_and_enter(desk, opener, keys, choice):
    desk.ask()
    assert desk.press(opener, b"\x1b[I", *one_by_one(keys)) == b"\x1b[I"
    assert (desk.answers, desk.press(opener)) == ([choice], opener)


def test_a_withdrawn_question_takes_no_answer(desk):
    desk.ask()
    desk.press(OPEN_KEY)
    desk.prompt.withdraw(1)
    assert "(withdrawn)" in desk.shown()
    assert (desk.press(OPEN_KEY, b"r", b"\r"), desk.answers) == (OPEN_KEY + b"r\r", [])


@pytest.mark.parametrize(
    ("output", "enter", "leave"),
    [(b"\x1b[?1049h", "l", "h"), (b"\x1b[?25l> ", "h", "l"), (b"\x1b[2K\x1b[1A> \n", "h", "l")],
)
def test_nothing_is_written_on_a_screen_that_the_workload_draws(desk, output, enter, leave):
    desk.ask(after=output)
    assert desk.shown() == "\x1b[22;2t\x1b]2;Ctrl-] egress: allow docs.test?\a\a"
    desk.press(OPEN_KEY, b"o\r")
    shown = desk.shown()
    assert shown.startswith(f"\x1b[?1049{enter}")
    assert f"(allowed once)\r\n\x1b[?1049{leave}" in shown
    assert bool(desk.redraws) == (leave == "h")


def test_a_terminal_that_reads_lines_hands_over_the_key_and_is_put_back(desk):
    termios.tcsetattr(desk.theirs, termios.TCSANOW, desk.line_settings)
    desk.ask()
    for typed, passed in ((b"run\r", b"run\n"), (b"half" + OPEN_KEY, b"half"), (b"n\r", b"")):
        os.write(desk.ours, typed)
        assert select.select([desk.theirs], [], [], 60)[0]
        assert desk.press(os.read(desk.theirs, 99)) == passed
    assert (desk.answers, termios.tcgetattr(desk.theirs)) == (["no"], desk.line_settings)


def test_the_screens_modes_are_read_wherever_the_output_is_cut():
    chance = random.Random(1)
    for _ in range(200):
        modes = chance.choices([b"\x1b[?1049h", b"\x1b[?1;1049l", b"\x1b[31m", b"text\n"], k=6)
        output, screen = b"".join([b"\x1b[?47l", *modes]), Screen()
        cuts = sorted(chance.sample(range(len(output)), 5))
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            screen.note(output[start:end])
        assert screen.is_drawn == (output.rfind(b"1049h") > output.rfind(b"1049l"))


def test_a_host_that_was_being_sent_a_secret_can_only_be_refused(desk):
    desk.prompt.ask(Question(1, "GET https://docs.test/", "docs.test", True), desk.answers.append)
    assert (desk.press(OPEN_KEY, b"r\r", b"o\r"), desk.answers) == (b"", [])
    assert (desk.press(b"n\r"), desk.answers) == (b"", ["no"])
    shown = desk.shown()
    assert shown.count("A secret was being sent to this host") == 2
    assert ("Allow" in shown, "egress approve" in shown) == (False, False)


def test_a_calls_arguments_are_shown_escaped_once_the_question_has_the_screen(desk):
    arguments = ('title: "hi\x9b2J\u202e"', "count: 2")
    question = Question(1, "to call the tool post", "tool post", arguments=arguments)
    desk.prompt.ask(question, desk.answers.append)
    assert "Press Ctrl-] to see its arguments" in desk.shown()
    desk.press(OPEN_KEY)
    lines = [line.strip() for line in desk.shown().splitlines()]
    assert lines[-3:-1] == [r'title: "hi\x9b2J\u202e"', "count: 2"]
    desk.press(b"o", b"\r")
    assert desk.answers == ["once"]
