"""A Maven repository."""

import hashlib
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

from tests.registries.go.support import zipped
from tests.registries.servers import Server
from tests.support.routes import Reply

GEAR = "com.acme:gear"


def coordinates(text):
    tags = zip(("groupId", "artifactId", "version"), text.split(":"), strict=True)
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)


def pom(release, more=""):
    return f"<project><modelVersion>4.0.0</modelVersion>{coordinates(release)}{more}</project>"


class MavenRepository(Server):
    def __init__(self, url="https://maven.test/repository/all/"):
        super().__init__(url, url)
        self.versions = {}

    def folder(self, name):
        group, artifact = name.split(":")
        return f"{self.url}{group.replace('.', '/')}/{artifact}/"

    def file(self, url, content, days=100):
        sha1 = hashlib.sha1(content).hexdigest()
        self.put(f"{url}.sha1", sha1.encode())
        headers = {"x-checksum-sha1": sha1}
        if days is not None:
            then = datetime.now(UTC) - timedelta(days=days)
            headers["last-modified"] = format_datetime(then, usegmt=True)
        return self.put(url, Reply(content, 200, headers))

    def add(self, name, version, *, days=100, parent=None, needs=(), only_pom=False):
        """Gives the jar's URL."""
        more = f"<parent>{coordinates(parent)}</parent>" if parent else ""
        more += "<packaging>pom</packaging>" * only_pom
        needed = "".join(f"<dependency>{coordinates(each)}</dependency>" for each in needs)
        stem = f"{self.folder(name)}{version}/{name.partition(':')[2]}-{version}"
        described = pom(f"{name}:{version}", f"{more}<dependencies>{needed}</dependencies>")
        self.file(f"{stem}.pom", described.encode(), days)
        self.versions.setdefault(name, []).append(version)
        listed = "".join(f"<version>{each}</version>" for each in self.versions[name])
        group, artifact = name.split(":")
        metadata = (
            '<metadata xmlns="http://maven.apache.org/METADATA/1.1.0">'
            f"<groupId>{group}</groupId><artifactId>{artifact}</artifactId><versioning>"
            f"<latest>{version}</latest><release>{version}</release>"
            f"<versions>{listed}</versions></versioning></metadata>"
        )
        self.file(f"{self.folder(name)}maven-metadata.xml", metadata.encode())
        return self.file(f"{stem}.jar", zipped({"version.txt": version}), days)
