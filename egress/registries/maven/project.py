"""For `egress init`: a Maven or Gradle project's lock files, and the repositories that it needs."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from egress.registries.lockfiles import text_of
from egress.registries.project import Project

_SCRIPTS = ("*.gradle", "*.gradle.kts", "*/*.gradle", "*/*.gradle.kts")
_COMPLETE = ("gradle/verification-metadata.xml", ".mvn/checksums/checksums*.sha*")
"""Those that list a build's plugins too."""
_PLUGINS = "https://plugins.gradle.org/m2/"
_SIGNS = {
    _PLUGINS: re.compile(
        r"""\b(?:id|kotlin)\b[^\n]{1,200}\bversion\b|\balias\(|gradlePluginPortal\("""
    ),
    "https://dl.google.com/dl/android/maven2/": re.compile(r"\bgoogle\s*[({]"),
}
_CLASSPATH = re.compile(r"""\bclasspath[ (]{1,9}(?:["']|libs\.|group\b|kotlin\()""")
"""A plugin that is given in `buildscript`."""
_OWN_REPOSITORY = re.compile(r"\bmaven\s*[({]|<(?:pluginR|r)epositories>")


class MavenProject(Project):
    locks = (*_COMPLETE, "*gradle.lockfile", "*/*gradle.lockfile", "*/*/*gradle.lockfile")
    manifests = ("pom.xml", "build.gradle*", "settings.gradle*")
    needs_default_registry = True

    def locks_in_use(self, paths: list[Path]) -> list[Path]:
        return self.files(*_COMPLETE) or paths

    def is_covered_by(self, read: Collection[Path], seen: Collection[Path]) -> bool:
        """gradle.lockfile leaves out the plugins, and what they fetch while they run."""
        if set(read) & set(self.files(*_COMPLETE)):
            return True
        return not any(sign.search(self._scripts) for sign in (_SIGNS[_PLUGINS], _CLASSPATH))

    def well_known(self) -> list[str]:
        return [url for url, sign in _SIGNS.items() if sign.search(self._scripts)]

    @cached_property
    def _scripts(self) -> str:
        return "\n".join(map(_text, self.files(*_SCRIPTS)))

    def warn_of_others(self) -> None:
        for path in self.files("pom.xml", *_SCRIPTS):
            if _OWN_REPOSITORY.search(_text(path)):
                self.tell(f"{self.name_of(path)} names a repository; add an entry with its `url`")


def _text(path: Path) -> str:
    with suppress(OSError, ValueError):
        return text_of(path)
    return ""
