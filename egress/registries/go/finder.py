"""Which proxies and which checksum database `go` uses on a machine."""

import re

from egress.errors import EgressError
from egress.policy.model import Registry
from egress.registries.finder import Finder, Found, WithLogin, where
from egress.registries.go import Go
from egress.registries.machines import HostMachine, Machine


class GoFinder(Finder):
    def in_use(self, machine: Machine) -> list[Found]:
        setting = _settings(machine).get("GOPROXY", "")
        entries = [each.strip() for each in re.split("[,|]", setting) if each.strip()]
        named = (each for each in entries if each not in ("direct", "off"))
        urls = [each if "://" in each else f"https://{each}" for each in named]
        proxies = [Found(url) for url in urls if not url.startswith("file:")]
        if entries and not proxies:
            raise EgressError("registries.go: GOPROXY names no proxy on the network; add its `url`")
        return proxies

    def find(self, entry: Registry, image: Machine | None) -> list[WithLogin]:
        """What is private for the user's own `go` is not put to the database here either."""
        settings = _settings(HostMachine())
        private = settings.get("GONOSUMDB") or settings.get("GOPRIVATE", "")
        parse = {key.name: key.parse for key in Go.keys}
        try:
            database = settings.get("GOSUMDB")
            own = {
                "sumdb": database and parse["sumdb"](database),
                "no_sumdb": tuple(map(parse["no_sumdb"], private.replace(",", " ").split())),
            }
        except ValueError as error:
            raise EgressError(f"{where(entry)}: in go's own settings, {error}") from None
        unset = {key: value for key, value in own.items() if not entry.option(key)}
        return super().find(entry.with_options(unset), image)


def _settings(machine: Machine) -> dict[str, str]:
    """Its variables, over those that `go env -w` saved."""
    config = machine.env.get("XDG_CONFIG_HOME") or f"{machine.home}/.config"
    usual = [f"{config}/go/env", f"{machine.home}/Library/Application Support/go/env"]
    text = "\n".join(map(machine.text, [file] if (file := machine.env.get("GOENV")) else usual))
    saved = dict(re.findall(r"^(GO\w+)=(.*?)\s*$", text, re.MULTILINE))
    return saved | {name: value for name, value in machine.env.items() if value}
