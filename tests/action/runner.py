"""As much of a GitHub runner as action.yml uses. What it does not know is an error."""

import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.support.cli import environment

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
EXPRESSION = re.compile(r"\$\{\{ (.*?) \}\}")
COMMAND = re.compile(r"^\s*::([\w-]+)(?: [^:]*)?::(.*)|##\[([\w-]+)[^\]]*\](.*)")
FILES = ("ENV", "OUTPUT", "PATH", "STEP_SUMMARY")


@dataclass
class Use:
    """What one use of the action did to its job."""

    failed: bool = False
    log: str = ""
    commands: list = field(default_factory=list)
    """The workflow commands that the runner obeyed."""
    outputs: dict = field(default_factory=dict)
    written: dict = field(default_factory=lambda: dict.fromkeys(FILES, ""))

    @property
    def summary(self):
        return self.written["STEP_SUMMARY"]


def obeyed(log):
    token = None
    for line in re.split(r"\r\n|\r|\n", log):
        if found := COMMAND.search(line):
            name, value = (part for part in found.groups() if part is not None)
            if token:
                token = None if name == token else token
            elif name == "stop-commands":
                token = value
            else:
                yield name, value


class Job:
    def __init__(self, temp, workspace):
        self.temp, self.workspace = temp, workspace
        self.artifacts = {}
        self._commands = temp / "_runner_file_commands"
        self._commands.mkdir(exist_ok=True)

    def use(self, inputs, env=None, on_line=None):
        """`on_line` is given each line of the log, and the step's process."""
        assert inputs.keys() <= ACTION["inputs"].keys()
        values = {name: each.get("default", "") for name, each in ACTION["inputs"].items()} | inputs
        context = {
            f"inputs.{name}": str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in values.items()
        }
        use = Use()

        def value_of(name):
            assert name in context or re.fullmatch(r"steps\.\w+\.outputs\.[\w-]+", name)
            return context.get(name, "")

        def filled(texts):
            return {k: EXPRESSION.sub(lambda m: value_of(m[1]), v) for k, v in texts.items()}

        def holds(term):
            name, operator, text = re.fullmatch(r"(\S+) ([!=]=) '(.*)'", term).groups()
            return (value_of(name) == text) == (operator == "==")

        for step in ACTION["runs"]["steps"]:
            terms = step["if"].split(" && ") if "if" in step else []
            if use.failed and "always()" not in terms:
                continue
            if not all(holds(term) for term in terms if term != "always()"):
                continue
            if "uses" in step:
                assert step["uses"].startswith("actions/upload-artifact@")
                self._upload(filled(step["with"]))
                continue
            outputs = self._run(step, (env or {}) | filled(step.get("env", {})), use, on_line)
            context |= {f"steps.{step['id']}.outputs.{k}": v for k, v in outputs.items()}
        use.outputs = filled({name: each["value"] for name, each in ACTION["outputs"].items()})
        return use

    def _run(self, step, env, use, on_line):
        assert step["shell"] == "bash"
        folder = Path(tempfile.mkdtemp(dir=self.temp))
        files = {name: self._commands / f"{name}-{folder.name}" for name in FILES}
        for file in files.values():
            file.touch()
        (folder / "step.sh").write_text(step["run"])
        env |= {f"GITHUB_{name}": file for name, file in files.items()}
        env |= {"GITHUB_ACTION_PATH": ROOT, "GITHUB_WORKSPACE": self.workspace}
        with subprocess.Popen(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", folder / "step.sh"],
            cwd=self.workspace,
            env=environment(env | {"RUNNER_TEMP": self.temp}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            log = ""
            for line in process.stdout:
                log += line
                if on_line:
                    on_line(line, process)
            errors = process.stderr.read()
        use.failed |= process.returncode != 0
        use.log += log + errors
        # A runner reads the two streams in any order, so one cannot stop the other's commands.
        use.commands += [*obeyed(log), *obeyed(errors)]
        for name, file in files.items():
            use.written[name] += file.read_text()
        return dict(line.split("=", 1) for line in files["OUTPUT"].read_text().splitlines())

    def _upload(self, inputs):
        assert inputs["name"] not in self.artifacts, "GitHub refuses a second one of that name"
        kept = Path(tempfile.mkdtemp(dir=self.workspace.parent)) / "artifact"
        self.artifacts[inputs["name"]] = shutil.copytree(inputs["path"], kept)
