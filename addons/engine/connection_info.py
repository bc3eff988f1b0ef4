"""What is known of a client's connection before its requests are read."""

from typing import Literal

from msgspec import Struct

from egress.gateway.gateway import Gateway
from egress.policy.decision import Reason

from .limits import MAX_EVIDENCE


class ConnectionInfo(Struct, frozen=True, kw_only=True):
    proxy: bool = False
    """It is talking to us as a proxy, so it may CONNECT and must give the password."""
    tls: bool = False
    tunnel: bytes | None = None
    sni: bytes | None = None
    dialled_port: int | None = None
    name: bytes | None = None
    """The host that CONNECT, or the address that was dialled, stands for."""
    port: int | None = None

    def turn_away(
        self, gateway: Gateway, reason: Reason, message: str, payload: bytes = b""
    ) -> None:
        if self._names_differ:
            payload = b"%s\n%s" % (self.sni, payload)
        name = self.name or self.sni
        gateway.turned_away(
            self._protocol, name, self.port, reason, message, payload[:MAX_EVIDENCE]
        )

    async def left_unused(
        self, gateway: Gateway, message: str, payload: bytes, saw_certificate: bool
    ) -> None:
        name = self.name or self.sni
        if name and self.port and not self._names_differ:
            await gateway.left_idle(
                self._protocol, name, self.port, message, payload[:MAX_EVIDENCE], saw_certificate
            )
        else:
            self.turn_away(gateway, Reason.MALFORMED_REQUEST, message, payload)

    @property
    def _protocol(self) -> Literal["tcp", "tls"]:
        return "tls" if self.tls else "tcp"

    @property
    def _names_differ(self) -> bool:
        """SNI has no final dot (RFC 6066 section 3), where CONNECT may."""
        return bool(self.name and self.sni and self.sni.lower() != self.name.lower().rstrip(b"."))
