"""Go's modules."""

import re

from egress.policy.hosts import parse_pattern
from egress.registries.ecosystem import Ecosystem, Key, Purl


def _sumdb(text: str) -> str:
    from egress.registries.go.sumdb import Database

    Database.named(text)
    return " ".join(text.split())


def _prefix(text: str) -> str:
    if not re.fullmatch(r"[\w.~/*?-]+", text, re.ASCII):
        raise ValueError(f"{text!r} is not the start of a module's name, such as corp.example/*")
    return text


class Go(Ecosystem):
    protocol_at = ".protocol:GoProxy"
    finder_at = ".finder:GoFinder"
    lock_reader_at = ".locks:read_go_sum"
    project_at = ".locks:GoProject"

    help = "For go."
    mistaken_for = ("golang", "goproxy", "gomod")
    keys = (
        Key(
            "hosts",
            "texts",
            "More hosts from which the proxy may be made to fetch a module.",
            parse=parse_pattern,
        ),
        Key("sumdb", "text", "The checksum database, as GOSUMDB gives it, or off.", parse=_sumdb),
        Key("no_sumdb", "texts", "Modules that are not in it, as in GONOSUMDB.", parse=_prefix),
    )
    has_publication_times = True
    osv_name = "Go"
    public_url = "https://proxy.golang.org/"
    lock_formats = "go.sum or go.work.sum"

    registry_path = r"((?:/[^/.]+)*/)[^/]+\.[^/]+/(?:[^@]+/)?@v/[^/]+"
    file_path = r".*/@v/[^/]+\.zip"
    name_below_registry = r"(?P<name>[^@]+)/@(?:v/[^/]+|latest)"

    user_agents = (b"Go-http-client/",)

    def package_in(self, below_registry: str | None, path: str) -> str | None:
        from egress.registries.go.names import unescaped

        name = super().package_in(below_registry, path)
        return name and unescaped(name)

    def purl(self, package: str, file: str, url: str) -> Purl:
        return Purl("golang", package, {})

    def package_in_purl(self, type: str, name: str) -> str | None:
        return name if type == "golang" else None
