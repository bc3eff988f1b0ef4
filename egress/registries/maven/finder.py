"""Which mirror of Central Maven uses on a machine."""

import re
from xml.etree.ElementTree import Element

from egress.credentials.secret import Secret
from egress.registries.finder import Finder, Found
from egress.registries.machines import Machine, Unreadable
from egress.registries.maven.xml_files import parse_xml, text_in


class MavenFinder(Finder):
    def in_use(self, machine: Machine) -> list[Found]:
        home = machine.env.get("MAVEN_HOME") or machine.env.get("M2_HOME") or "/usr/share/maven"
        paths = (f"{machine.home}/.m2", f"{home}/conf", "/etc/maven")
        files = [_settings(machine, f"{folder}/settings.xml") for folder in paths]
        mirrors = [mirror for root in files for mirror in root.findall("mirrors/mirror")]
        by_name = (each for each in mirrors if text_in(each, "mirrorOf") == "central")
        mirror = next(by_name, next(filter(_covers_central, mirrors), None))
        if mirror is None:
            return []

        def value(element: Element, name: str) -> str:
            text = text_in(element, name)
            return re.sub(r"\$\{env\.(\w+)\}", lambda found: machine.env.get(found[1], ""), text)

        for server in (each for root in files for each in root.findall("servers/server")):
            user, password = value(server, "username"), value(server, "password")
            # One in braces is encrypted, with a key that only Maven reads.
            if text_in(server, "id") == text_in(mirror, "id") and password[:1] not in ("", "{"):
                return [Found(value(mirror, "url"), Secret(f"{user}:{password}".encode()))]
        return [Found(value(mirror, "url"))]


def _covers_central(mirror: Element) -> bool:
    names = set(text_in(mirror, "mirrorOf").replace(",", " ").split())
    return "!central" not in names and not names.isdisjoint(("central", "*", "external:*"))


def _settings(machine: Machine, path: str) -> Element:
    content = b"".join(machine.files(path).values()).strip()
    try:
        return parse_xml(content or b"<settings/>")
    except ValueError:
        raise Unreadable(path) from None
