"""A whole ecosystem in one file. Its registry has `toys.txt` and `NAME-VERSION.toy`."""

import re

from egress.policy.route import ClientSettings
from egress.registries.ecosystem import Ecosystem, Key
from egress.registries.finder import Finder, Found
from egress.registries.lockfiles import Locked, pin_of
from egress.registries.naming import Naming, Requirement
from egress.registries.package_rules import File
from egress.registries.project import Project
from egress.registries.registry import PackageRegistry
from egress.registries.routes import Fetch

FILE = r"(?P<name>\w+)-(?P<version>\d+)\.toy"


class ToyRegistry(PackageRegistry):
    naming = Naming(str, str, lambda text: Requirement(text, text))

    def route_below(self, request, rest):
        url = self.url + rest
        if match := re.fullmatch(FILE, rest):
            return self.route_file(request, url, File(match["name"], match["version"], rest, url))
        return Fetch(self.allowed, url, request) if rest == "toys.txt" else None

    def client_settings(self, folder):
        shelves = ",".join(self.entry.option("shelves") or ())
        return ClientSettings(env={"TOY_INDEX": self.url, "TOY_SHELVES": shelves})


class ToyFinder(Finder):
    def in_use(self, machine):
        return [Found(url)] if (url := machine.env.get("TOY_INDEX")) else []


class ToyProject(Project):
    locks = ("toy.lock",)


def read_toys(text, path):
    return (Locked(pin_of(*line.split(), ())) for line in text.splitlines())


class Toy(Ecosystem):
    protocol_at = ":ToyRegistry"
    finder_at = ":ToyFinder"
    lock_reader_at = ":read_toys"
    project_at = ":ToyProject"

    help = "For toys."
    mistaken_for = ("games",)
    keys = (Key("shelves", "texts", "Where to look.", parse=str.lower, summary="some shelves"),)

    registry_path = r"(.*/)toys\.txt"
    file_path = r".*\.toy"
    name_below_registry = FILE
