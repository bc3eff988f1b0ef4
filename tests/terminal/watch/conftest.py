"""The view under Textual's pilot. It runs whenever the test waits on it or presses a key."""

import asyncio
import time
from contextlib import ExitStack

import pytest

from egress.audit.folder import RunFolder
from egress.terminal.watch import app


class View:
    def __init__(self, folder, sandbox=None, size=(80, 24)):
        self.app = app.WatchApp(RunFolder(folder), sandbox)
        self._runner = asyncio.Runner()
        self._closing = asyncio.Event()
        self._runner.run(self._open(size))

    async def _open(self, size):
        opened = asyncio.get_running_loop().create_future()

        async def live():
            async with self.app.run_test(size=size) as pilot:
                opened.set_result(pilot)
                await self._closing.wait()

        self._living = asyncio.create_task(live())
        await asyncio.wait([opened, self._living], return_when=asyncio.FIRST_COMPLETED)
        self.pilot = opened.result()

    def run(self, work):
        return self._runner.run(work)

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def text(self):
        """With the panel's border left out, and wrapped lines joined."""
        return " ".join(" ".join(self.lines).replace("│", " ").split())

    @property
    def selected(self):
        return next((line for line in self.lines if line.startswith("▌")), "")

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "\n".join(self.lines)
            assert not self._living.done(), self._living.result()
            self.run(asyncio.sleep(0.02))

    def shows(self, *words):
        self.until(lambda: all(each in self.text for each in words))

    def press(self, *keys):
        self.run(self.pilot.press(*keys))
        self.run(self.pilot.pause())

    def close(self):
        async def end():
            self._closing.set()
            await self._living

        with self._runner:
            self.run(end())


@pytest.fixture
def view(monkeypatch):
    """Keys count at once, unless the test sets SETTLE_SECONDS again."""
    monkeypatch.setattr(app, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(app, "TICK_SECONDS", 0.05)
    with ExitStack() as stack:

        def make(*arguments, **options):
            stack.callback((made := View(*arguments, **options)).close)
            return made

        yield make
