"""An entry of `git`: which URLs are that repository, and which of its refs may change."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal
from urllib.parse import unquote, urlsplit

from msgspec import structs

from egress.policy.ceiling import by_ceiling
from egress.policy.decision import Decision, Reason
from egress.policy.inline_yaml import Value, flow
from egress.policy.model import Repository
from egress.policy.normalise import request_for
from egress.policy.request import Request

BRANCHES = "refs/heads/"
TAGS = "refs/tags/"
Right = Literal["push", "force", "delete"]
RIGHTS: tuple[Right, ...] = ("push", "force", "delete")

_NAME = re.compile(r"[\w.+~@ -]+")
# The rules of git-check-ref-format(1).
_BAD_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|\Z)|[/.]\Z")


class ListedRepository:
    """A `Repository`, ready for matching. ValueError says what is wrong with one."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        _check_url(repository.url)
        self.origin = request_for("GET", repository.url)
        if repository.credential and not self.origin.tls:
            raise ValueError("a credential is never sent over plain HTTP: use an https:// URL")
        self.folder, _, name = self.origin.path.rstrip("/").rpartition("/")
        self.name = without_suffix(name)
        if "*" in self.folder or "*" in self.origin.host:
            raise ValueError("a * may stand only for the repository's name, the URL's last part")
        segments = [*self.folder.split("/")[1:], self.name.replace("*", "x")]
        if not all(_is_plain(segment) for segment in segments):
            raise ValueError(
                f"{repository.url} does not name a repository: "
                "write it like https://git.example.com/acme/shop"
            )
        if repository.pull_requests and not any(map(names_branches, repository.push)):
            raise ValueError(
                "pull_requests needs the branches that they may come from: add `push: [agent/*]`"
            )
        self._patterns = {
            right: [_pattern(text) for text in getattr(repository, right)] for right in RIGHTS
        }

    @property
    def text(self) -> str:
        """The entry on one line, as the run's policy.yaml has it."""
        keys: dict[str, Value] = {"repo": self.repository.url}
        repository = self.repository
        keys |= {right: getattr(repository, right) for right in RIGHTS}
        keys["leaks"] = {"ignore": repository.ignore} if repository.ignore else {}
        keys["forge_api"] = "allow" if repository.allow_forge_api else ""
        keys["pull_requests"] = repository.pull_requests
        keys |= {"credential": repository.credential or "", "addresses": repository.addresses}
        return flow({key: value for key, value in keys.items() if value})

    def exactness(self) -> tuple[bool, int, str, str]:
        """Sorts the most exact entry first."""
        repository = self.repository
        return "*" in self.name, -len(self.name), repository.url, repository.credential or ""

    def spell(self, path: str) -> str | None:
        """`path` as the policy spells it, or None if it is not this repository.

        The policy's spelling is what goes upstream: where case matters, `Shop` is another one.
        """
        folder, _, last = path.rpartition("/")
        name = without_suffix(last)
        if _folded(folder) != _folded(self.folder) or not _is_plain(name):
            return None
        if not fnmatchcase(unquote(name).lower(), unquote(self.name).lower()):
            return None
        suffix = ".git" if name != last else ""
        return f"{self.folder}/{name if '*' in self.name else self.name}{suffix}"

    def may(self, right: Right, ref: str) -> bool:
        return any(fnmatchcase(ref, pattern) for pattern in self._patterns[right])


class Listing:
    """What the policy says of the repository that one request names: its entries, added up."""

    def __init__(
        self, request: Request, spelled: dict[ListedRepository, str], *, pushes: bool
    ) -> None:
        """`spelled` has each entry that covers it, the most exact first, with its path there."""
        self._entries = list(spelled)
        writers = [each for each in spelled if each.repository.push or each.repository.delete]
        self.writable = bool(writers)
        used = writers if pushes and writers else self._entries
        repositories = [entry.repository for entry in used]
        self.path = spelled[used[0]]
        self.url = structs.replace(request, path=without_suffix(self.path), query="").url
        self.decision = Decision(rule=used[0].text, source=repositories[0].source)
        self.pull_requests = next(
            (
                Decision(rule=entry.text, source=entry.repository.source)
                for entry in used
                if entry.repository.pull_requests
            ),
            None,
        )
        """The decision of the entry that allows them, if one does."""
        self.credential = next((each.credential for each in repositories if each.credential), None)
        self.addresses = tuple(address for each in repositories for address in each.addresses)
        self.ignore = tuple(waiver for entry in spelled for waiver in entry.repository.ignore)
        self.ceilings: dict[str, Listing] = {}
        """What each ceiling with `git` says of it, by that ceiling's file."""

    def may(self, right: Right, ref: str) -> bool:
        return any(entry.may(right, ref) for entry in self._entries) and all(
            other.may(right, ref) for other in self.ceilings.values()
        )

    def named(self, right: Right) -> list[str]:
        if not all(other.named(right) for other in self.ceilings.values()):
            return []
        return [text for entry in self._entries for text in getattr(entry.repository, right)]

    def refusal(self, message: str, **refs: list[str]) -> Decision:
        """`refs` are the rights that would allow it."""
        fix = fix_for(self.url, **refs) if refs else None
        refusal = structs.replace(
            self.decision, reason=Reason.REF_NOT_ALLOWED, message=message, fix=fix
        )
        needed = [(r, full_ref(ref)) for r in RIGHTS for ref in refs.get(r, ())]
        for path, other in self.ceilings.items():
            if not all(other.may(right, ref) for right, ref in needed):
                return by_ceiling(refusal, path)
        return refusal

    def lacks(self, right: Right, ref: str) -> Decision:
        for path, other in self.ceilings.items():
            if not other.may(right, ref):
                return by_ceiling(other.lacks(right, ref), path)
        named = ", ".join(self.named(right))
        verb = "deleted" if right == "delete" else "pushed"
        message = f"{ref} may not be {verb} in {self.url}; "
        message += f"only {named} may" if named else "no ref may"
        return self.refusal(message, **{right: [short_ref(ref)]})

    def with_waiver(self, refusal: Decision, fingerprints: Sequence[str]) -> Decision:
        """A refusal for a leak, whose fix waives those tokens in this repository alone."""
        fix = fix_for(self.url, leaks={"ignore": fingerprints}) if fingerprints else None
        return structs.replace(refusal, fix=fix)


def short_ref(ref: str) -> str:
    """The ref as a policy writes it: a branch without its prefix."""
    short = ref.removeprefix(BRANCHES)
    return ref if short.startswith("refs/") else short


def without_suffix(name: str) -> str:
    return name[:-4] if name.lower().endswith(".git") else name


def fix_for(repo: str, **more: Value) -> str:
    """The line of policy that lists the repository with these keys."""
    keys: dict[str, Value] = {"repo": repo, **more}
    return f"git: [{flow(keys)}]"


def is_ref(name: str) -> bool:
    return name.startswith("refs/") and not _BAD_REF.search(name)


def _check_url(url: str) -> None:
    parts = urlsplit(url)
    if parts.scheme not in ("https", "http"):
        raise ValueError(
            "write the repository's HTTPS URL, like https://git.example.com/acme/shop; "
            "its SSH remotes are then sent over HTTPS"
        )
    if "@" in parts.netloc:
        raise ValueError("take the user and password out of the URL, and name a `credential`")
    if parts.query or parts.fragment:
        raise ValueError("a repository's URL has no ? or # part")


def full_ref(ref: str) -> str:
    return ref if ref.startswith("refs/") else BRANCHES + ref


def _pattern(text: str) -> str:
    """As in a refspec, a * also matches slashes. A short name is a branch."""
    full = full_ref(text)
    if not is_ref(full.replace("*", "x")):
        raise ValueError(
            f"{text!r} is not a ref: write a branch like agent/*, or a full name like refs/tags/v*"
        )
    return full


def names_branches(text: str) -> bool:
    return not text.startswith("refs/") or text.startswith((BRANCHES, "refs/*"))


def _folded(folder: str) -> list[str]:
    return [unquote(segment).lower() for segment in folder.split("/")]


def _is_plain(segment: str) -> bool:
    """Whether every server takes it for one ordinary name."""
    text = unquote(segment)
    return bool(_NAME.fullmatch(text) and text.strip(". "))
