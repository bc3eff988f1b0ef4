"""TLS over another channel, for clients, origins and upstream proxies alike."""

import ssl
import struct
from contextlib import suppress

from .channel import Channel

RECORD = 16384
# OpenSSL's memory buffers never shrink, so they are given little at a time.
SLICE = 4 * RECORD
_RECORD_HEADER = struct.Struct("!BHH")
_HANDSHAKE, _ENCRYPTED = 22, 23
_CERTIFICATE = b"\x0b"


class TlsChannel(Channel):
    def __init__(self, below: Channel, context: ssl.SSLContext, verify: str | None = None) -> None:
        """`verify` is the name that the peer must prove. Without it, we are the server."""
        super().__init__(below.socket)
        self._below = below
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls = context.wrap_bio(
            self._incoming, self._outgoing, server_side=verify is None, server_hostname=verify
        )
        self._ended = False
        self._shut = False
        self.certificate_asked = False
        """The server asked us for a certificate. We have none to give."""

    @property
    def http2(self) -> bool:
        return self._tls.selected_alpn_protocol() == "h2"

    @property
    def half_closed(self) -> bool:
        """That takes a close_notify (RFC 8446 section 6.1)."""
        return self._ended and not self.socket.lost

    async def handshake(self) -> None:
        """Raises OSError, of which ssl.SSLError is one."""
        while True:
            try:
                self._tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                pass
            finally:
                flight = self._flush()
                if not self._tls.server_side and _holds_a_certificate(flight):
                    self.certificate_asked = True
            if not (data := await self._below.read()):
                raise ConnectionResetError("the connection was closed")
            self._incoming.write(data)
        self._below.unread(self._incoming.read())

    async def read(self) -> bytes:
        if self._unread:
            return await super().read()
        while not self._ended and (data := await self._below.read()):
            if plain := self._decrypt(data):
                return plain
        return b""

    def _decrypt(self, data: bytes) -> bytes:
        parts = []
        incoming, read, view = self._incoming, self._tls.read, memoryview(data)
        for start in range(0, len(data), SLICE):
            incoming.write(view[start : start + SLICE])
            try:
                while incoming.pending and not self._ended:
                    parts.append(part := read(RECORD))
                    self._ended = not part
            except ssl.SSLWantReadError:
                pass
            except ssl.SSLZeroReturnError:
                self._ended = True
        self._flush()
        return b"".join(parts)

    def write(self, data: bytes) -> None:
        if self._shut:
            return
        view = memoryview(data)
        try:
            for start in range(0, len(data), SLICE):
                self._tls.write(view[start : start + SLICE])
                self._below.write(self._outgoing.read())
        except ssl.SSLError:
            self.socket.reset()

    def end(self) -> None:
        if not self._shut:
            with suppress(ssl.SSLError):
                self._tls.unwrap()
            self._flush()
            self._shut = True

    def close(self) -> None:
        self.end()
        self._below.close()

    def _flush(self) -> bytes:
        if not self._outgoing.pending or self._shut:
            return b""
        self._below.write(data := self._outgoing.read())
        return data


def _holds_a_certificate(flight: bytes) -> bool:
    """The ssl module does not tell of a server's request, but our own empty answer to it shows.

    Under TLS 1.2 that is in clear. Under 1.3 it is a second encrypted record beside Finished.
    """
    at = encrypted = 0
    while at < len(flight):
        kind, _, size = _RECORD_HEADER.unpack_from(flight, at)
        at += _RECORD_HEADER.size
        if kind == _HANDSHAKE and at == _RECORD_HEADER.size and flight.startswith(_CERTIFICATE, at):
            return True
        encrypted += kind == _ENCRYPTED
        at += size
    return encrypted > 1


def describe(error: OSError) -> str:
    """A failure in words for the user, without OpenSSL's file names and line numbers."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message.rstrip('.')}"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {(error.reason or 'protocol error').lower().replace('_', ' ')}"
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    return (error.strerror or str(error) or type(error).__name__).lower()
