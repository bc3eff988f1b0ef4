"""The examples of docs/api.md, run in order."""

import shlex

import pytest

import egress
from tests.docs.transcript import BLOCK, ROOT
from tests.support import cli
from tests.support.named import removing_sandboxes
from tests.support.waiting import free_port

PAGE = (ROOT / "docs/api.md").read_text()


def test_the_page_has_every_public_name_and_method():
    methods = [name for name in vars(egress.Sandbox) if not name.startswith("_")]
    assert [name for name in (*egress.__all__, *methods) if name not in PAGE] == []


@pytest.mark.docker
def test_the_examples_run(tmp_path, monkeypatch, capsys, ca, portal, origin):
    """An example that is handed a `box` gets a live one."""
    portal.serve(origin)
    cli.write_policy(tmp_path, {"allow": ["example.com"]}, ca, portal.address)
    monkeypatch.chdir(tmp_path)
    port, names = free_port(), {}
    with (
        removing_sandboxes(),
        egress.Sandbox("egress.yaml", workspace=".", uplink=portal.network) as box,
    ):
        for language, text in BLOCK.findall(PAGE):
            if language == "sh":
                assert cli.egress(*shlex.split(text)[1:], "--uplink", portal.network).status == 0
                continue
            text = text.replace('("egress.yaml"', f'("egress.yaml", uplink="{portal.network}"')
            names["box"] = box
            exec(text.replace("18000", str(port)), names)
        assert box.read_file("/etc/motd") == b"Welcome\n"
    printed = capsys.readouterr().out.splitlines()
    wanted = [
        *("0 200", "+++ b/fetch.py", "True a", "root", "added new.py ", "remember me"),
        *("shop stopped", "hello", f"http://localhost:{port}", "the command was killed"),
    ]
    assert [line for line in wanted if line not in printed] == []
    assert (tmp_path / "new.py").read_text() == "print(1)\n"
