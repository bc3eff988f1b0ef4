"""The `git` section: every git route on a listed host is decided here. See gitprotocol-http(5)."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

import msgspec

from egress.git.lfs.calls import LFS_PATH, lfs_route
from egress.git.lfs.transfers import Offers
from egress.git.refs import CreatedRefs, ListedRefs
from egress.git.repository import ListedRepository, Listing, fix_for, without_suffix
from egress.git.routes import Advertising, Fetching, Listed, Pushing
from egress.policy.decision import Decision, Reason
from egress.policy.headers import header
from egress.policy.model import Host, Repository
from egress.policy.overrides import methods_and_paths
from egress.policy.paths import loosely
from egress.policy.request import Request
from egress.policy.route import ClientSettings, Route, Section

# (what follows the repository's path, query): (method, whether it is part of a push)
_SMART = {
    ("/info/refs", "service=git-upload-pack"): ("GET", False),
    ("/info/refs", "service=git-receive-pack"): ("GET", True),
    ("/git-upload-pack", ""): ("POST", False),
    ("/git-receive-pack", ""): ("POST", True),
}
# Wide on purpose: a route that is missed here would be left to `allow`.
_GIT_PATH = re.compile(
    r"/(info/(refs|lfs)|git-(upload|receive)-(pack|archive)|gitlab-lfs|packed-refs)(?![\w-])"
    r"|/objects/(info/|pack/|[0-9a-f]{2}/[0-9a-f]{38})"
    r"|\.git/."
)
_SSH_FORMS = (
    "git@{}:",
    "git@{}:/",
    "ssh://git@{}/",
    "ssh://git@{}:22/",
    "ssh://{}/",
    "git+ssh://git@{}/",
)
# Where these forges take SSH for those whose firewall shuts port 22.
_SSH_ON_443 = {
    "github.com": "ssh.github.com",
    "gitlab.com": "altssh.gitlab.com",
    "bitbucket.org": "altssh.bitbucket.org",
}
_AZURE = re.compile(r"https://dev\.azure\.com/([^/]+/[^/]+)/_git/")


class GitSection(Section):
    def __init__(self, repositories: Sequence[Repository]) -> None:
        self._by_host: dict[Host, list[ListedRepository]] = {}
        self._created = CreatedRefs()
        self._offers = Offers()
        # The most exact entry comes first, whatever the policy's order.
        for entry in sorted(map(ListedRepository, repositories), key=ListedRepository.exactness):
            self._by_host.setdefault(entry.origin.host, []).append(entry)

    def route(self, request: Request) -> Route | None:
        if transfer := self._offers.route(request):
            return transfer
        entries = self._by_host.get(request.host)
        if not entries or not _is_git(request, entries):
            return None
        served = [entry for entry in entries if entry.origin.port == request.port]
        if not served:
            message = f"git may not use port {request.port} of {request.host}"
            return _refused(Reason.PORT_NOT_ALLOWED, message, entries[0])
        entries = [entry for entry in served if entry.origin.protocol == request.protocol]
        if not entries:
            message = f"git may not use {request.protocol} with {request.host}"
            return _refused(Reason.PROTOCOL_NOT_ALLOWED, message, served[0])
        for (tail, query), (method, pushes) in _SMART.items():
            if request.path.endswith(tail) and request.query == query:
                if request.method != method or (method == "GET" and request.has_body):
                    shape = "GET without a body" if method == "GET" else method
                    message = f"git's {tail} takes only a {shape}"
                    return _refused(Reason.METHOD_NOT_ALLOWED, message, entries[0])
                return self._smart(request, entries, tail, pushes=pushes)
        if lfs := LFS_PATH.fullmatch(request.path):
            if not (spelled := _covering(entries, lfs["repository"])):
                return _unlisted(request, lfs["repository"])
            return lfs_route(request, spelled, lfs["call"], self._offers)
        message = (
            f"{request.path} on {request.host} is not a clone, fetch or push in git's smart "
            "protocol, nor a call of Git LFS; the dumb protocol and archives are not allowed"
        )
        return _refused(Reason.PATH_NOT_ALLOWED, message, entries[0])

    def _smart(
        self, request: Request, entries: list[ListedRepository], tail: str, *, pushes: bool
    ) -> Route:
        asked = request.path.removesuffix(tail)
        if not (spelled := _covering(entries, asked)):
            return _unlisted(request, asked)
        listing = Listing(request, spelled, pushes=pushes)
        if pushes and not listing.writable:
            message = f"{listing.url} is listed for fetching only"
            return Route(listing.refusal(message, push=["agent/*"]))
        if request.method == "GET":
            return (Advertising if pushes else Listed)(request, listing, tail)
        if pushes:
            return Pushing(request, listing, tail, ListedRefs(request, listing, self._created))
        return Fetching(request, listing, tail)

    def origins(self) -> Iterable[Request]:
        return [entry.origin for entries in self._by_host.values() for entry in entries]

    def client_settings(self, folder: str) -> ClientSettings:
        """Sends SSH remotes over HTTPS. An unlisted one then gets a refusal that git shows."""
        rewrites: dict[str, str] = {}
        for host, entries in self._by_host.items():
            for entry in entries:
                root = msgspec.structs.replace(entry.origin, path="/").url
                # git takes the longest prefix, which tells two servers on one host apart.
                path = f"{entry.folder}/{entry.name}".partition("*")[0][1:]
                for form in _ssh_forms(host):
                    if rewrites.setdefault(form, root) != root:
                        rewrites.setdefault(form + path, root + path)
                if azure := _AZURE.match(entry.origin.url):
                    for form in ("git@ssh.dev.azure.com:", "ssh://git@ssh.dev.azure.com/"):
                        rewrites[f"{form}v3/{azure[1]}/"] = azure[0]
        return ClientSettings(
            git_config=tuple((f"url.{url}.insteadOf", ssh) for ssh, url in rewrites.items())
        )


def _ssh_forms(host: Host) -> list[str]:
    forms = [form.format(host) for form in _SSH_FORMS]
    if other := _SSH_ON_443.get(host):
        forms += [f"ssh://git@{other}:443/", f"git@{other}:"]
    return forms


def _covering(entries: list[ListedRepository], asked: str) -> dict[ListedRepository, str]:
    return {entry: path for entry in entries if (path := entry.spell(asked))}


def _unlisted(request: Request, asked: str) -> Route:
    repo = msgspec.structs.replace(request, path=without_suffix(asked), query="").url
    message = f"{repo} is not a listed git repository"
    return _refused(Reason.PATH_NOT_ALLOWED, message, None, fix_for(repo))


def _is_git(request: Request, entries: list[ListedRepository]) -> bool:
    content_type = (header(request.headers, b"content-type") or b"").lower()
    if b"x-git-" in content_type or b"git-lfs" in content_type:
        return True
    if "service=git-" in unquote(request.query).lower():
        return True
    # Forges also have pages that end in /HEAD, but deeper than their repositories.
    depths = {entry.folder.count("/") + 2 for entry in entries}
    for path in map(loosely, methods_and_paths(request)[1]):
        if _GIT_PATH.search(path) or (path.endswith("/head") and path.count("/") in depths):
            return True
    return False


def _refused(
    reason: Reason, message: str, entry: ListedRepository | None, fix: str | None = None
) -> Route:
    rule, source = (entry.text, entry.repository.source) if entry else (None, None)
    return Route(Decision(reason=reason, message=message, fix=fix, rule=rule, source=source))
