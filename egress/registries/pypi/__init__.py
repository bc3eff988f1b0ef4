"""Python's packages: pip, uv and Poetry."""

from egress.registries.ecosystem import Ecosystem, Key, Purl


class PyPI(Ecosystem):
    protocol_at = ".protocol:PyPIRegistry"
    finder_at = ".finder:PyPIFinder"
    lock_reader_at = ".locks:read_python"
    project_at = ".project:PythonProject"

    help = "For pip, uv, Poetry and Pipenv."
    mistaken_for = ("pip", "python")
    keys = (
        Key(
            "wheels_only",
            "truth",
            "Refuse source distributions, which run code.",
            summary="wheels only",
        ),
        Key(
            "final_slash",
            "truth",
            "uv is given the url with a final slash. Found from uv.lock.",
            found=True,
        ),
    )
    has_publication_times = True
    osv_name = "PyPI"
    lock_formats = "requirements with hashes, uv.lock, poetry.lock, Pipfile.lock or pylock.toml"

    registry_path = r"(.*/\+?simple/)[^/]+/"
    file_path = r".*\.(?:whl|tar\.gz|zip)"
    name_below_registry = r"(?P<name>[^/]+)/?"
    name_in_file_path = r".*/(?P<name>[^/-]+)-\d[^/]*\.whl"

    user_agents = (b"pip/", b"uv/")

    def purl(self, package: str, file: str, url: str) -> Purl:
        return Purl(self.name, package.lower().replace("_", "-"), {})
