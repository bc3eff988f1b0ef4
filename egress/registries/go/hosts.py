"""Who hears a module's name.

A proxy that lacks a module asks the host at the start of its name for it, and so does a checksum
database. To ask for `attacker.example/DATA` is to send DATA to that host.
"""

from collections.abc import Callable

from egress.policy.hosts import pattern_covers
from egress.policy.model import Host, Registry
from egress.policy.normalise import request_for
from egress.policy.request import Request
from egress.registries.package_rules import PackageRules

_CODE_HOSTS = (
    *("bitbucket.org", "buf.build", "codeberg.org", "git.sr.ht", "github.com", "gitlab.com"),
    "gopkg.in",
)
"""Anyone may publish here, and cannot read the host's log."""
_PROJECTS = (
    *("ariga.io", "cel.dev", "cloud.google.com", "connectrpc.com", "cuelang.org", "dario.cat"),
    *("entgo.io", "filippo.io", "go.etcd.io", "go.mongodb.org", "go.opencensus.io"),
    *("go.opentelemetry.io", "go.starlark.net", "go.temporal.io", "go.uber.org", "go.yaml.in"),
    *("go4.org", "gocloud.dev", "golang.org", "gomodules.xyz", "gonum.org", "google.golang.org"),
    *("gorm.io", "gotest.tools", "gvisor.dev", "helm.sh", "honnef.co", "istio.io", "k8s.io"),
    *("knative.dev", "lukechampine.com", "modernc.org", "mvdan.cc", "nhooyr.io", "oras.land"),
    *("pgregory.net", "rsc.io", "sigs.k8s.io", "tailscale.com"),
)
"""Each serves only its own project's modules, on which much of Go's code depends."""
_RESERVED = ("example.com", "example.net", "example.org")
WELL_KNOWN = frozenset((*_CODE_HOSTS, *_PROJECTS, *_RESERVED))


class ModuleHosts:
    def __init__(self, rules: PackageRules, may_reach: Callable[[Request], bool]) -> None:
        """`may_reach` says whether the workload could send a request itself."""
        self._entry = rules.entry
        self._may_reach = may_reach
        self._named = {name.partition("/")[0] for name in rules.patterns()}

    def may_hear(self, module: str) -> bool:
        host = Host(module.partition("/")[0])
        if host in WELL_KNOWN:
            return True
        bounds = (each for each in self._entry.ceilings if each.option("hosts"))
        if not all(_lists(each, host) for each in bounds):
            return False
        if host in self._named or _lists(self._entry, host):
            return True
        try:
            return self._may_reach(request_for("GET", f"https://{module}?go-get=1"))
        except ValueError:
            return False


def _lists(entry: Registry, host: Host) -> bool:
    return any(pattern_covers(pattern, host) for pattern in entry.option("hosts") or ())
