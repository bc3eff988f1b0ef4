"""apt's lists of sources, in both forms of sources.list(5): reading them, and re-pointing them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from egress.policy.model import Policy
from egress.registries.finder import Finder, Found
from egress.registries.machines import ImageFiles, Machine
from egress.text_files import decode_text

_PLACES = ("/etc/apt/sources.list", "/etc/apt/sources.list.d")
_COMMENT = re.compile(r"^[ \t]*#.*\n?", re.MULTILINE)
_ONE_LINE = re.compile(r"^[ \t]*deb(?:-src)?[ \t]+(?:\[[^\]]*\][ \t]*)?(\S+)", re.MULTILINE)
_STANZA = re.compile(r"^URIs:(.*(?:\n[ \t].*)*)", re.MULTILINE | re.IGNORECASE)
_DISABLED = re.compile(r"^Enabled:\s*(no|false)", re.MULTILINE | re.IGNORECASE)
_REMOTE = ("http:", "https:", "mirror")

Lists = Mapping[str, str]
"""The text of each file, by its path, in the order in which apt reads them."""


class AptFinder(Finder):
    prefers_image = True  # Its packages must be of the image's own distribution.

    def in_use(self, machine: Machine) -> list[Found]:
        urls = _source_urls(_read_lists(machine.files))
        for url in list(urls):
            if url.startswith("mirror+file:"):
                listing = machine.text("/" + url.removeprefix("mirror+file:").lstrip("/"))
                urls += re.findall(r"(?m)^\s*(http\S+)", listing)
        return [Found(url) for url in dict.fromkeys(urls) if url.startswith(("http:", "https:"))]

    def rewritten_files(
        self, policy: Policy, image: ImageFiles
    ) -> tuple[dict[str, bytes], list[str]]:
        """The image's lists as they must be for apt to use only approved URLs."""
        entries = [entry for entry in policy.registries if entry.ecosystem == "apt"]
        approved = [entry.url for entry in entries if entry.url and not entry.option("suites")]
        mounted = {tuple(mount.target.split("/")[1:3]) for mount in policy.sandbox.mounts}
        if not approved or len(approved) < len(entries) or mounted & {("etc",), ("etc", "apt")}:
            return {}, []
        lists = _read_lists(image.read)
        moves = _moves([url for url in _source_urls(lists) if url.startswith(_REMOTE)], approved)
        files = {
            path: _rewritten(path, text, moves).encode()
            for path, text in lists.items()
            if not moves.keys().isdisjoint(_source_urls({path: text}))
        }
        notices = [
            f"apt uses {new} in place of the image's {_without_login(old)!r}."
            if new
            else f"apt does not use the image's {_without_login(old)!r}: registries.apt lacks it."
            for old, new in moves.items()
        ]
        return files, notices


def _read_lists(read: Callable[[str], dict[str, bytes]]) -> Lists:
    return {
        path: _COMMENT.sub("", decode_text(content, path, only_ascii_matters=True))
        for place in _PLACES
        for path, content in sorted(read(place).items())
        if path.endswith((".list", ".sources"))
    }


def _source_urls(lists: Lists) -> list[str]:
    entries = (entry for path, text in lists.items() for entry in _entries(path, text))
    return list(dict.fromkeys(url for entry in entries for url in entry[1].split()))


def _entries(path: str, text: str) -> Iterator[re.Match[str]]:
    """Each match's string is a whole entry, and its group the entry's URLs."""
    if path.endswith(".list"):
        return filter(None, map(_ONE_LINE.search, text.split("\n")))
    stanzas = (stanza for stanza in re.split(r"\n\s*\n", text) if not _DISABLED.search(stanza))
    return filter(None, map(_STANZA.search, stanzas))


def _moves(sources: Sequence[str], approved: Sequence[str]) -> dict[str, str | None]:
    """A mirror stands for the source whose path ends as its own does, or else for the first."""
    moves: dict[str, str | None] = {
        url: None for url in sources if _bare(url) not in map(_bare, approved)
    }
    spare = [url for url in approved if _bare(url) not in map(_bare, sources)]
    for old in moves:
        alike = (url for url in spare if _bare(url).endswith("/" + _bare(old).rpartition("/")[2]))
        if new := next(alike, None):
            moves[old] = new
            spare.remove(new)
    if spare and sources and moves.get(sources[0], "kept") is None:
        moves[sources[0]] = spare[0]
    return moves


def _rewritten(path: str, text: str, moves: Mapping[str, str | None]) -> str:
    one_line, kept = path.endswith(".list"), []
    for entry in _entries(path, text):
        if urls := " ".join(filter(None, (moves.get(url, url) for url in entry[1].split()))):
            before, after = entry.string[: entry.start(1)], entry.string[entry.end(1) :]
            kept.append(f"{before.rstrip()} {urls}{after}".strip() + "\n")
    return ("" if one_line else "\n").join(kept)


def _bare(url: str) -> str:
    return url.rstrip("/")


def _without_login(url: str) -> str:
    return re.sub(r"//.*@", "//", url)
