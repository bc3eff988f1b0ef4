"""Machines that have only the files that a test gives them."""

import os
from dataclasses import dataclass, field

from egress.registries.machines import HostMachine

PUBLIC_NPM, PUBLIC_YARN = "https://npm.test/", "https://yarn.test/"
_NPM = "/usr/lib/node_modules/npm"
NPM_FILES = {
    f"{_NPM}/lib/utils/config/definitions.js": f"define('registry', {{ default: '{PUBLIC_NPM}',",
    f"{_NPM}/node_modules/@npmcli/arborist/lib/shrinkwrap.js": (
        r"const yarnRegRe = /^https?:\/\/yarn\.test\//"
    ),
}
"""The lines in which npm names its own default registry, and Yarn's."""


@dataclass
class Image:
    files: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)

    def read(self, path):
        below = {name for name in self.files if f"{name}/".startswith(f"{path}/")}
        return {name: self.files[name].encode() for name in sorted(below)}


def bare_host(monkeypatch):
    """Takes the host's clients and settings away. It has the files that are put in the result."""
    machine = Image()
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "UV_", "NPM_", "CARGO_", "GO", "XDG_", "VIRTUAL_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setattr(HostMachine, "files", lambda _, path: machine.read(path))
    return machine.files
