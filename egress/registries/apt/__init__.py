"""Debian's packages."""

import re

from egress.registries.ecosystem import Ecosystem, Key, Purl


class Apt(Ecosystem):
    protocol_at = ".protocol:AptRegistry"
    finder_at = ".sources:AptFinder"

    help = "For apt."
    unmatched_osv_names = ("Debian", "Ubuntu")
    keys = (
        Key(
            "suites",
            "texts",
            "With url: apt uses these in place of the image's sources.",
            needs="url",
        ),
        Key("components", "texts", "Of those suites; main by default.", needs="suites"),
        Key(
            "signed_by", "text", "Where in the workload the key of those suites is.", needs="suites"
        ),
    )

    registry_path = r"(.*/)dists/.+/(?:InRelease|Release)"
    file_path = r".*\.deb"
    name_below_registry = r"(?:.*/)?(?P<name>[^/_]+)_[^/]+\.u?deb"

    def is_public(self, url: str) -> bool:
        """Only in the distribution's own domain: a vendor's folder may have its name too."""
        own = r"//([\w-]+\.)*(?P<name>debian|ubuntu)\.\w+/(?P=name)[\w-]*/?$"
        return bool(re.search(own, url))

    def purl(self, package: str, file: str, url: str) -> Purl:
        # An archive does not say whose it is, but its path usually does.
        vendor = "ubuntu" if "ubuntu" in url else "debian"
        architecture = re.search(r"_([a-z0-9-]+)\.u?deb\Z", file)
        return Purl("deb", f"{vendor}/{package}", {"arch": architecture[1]} if architecture else {})

    def package_in_purl(self, type: str, name: str) -> str | None:
        return name.rpartition("/")[2] if type == "deb" else None
