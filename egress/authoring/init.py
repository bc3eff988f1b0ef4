"""`egress init`: a short first policy, from what a project's folder shows."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from egress.errors import EgressError
from egress.launch.git_remotes import remote_url
from egress.policy.inline_yaml import flow
from egress.policy.model import Policy, Registry
from egress.policyfile.dump import ecosystem_lines
from egress.policyfile.load import policy_from
from egress.registries import all_ecosystems
from egress.registries.discovery import find_registries
from egress.registries.lockfiles import Lock, Locked, read_lock
from egress.registries.project import Project

_FORGE_TOKENS = {"github.com": "GITHUB_TOKEN", "gitlab.com": "GITLAB_TOKEN"}
_ANY_LOCK = ("*.lock", "*-lock.y*ml", "*[-.]lock.json", "*.lockfile")

Tell = Callable[[str], None]


def starter_policy(project: Path, beside: Path, tell: Tell) -> str:
    """Its paths are relative to the folder `beside`, where it will be saved.

    `tell` is given whatever makes the policy wider or narrower than the user might expect.
    """

    def relative(name: str) -> str:
        path = os.path.relpath(project / name, beside)
        return path if path.split("/")[0] in (".", "..") else f"./{path}"

    task = "".join(filter(str.isprintable, project.resolve().name))[:100].strip() or "task"
    secrets = [f"file:{relative('.env')}"] if (project / ".env").is_file() else []
    parts = [
        [
            "# What a workload may reach. Everything else is refused, and recorded.",
            "version: 1",
            f"task: {flow(task)}",
        ],
        [
            "allow:",
            "  # - docs.example.com",
            "  # - {host: api.example.com, methods: [GET], paths: [/v1/**]}",
        ],
        [
            "# A model's API, of whose key the workload gets a dummy. See `egress presets`.",
            "# include: [anthropic]",
            "# credentials:",
            "#   ANTHROPIC_API_KEY:",
        ],
        _headed("registries:  # downloads only", _registries(project, beside, tell)),
        _headed("git:", _git(project, tell)),
        _headed("leaks:", (f"  protect: {flow([each])}  # must not leave" for each in secrets)),
        [
            "sandbox:",
            f"  workspace: {flow(relative('.'))}  # a copy; `egress diff` shows what changed",
            "  ignored: skip  # what git ignores, such as .venv, stays out of copy and diff",
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines) + "\n"


def ecosystems_in(project: Path) -> list[str]:
    """Those of which the folder, or one just below it, has a manifest or a lock file."""
    found = []
    for ecosystem in all_ecosystems():
        kind: type[Project] | None = ecosystem.part(ecosystem.project_at)
        names = (*kind.locks, *kind.unread_locks, *kind.manifests) if kind else ()
        if Project(project, lambda _: None).files(*names, *(f"*/{name}" for name in names)):
            found.append(ecosystem.name)
    return found


def _headed(heading: str, lines: Iterator[str]) -> list[str]:
    body = list(lines)
    return [heading, *body] if body else []


def _git(project: Path, tell: Tell) -> Iterator[str]:
    try:
        if not (url := remote_url(project, tell)):
            return
        policy_from({"git": url}, project)
    except (ValueError, EgressError) as error:
        why = error if isinstance(error, ValueError) else "it is not one that a policy can hold"
        tell(f"the git remote is left out, as {why}; add its HTTPS URL under `git`")
        return
    yield f"  - repo: {flow(url)}  # clone and fetch"
    yield "    # push: [agent/*]"
    yield f"    # credential: {_FORGE_TOKENS.get(url.split('/')[2], 'GIT_TOKEN')}"


def _registries(folder: Path, beside: Path, tell: Tell) -> Iterator[str]:
    known: list[str] = []
    read: list[Path] = []
    for ecosystem in all_ecosystems():
        kind: type[Project] | None = ecosystem.part(ecosystem.project_at)
        if kind:
            known += (*kind.locks, *kind.unread_locks)
            yield from _lines(ecosystem.name, kind(folder, tell), beside, read)
    _tell_of_other_locks(Project(folder, tell), known, read)


def _lines(ecosystem: str, project: Project, beside: Path, read: list[Path]) -> Iterator[str]:
    """Adds to `read` the lock files that it uses."""
    if not project.files(*project.locks, *project.unread_locks, *project.manifests):
        return
    locks = _read_locks(ecosystem, project)
    read += locks
    rules = list(_rules(project, beside, locks))
    places = _places(ecosystem, project, locks)
    for url in project.well_known():
        project.tell(f"registries.{ecosystem} includes {url}, which the build uses")
        places.setdefault(url, [])
    project.warn_of_others()
    entries = [[*_place_lines(url, scopes), *rules] for url, scopes in places.items()]
    if not rules:
        project.tell(f"registries.{ecosystem} allows any package, since no lock file pins them")
    heading, *lines = (f"  {line}" for line in ecosystem_lines(ecosystem, entries))
    yield heading if rules else f"{heading}  # any package; narrow it with lockfile or packages"
    yield from lines


def _read_locks(ecosystem: str, project: Project) -> dict[Path, Lock]:
    for path in project.files(*project.unread_locks):
        project.pass_over(path, "Egress does not read this format")
    paths = project.files(*project.locks)
    locks = {}
    for path in project.locks_in_use(paths):
        try:
            locks[path] = read_lock(ecosystem, path)
        except ValueError as error:
            project.pass_over(path, str(error))
    if not project.is_covered_by(locks, paths):
        for path in locks:
            project.pass_over(path, "alone it would refuse the project's other packages")
        return {}
    for path, lock in locks.items():
        for entry in lock.skipped:
            if entry.folder not in (".", "./"):
                project.tell(f"{project.name_of(path)}: skipped {entry.name}, which {entry.why}")
    return locks


def _tell_of_other_locks(project: Project, known: list[str], read: list[Path]) -> None:
    seen = {*project.files(*known), *read}
    for path in project.files(*_ANY_LOCK):
        if path not in seen:
            project.pass_over(path, "Egress does not read this format")
    for path in project.files(*(f"*/{name}" for name in (*known, *_ANY_LOCK))):
        if path not in seen and not project.name_of(path).startswith("node_modules/"):
            project.pass_over(path, "it is in a subfolder")


def _rules(project: Project, beside: Path, locks: Mapping[Path, Lock]) -> Iterator[str]:
    if names := [os.path.relpath(path, beside) for path in locks]:
        value = flow(names if len(names) > 1 else names[0])
        yield f"lockfile: {value}  # only these versions, {_checked(locks, project.tell)}"
        if needs := project.unlocked_needs(locks):
            yield f"packages: {flow(needs)}  # to build and install it"


def _places(
    ecosystem: str, project: Project, locks: Mapping[Path, Lock]
) -> dict[str | None, list[str]]:
    """Each entry's URL, with the scopes that it is for."""
    locked = [each for lock in locks.values() for each in lock.locked]
    urls = _urls(ecosystem, project, locks)
    places = {url: project.scopes_at(url, locked) if url else [] for url in urls}
    taken = {scope for scopes in places.values() for scope in scopes}
    whole = {_folder(url) for url, scopes in places.items() if url and not scopes}
    file, tell = project.scopes_file, project.tell
    for scope, url in project.declared_scopes().items():
        if scope in taken or _folder(url) in whole or url in _own_urls(ecosystem):
            continue
        if _is_usable(ecosystem, url):
            tell(f"registries.{ecosystem} includes {url}, which {file} names for {scope}")
            places.setdefault(url, []).append(scope)
        else:
            tell(f"{file} names a registry for {scope} whose URL cannot be used; add its entry")
    return places


def _checked(locks: Mapping[Path, Lock], tell: Tell) -> str:
    whole: dict[str, bool] = {}
    for path, lock in locks.items():
        hashed = {_release(e) for e in lock.locked if e.pin.hashes and not e.pin.unhashed}
        releases = dict.fromkeys(map(_release, lock.locked))
        if loose := [release for release in releases if release not in hashed]:
            tell(f"{path.name}: pinned by version alone, for want of a hash: {', '.join(loose)}")
        whole |= {release: release in hashed for release in releases} | whole
    if all(whole.values()):
        return "hashes checked"
    return f"{sum(whole.values())} of {len(whole)} with a hash to check"


def _release(entry: Locked) -> str:
    return f"{entry.pin.name} {entry.pin.version}"


def _urls(ecosystem: str, project: Project, locks: Mapping[Path, Lock]) -> list[str | None]:
    """None is this machine's own registry. Clients are pointed at the first."""
    locked = [each for lock in locks.values() for each in lock.locked]
    uses = Counter(each.index for each in locked)
    uses.update(url for lock in locks.values() for url in lock.extra_indexes)
    own = _own_urls(ecosystem) if any(uses) else []
    others: dict[str, str] = {}
    uses_own = False
    for url, _ in uses.most_common():
        # GitHub Packages is set as host/OWNER, and keeps its files at the host's root.
        if url is None or any(_folder(each).startswith(_folder(url)) for each in own):
            uses_own = True
        elif _is_usable(ecosystem, url):
            others.setdefault(url.rstrip("/"), url)
        else:
            project.tell(
                f"a lock file names a {ecosystem} index whose URL cannot be used; add its entry"
            )
    for url in others.values():
        project.tell(f"registries.{ecosystem} includes {url}, which a lock file names")
    beside = project.extra_indexes()
    mains = [
        url
        for key, url in others.items()
        if key not in beside and not project.scopes_at(url, locked)
    ]
    if uses_own or project.needs_default_registry or not mains:
        return [None, *others.values()]
    return [mains[0], *(url for url in others.values() if url != mains[0])]


def _own_urls(ecosystem: str) -> list[str]:
    try:
        policy, _ = find_registries(Policy(registries=(Registry(ecosystem=ecosystem),)), None)
    except EgressError:
        return []
    return [url for each in policy.registries for url in (each.url, *each.aliases) if url]


def _folder(url: str) -> str:
    return url.partition("://")[2].rstrip("/") + "/"


def _is_usable(ecosystem: str, url: str) -> bool:
    try:
        policy_from({"registries": {ecosystem: {"url": url}}}, Path())
    except EgressError:
        return False
    return "$" not in url


def _place_lines(url: str | None, scopes: list[str]) -> Iterator[str]:
    if url:
        yield f"url: {flow(url)}"
    if scopes:
        yield f"scopes: {flow(scopes)}"
