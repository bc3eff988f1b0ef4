"""JavaScript's packages: npm, Yarn, pnpm and Bun."""

import re

from egress.registries.ecosystem import Ecosystem, Key


def _scope(text: str) -> str:
    from egress.registries.npm.names import SCOPE

    scope = "@" + text.removeprefix("@").removesuffix("*").removesuffix("/").lower()
    if not re.fullmatch(SCOPE, scope, re.ASCII):
        raise ValueError(f"{text!r} is not a scope, such as '@acme'")
    return scope


class Npm(Ecosystem):
    protocol_at = ".protocol:NpmRegistry"
    finder_at = ".finder:NpmFinder"
    lock_reader_at = ".locks:read_npm"
    project_at = ".project:NpmProject"

    help = "For npm, Yarn, pnpm and Bun."
    keys = (
        Key(
            "audit",
            "truth",
            "Let `npm audit` through, scanned.",
            summary="audits are sent",
            opens=True,
        ),
        Key(
            "scopes",
            "texts",
            "It serves only these, such as @acme, and no other entry does.",
            parse=_scope,
        ),
        Key(
            "scopes_elsewhere",
            "urls by text",
            "Scopes that are refused here, each with its own registry. Found from your npmrc.",
            parse=_scope,
            found=True,
        ),
        Key("aliases", "urls", "Other URLs under which clients ask for this registry.", found=True),
    )
    has_publication_times = True
    osv_name = "npm"
    lock_formats = "package-lock.json, npm-shrinkwrap.json, pnpm-lock.yaml, yarn.lock or bun.lock"

    registry_path = r"(.*?/)(?:@[^/]+/)?[^/]+/-/(?:@[^/]+/)?[^/]+\.tgz"
    file_path = r".*\.tgz"
    name_below_registry = r"(?P<name>(?:@[^/]+/)?(?!-/)[^/]+)(?:/.*)?"
