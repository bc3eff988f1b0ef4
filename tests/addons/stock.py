"""A stock mitmdump, mitmproxy or mitmweb with the addon, and the clients of a RunningProxy."""

import subprocess
import sys
import textwrap
from importlib.resources import files
from pathlib import Path

from tests.support.cli import environment, write_policy
from tests.support.proxy import RunningProxy

ADDON = files("egress.addons") / "addon.py"


def command(confdir, *flags, tool="mitmdump", addon=ADDON):
    program = Path(sys.executable).with_name(tool)
    return [program, "-s", addon, "--listen-port=0", f"--set=confdir={confdir}", *flags]


def write_script(folder, text, name="script.py"):
    (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
    return folder / name


class Stock(RunningProxy):
    def __init__(
        self, scratch, ca, confdir, policy, *, script=None, flags=(), env=None, terminal=None, **how
    ):
        self.policy = write_policy(scratch, policy, ca)
        self.folder = scratch / "run"
        self._said = scratch / "said"
        flags = [
            f"--set=egress_policy={self.policy}",
            f"--set=egress_run_dir={self.folder}",
            *flags,
        ]
        if script:
            flags += ["-s", write_script(scratch, script)]
        with self._said.open("wb") as said:
            self.process = subprocess.Popen(
                command(confdir, *flags, **how),
                env=environment({"PYTHONUNBUFFERED": "1", **(env or {})}),
                stdin=terminal or subprocess.DEVNULL,
                stdout=terminal or said,
                stderr=terminal or said,
                start_new_session=True,
            )
        self._wait_until_listening()

    def processes(self):
        """mitmproxy's id, then the gateway's."""
        pid = self.process.pid
        return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]
