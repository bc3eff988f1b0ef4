"""Three people build, an advisory appears, and an auditor finds out who had the bad version."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from demo.__main__ import step
from demo.internet import internet
from egress import EgressError
from egress.backends.docker.images.catalog import default_image

HERE = Path(__file__).parent
NAMES = ("index.shop.test", "api.shop.test")
WANTED = {"alice": "gear", "bob": "gear>=1", "carol": "gear==1.0"}
BUILD = """pip install --quiet "$1" &&
python3 -c 'import gear; print("built with gear", gear.VERSION)' &&
curl -sS -H "Authorization: Bearer $SHOP_TOKEN" --data done https://api.shop.test/builds"""


class Office:
    """Each person has a key and a list of runs of their own, as on their own machine."""

    def __init__(self, scratch):
        self.scratch = scratch
        self.token = f"shop_{secrets.token_hex(20)}"

    def egress(self, person, *arguments, expected=0, **options):
        homes = {f"XDG_{kind}_HOME": self.scratch / person / kind for kind in ("CONFIG", "STATE")}
        own = {
            "LOGNAME": person,
            "SHOP_TOKEN": self.token,
            "XDG_CACHE_HOME": self.scratch / "cache",
        }
        done = subprocess.run(
            [sys.executable, "-m", "egress", *arguments],
            env=os.environ | homes | own,
            cwd=self.scratch,
            stdin=subprocess.DEVNULL,
            **options,
        )
        if done.returncode != expected:
            sys.exit(f"`egress {arguments[0]}` ended with status {done.returncode}")
        return done.stdout

    def build(self, person, network, run):
        flags = ["--policy", "here.yaml", "--uplink", network, "--run-dir", f"evidence/{run}"]
        self.egress(person, "run", *flags, "--", "sh", "-c", BUILD, "sh", WANTED[person])


@click.command()
@click.option("--report", type=Path, default="build/team-report.html", show_default=True)
def main(report):
    report.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        office = Office(scratch := Path(folder))
        stage = {"program": HERE / "servers.py", "names": NAMES, "sealed": True}
        try:
            with internet(default_image(), scratch, **stage) as corner:
                set_up(scratch, corner)
                play(office, corner.network)
        except EgressError as error:
            sys.exit(f"egress: {error}")
        step("The auditor's view of all four")
        office.egress("auditor", "runs", "evidence")
        office.egress("auditor", "report", "evidence", "-o", report.absolute())


def set_up(scratch, corner):
    """The servers have no public names or certificates, so the gateway is told of both."""
    shutil.copy(HERE / "egress.yaml", scratch)
    (scratch / "osv").mkdir()
    upstream = {"ca": str(corner.certificate), "hosts": dict.fromkeys(NAMES, corner.address)}
    (scratch / "here.yaml").write_text(
        json.dumps({"include": "./egress.yaml", "upstream": upstream})
    )


def play(office, network):
    for person in WANTED:
        step(f"{person} builds, with `pip install {WANTED[person]}`")
        office.build(person, network, f"{person}/monday")
        key = office.scratch / f"{person}.pub"
        key.write_bytes(office.egress(person, "key", capture_output=True))
        office.egress("auditor", "key", "--trust", person, key)

    step("An advisory appears, and the auditor asks who had that version")
    shutil.copy(HERE / "advisory.json", office.scratch / "osv")
    office.egress("auditor", "recall", "evidence", "--advisories", "osv", expected=1)

    step("alice builds again, with the same command")
    office.build("alice", network, "alice/tuesday")
    office.egress("auditor", "recall", "evidence/alice/tuesday", "--advisories", "osv")


if __name__ == "__main__":
    main()
