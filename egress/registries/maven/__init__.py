"""Java's artifacts: Maven, and Gradle."""

from egress.registries.ecosystem import Ecosystem, Purl


class Maven(Ecosystem):
    protocol_at = ".protocol:MavenRepository"
    finder_at = ".finder:MavenFinder"
    lock_reader_at = ".locks:read_maven"
    project_at = ".project:MavenProject"

    help = "For Maven and Gradle."
    mistaken_for = ("mvn", "gradle", "java")
    has_publication_times = True
    osv_name = "Maven"
    public_url = "https://repo.maven.apache.org/maven2/"
    lock_formats = "gradle.lockfile, verification-metadata.xml or Maven's checksums-*.sha256"

    # A path does not say where a group begins, so it goes by the usual folders and groups.
    registry_path = (
        r"(.*?/(?:maven2|m2|repository/[^/]+|artifactory/[^/]+)/|.*?/(?=(?:com|org|io|net|dev)/))"
        r".+(?:\.pom|/maven-metadata\.xml)"
    )
    file_path = r".*\.(?:jar|aar|war|klib)"

    user_agents = (b"Apache-Maven/", b"Gradle/")

    def package_in(self, below_registry: str | None, path: str) -> str | None:
        from egress.registries.maven.paths import Artifact, Metadata, read_path

        found = read_path(below_registry or "")
        return found.name if isinstance(found, Artifact | Metadata) and ":" in found.name else None

    def purl(self, package: str, file: str, url: str) -> Purl:
        from egress.registries.maven.paths import Artifact, folder_of, read_path

        name = package.replace(":", "/", 1)
        found = read_path("/".join([folder_of(package), *url.split("/")[-2:-1], file]))
        qualifiers = {}
        if isinstance(found, Artifact):
            kind = "" if found.extension == "jar" else found.extension
            qualifiers = {"classifier": found.classifier, "type": kind}
        return Purl(self.name, name, {key: value for key, value in qualifiers.items() if value})

    def package_in_purl(self, type: str, name: str) -> str | None:
        return name.replace("/", ":", 1) if type == self.name else None
