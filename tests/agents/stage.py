"""A user with a home folder and a project, and the servers that their agent talks to."""

import os
import secrets
from contextlib import contextmanager
from pathlib import Path

from tests.agents.model import HOSTS, Edit, ScriptedModel, Shell
from tests.registries.servers import PythonIndex
from tests.support.cli import EGRESS, egress, execute, read_records, write_policy
from tests.support.docker import docker
from tests.support.origin import Origin
from tests.support.terminal import Terminal

TASK, FOLLOW_UP = "Make the failing test pass", "Which version of prices did you use?"
FIXED, ANSWERED = "The test passes now, and the fix is committed.", "It was version 1.0."
SCRIPT = {
    TASK: [
        Shell("pip install prices"),
        Edit("/workspace/cart.py", "    return 0", "    return sum(amounts)"),
        Shell("python3 -m unittest"),
        Shell("git commit -am 'Add up the cart'"),
        FIXED,
    ],
    FOLLOW_UP: [Shell("python3 -c 'import prices; print(\"v\" + prices.VERSION)'"), ANSWERED],
}
PROJECT = {
    "cart.py": "def total(amounts):\n    return 0\n",
    "test_cart.py": (
        "import unittest, cart, prices\n"
        "class Cart(unittest.TestCase):\n"
        "    def test_total(self):\n"
        "        self.assertEqual(cart.total([1, 2]), 3)\n"
    ),
    "requirements.txt": "prices\n",
    ".gitignore": "__pycache__\n",
}
AGENTS_VARIABLES = ("ANTHROPIC_", "CLAUDE_", "OPENAI_", "CODEX_", "MSWEA_")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def new_key(name):
    return ("sk-ant-api03-" if "ANTHROPIC" in name else "sk-proj-") + secrets.token_hex(40)


class User:
    """Their commands run in the project, with a home folder of their own."""

    def __init__(self, scratch):
        self.scratch, self.home = scratch, scratch / "home"
        self.project = self.home / "shop"
        write(self.project, PROJECT)
        write(self.home, {".gitconfig": "[user]\nname = Ada Dev\nemail = ada@example.com\n"})
        self.env = {name: None for name in os.environ if name.startswith(AGENTS_VARIABLES)}
        self.env |= {"HOME": self.home, "XDG_STATE_HOME": scratch / "state", "CI": None}
        # The machine's engine, cache and package mirrors are still those of the real user.
        self.env["XDG_CACHE_HOME"] = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        for name in (".docker", ".pip"):
            (self.home / name).symlink_to(Path.home() / name)
        for words in ("init -q -b main", "add .", "commit -qm Start"):
            assert execute(["git", *words.split()], cwd=self.project, env=self.env).status == 0

    def egress(self, *words, env=None, cwd=None, **options):
        return egress(*words, env=self.env | (env or {}), cwd=cwd or self.project, **options)

    def terminal(self, *words, **size):
        return Terminal([*EGRESS, *words], cwd=self.project, env=self.env, **size)

    def sandboxes(self):
        return sorted(path.name for path in (self.scratch / "state/egress/sandboxes").glob("[!.]*"))

    def records(self, event=None, **fields):
        """Of all their runs."""
        runs = sorted((self.scratch / "state/egress/runs").glob("*/audit.jsonl"))
        found = [each for log in runs for each in read_records(log.parent, event, **fields)]
        return sorted(found, key=lambda record: record["time"])

    def images(self):
        """The ids of those that an install or a set-up of theirs made."""
        return {start["image"] for start in self.records("start") if start.get("setup_runs")}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if names := self.sandboxes():
            assert self.egress("rm", "--force", *names).status == 0


def remove_images(ids):
    """The latest first, since one may be built on another."""
    for image in docker("images", "-q", "--no-trunc", "egress-setup").split():
        if image in ids:
            docker("rmi", image)


@contextmanager
def scripted_servers(scratch, ca, portal, script=SCRIPT):
    """Gives the model, its origin and a policy that leads there and to an index of packages."""
    with Origin(ca) as origin:
        index = PythonIndex().serve_on(origin)
        index.add("prices", "1.0")
        portal.serve(origin)
        policy = {"registries": {"pypi": {"url": index.url}}}
        path = write_policy(scratch, policy, ca, portal.address, [*HOSTS, "files.test"])
        yield ScriptedModel(origin, script), origin, path


def install(user, agent, policy, *quick, env=None):
    """On the machine's own network, for a start that asks nothing of a model."""
    flags = ["--name", "installing", "--policy", policy]
    done = user.egress("agent", agent, *flags, "--", *quick, env=env, timeout=900)
    assert done.status == 0, done.stderr
    assert user.egress("rm", "--force", "installing").status == 0
    return done
