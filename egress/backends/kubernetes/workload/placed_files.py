"""The system's files that a workload gets in the place of its image's.

With no root, each needs a mount, and a pod's mounts are fixed before its image can be read. So
every usual bundle of certificates is there, whichever of them the image has.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from egress.launch.prepare import SYSTEM_BUNDLES
from egress.policy.model import Policy
from egress.registries.sections import client_mounts
from egress.sandbox import system_files
from egress.sandbox.accounts import Account
from egress.sandbox.system_files import BROWSER_POLICIES, CODEX_SETTINGS, TrustStores

PASSWD = "/etc/passwd"
_NOT_YET_FOUND = "https://registry.invalid/"


def placed_paths(policy: Policy) -> list[str]:
    entries = tuple(replace(each, url=each.url or _NOT_YET_FOUND) for each in policy.registries)
    for_clients = client_mounts(replace(policy, registries=entries, git=(), ceilings=()))
    return [PASSWD, *SYSTEM_BUNDLES, *BROWSER_POLICIES, CODEX_SETTINGS, *for_clients]


def trust_stores(originals: Mapping[str, bytes], *, has_nss_database: bool) -> TrustStores:
    usual = next(filter(None, map(originals.get, SYSTEM_BUNDLES)), b"")
    return TrustStores(
        bundles={path: originals.get(path, usual) for path in SYSTEM_BUNDLES},
        certificates=system_files.CERTIFICATES,
        anchors=system_files.DEBIAN_ANCHORS,
        has_codex_settings=CODEX_SETTINGS in originals,
        has_nss_database=has_nss_database,
    )


def changed_files(stores: TrustStores, ca_pem: str, account: Account) -> dict[str, bytes]:
    """What Docker's workload gets outside its home folder. Not all of them have a mount."""
    entries = system_files.additions(stores, ca_pem) | system_files.bundles(stores, ca_pem)
    files = {path: entry.content or b"" for path, entry in entries.items()}
    return files | ({PASSWD: account.passwd.encode()} if account.passwd else {})
