"""What can be checked of every page without running it."""

import re
import shlex

import click
import pytest

from egress.cli import main
from egress.policy.decision import Reason
from egress.policyfile.load import load_policy
from tests.docs.transcript import BLOCK, ROOT

MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = sorted([*ROOT.glob("*.md"), *MANUAL, *ROOT.glob("examples/*/*.md")])
# Their tables are figures or a map of the code, and nothing that a reader types.
NO_EXAMPLES = {"limits.md", "performance.md", "architecture.md"}
LOCK = 'version = 1\nrequires-python = ">=3.12"\n[[package]]\nname = "a"\nsource = {editable = "."}'
# The files that the pages' policies name.
BESIDE = {
    "team.yaml": "",
    "hosts.txt": "",
    "uv.lock": LOCK,
    "go.sum": f"a.test/m v1.0.0 h1:{'A' * 43}=",
    "pnpm-lock.yaml": "lockfileVersion: '9.0'",
    "yarn.lock": "# yarn lockfile v1",
}


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@each(PAGES)
def test_every_link_within_the_project_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page_with_the_tutorial_first():
    table = (ROOT / "README.md").read_text().split("## Manual")[1]
    listed = re.findall(r"\]\(docs/([\w-]+\.md)\)", table)
    assert listed[0] == "tutorial.md"
    assert sorted(listed) == [page.name for page in MANUAL]


@each([page for page in MANUAL if page.name not in NO_EXAMPLES])
def test_a_section_gives_an_example_before_its_table(page):
    text = BLOCK.sub("EXAMPLE", page.read_text())
    sections = re.split(r"^#+ ", text, flags=re.MULTILINE)
    bare = [
        section.splitlines()[0]
        for section in sections
        if "\n|---" in section and "EXAMPLE" not in section.split("\n|---")[0]
    ]
    assert bare == []


def blocks(page, *languages):
    return [text for language, text in BLOCK.findall(page.read_text()) if language in languages]


def policies(page):
    """Compose's files and agents' files are YAML too."""
    return [text for text in blocks(page, "yaml") if not text.startswith(("services:", "name:"))]


@each([page for page in PAGES if policies(page)])
def test_every_policy_shown_loads(page, tmp_path, ca):
    for name, content in {**BESIDE, "corporate-ca.pem": ca.path.read_text()}.items():
        (tmp_path / name).write_text(content)
    (tmp_path / "nothing.yaml").touch()
    for text in policies(page):
        (tmp_path / "egress.yaml").write_text(text)
        assert load_policy(tmp_path / "egress.yaml") != load_policy(tmp_path / "nothing.yaml")


def unknown_words(line):
    """The command or the flags of an `egress` command line that do not exist."""
    command, words = main, shlex.split(line, comments=True)
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        name = words.pop(0)
        if not (command := command.get_command(click.Context(command), name)):
            return [name]
    flags = {"--help", *(f for each in command.params for f in (*each.opts, *each.secondary_opts))}
    ours = words[: words.index("--")] if "--" in words else words
    return [word for word in ours if re.match(r"--?[a-z]", word) and word not in flags]


@each([*MANUAL, ROOT / "README.md"])
def test_every_command_and_flag_shown_exists(page):
    typed = "".join(blocks(page, "sh", "console")).replace("\\\n", "")
    lines = re.findall(r"^(?:\$ )?egress (.*)", typed, re.MULTILINE)
    lines += re.findall(r"`egress ([a-z][^`]*)`", BLOCK.sub("", page.read_text()))
    assert [(line, words) for line in lines if (words := unknown_words(line))] == []


def test_the_manual_names_every_command_and_reason_code():
    manual = "".join(page.read_text() for page in MANUAL)
    names = [f"egress {name}" for name in main.list_commands(click.Context(main))]
    names += [f"`{reason.value}`" for reason in Reason]
    assert [name for name in names if name not in manual] == []
