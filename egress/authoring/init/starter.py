"""`egress init`: a short first policy, from what a project's folder shows."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from egress.authoring.init.registries import registry_lines
from egress.errors import EgressError
from egress.launch.git_remotes import remote_url
from egress.policy.inline_yaml import flow
from egress.policyfile.load import policy_from

_FORGE_TOKENS = {"github.com": "GITHUB_TOKEN", "gitlab.com": "GITLAB_TOKEN"}


def starter_policy(project: Path, beside: Path, tell: Callable[[str], None]) -> str:
    """Its paths are relative to the folder `beside`, where it will be saved.

    `tell` is given whatever makes the policy wider or narrower than the user might expect.
    """

    def relative(name: str) -> str:
        path = os.path.relpath(project / name, beside)
        return path if path.split("/")[0] in (".", "..") else f"./{path}"

    task = "".join(filter(str.isprintable, project.resolve().name))[:100].strip() or "task"
    secrets = [f"file:{relative('.env')}"] if (project / ".env").is_file() else []
    parts = [
        [
            "# What a workload may reach. Everything else is refused, and recorded.",
            "version: 1",
            f"task: {flow(task)}",
        ],
        [
            "allow:",
            "  # - docs.example.com",
            "  # - {host: api.example.com, methods: [GET], paths: [/v1/**]}",
        ],
        [
            "# A model's API, of whose key the workload gets a dummy. See `egress presets`.",
            "# include: [anthropic]",
            "# credentials:",
            "#   ANTHROPIC_API_KEY:",
        ],
        _headed("registries:  # downloads only", registry_lines(project, beside, tell)),
        _headed("git:", _git(project, tell)),
        _headed("leaks:", (f"  protect: {flow([each])}  # must not leave" for each in secrets)),
        [
            "sandbox:",
            f"  workspace: {flow(relative('.'))}  # a copy; `egress diff` shows what changed",
            "  ignored: skip  # what git ignores, such as .venv, stays out of copy and diff",
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines) + "\n"


def _headed(heading: str, lines: Iterator[str]) -> list[str]:
    body = list(lines)
    return [heading, *body] if body else []


def _git(project: Path, tell: Callable[[str], None]) -> Iterator[str]:
    try:
        if not (url := remote_url(project, tell)):
            return
        policy_from({"git": url}, project)
    except (ValueError, EgressError) as error:
        why = error if isinstance(error, ValueError) else "it is not one that a policy can hold"
        tell(f"the git remote is left out, as {why}; add its HTTPS URL under `git`")
        return
    yield f"  - repo: {flow(url)}  # clone and fetch"
    yield "    # push: [agent/*]"
    yield f"    # credential: {_FORGE_TOKENS.get(url.split('/')[2], 'GIT_TOKEN')}"
