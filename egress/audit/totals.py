"""The sums that close a run's log."""

from msgspec import Struct, field

MAX_HOSTS = 1000
OTHER_HOSTS = "(other hosts)"


class Traffic(Struct):
    requests: int = 0
    bytes_up: int = 0
    bytes_down: int = 0


class Totals(Traffic):
    refusals: int = 0
    leaks: int = 0
    dns: int = 0
    hosts: dict[str, Traffic] = field(default_factory=dict)
    credentials: dict[str, list[str]] = field(default_factory=dict)

    def add_traffic(self, host: str, bytes_up: int, bytes_down: int) -> None:
        traffic = self.hosts.setdefault(self._listed(host), Traffic())
        traffic.requests += 1
        traffic.bytes_up += bytes_up
        traffic.bytes_down += bytes_down
        self.bytes_up += bytes_up
        self.bytes_down += bytes_down

    def add_use(self, credential: str, host: str) -> None:
        hosts = self.credentials.setdefault(credential, [])
        if len(hosts) < MAX_HOSTS and host not in hosts:
            hosts.append(host)

    def _listed(self, host: str) -> str:
        return host if host in self.hosts or len(self.hosts) < MAX_HOSTS else OTHER_HOSTS
