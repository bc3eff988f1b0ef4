"""The hosts to which a secret was being sent. No question or view offers to allow one."""

MAX_SECRET_HOSTS = 10_000
SECRET_HOST = "A secret was being sent to this host, so it is not offered."


class SecretHosts:
    """Past its bound, any host may be one."""

    def __init__(self) -> None:
        self._hosts: set[str | None] = set()

    def add(self, host: str | None) -> None:
        if len(self._hosts) < MAX_SECRET_HOSTS:
            self._hosts.add(host)

    def __contains__(self, host: str | None) -> bool:
        return host in self._hosts or len(self._hosts) >= MAX_SECRET_HOSTS
