"""Which registry cargo uses on a machine."""

import mmap
import re
import shutil
from pathlib import Path

from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.registries.finder import Finder, Found
from egress.registries.machines import HostMachine, Machine

_CARGO_DEFAULT = re.compile(rb"sparse\+(https://[a-z0-9-]+(?:\.[a-z0-9-]+)+/)")


class CargoFinder(Finder):
    def in_use(self, machine: Machine) -> list[Found]:
        home = machine.env.get("CARGO_HOME") or f"{machine.home}/.cargo"
        config = machine.toml(f"{home}/config") or machine.toml(f"{home}/config.toml")
        sources, name = config.get("source", {}), "crates-io"
        for _ in sources:
            name = sources.get(name, {}).get("replace-with", name)
        if name == "crates-io":
            url = self.default(machine)
            return [Found(url)] if url else []
        variable = f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}"
        index = (
            sources.get(name, {}).get("registry")
            or machine.env.get(f"{variable}_INDEX")
            or config.get("registries", {}).get(name, {}).get("index", "")
        )
        if not index.startswith("sparse+"):
            raise EgressError(
                f"registries.cargo: cargo is set to use {name!r}, which is not a sparse registry; "
                "add the `url` of a sparse index"
            )
        saved = machine.toml(f"{home}/credentials.toml").get("registries", {}).get(name, {})
        token = machine.env.get(f"{variable}_TOKEN") or saved.get("token")
        return [Found(index.removeprefix("sparse+"), Secret(token.encode()) if token else None)]

    def default(self, machine: Machine) -> str | None:
        """No command of cargo's prints it, so it is read from the program itself."""
        if not isinstance(machine, HostMachine):
            toolchains = machine.env.get("RUSTUP_HOME") or f"{machine.home}/.rustup"
            toolchain = machine.toml(f"{toolchains}/settings.toml").get("default_toolchain")
            paths = (f"{toolchains}/toolchains/{toolchain}/bin/cargo", "/usr/bin/cargo")
            return machine.search(paths, _CARGO_DEFAULT)
        programs = (machine.run("rustup", "which", "cargo"), shutil.which("cargo"))
        for program in filter(None, programs):
            with (
                Path(program).open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
            ):
                if found := _CARGO_DEFAULT.findall(mapped):
                    return str(found[0].decode())
        return None
