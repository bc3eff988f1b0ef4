"""TLS to an engine."""

import io
import socket
import ssl
import threading
from contextlib import suppress
from typing import Any

from egress.backends.docker.endpoint import Tls
from egress.errors import EgressError

PIECE = 65536


def client_context(tls: Tls) -> ssl.SSLContext:
    authority, certificate, key = (tls.folder / f"{name}.pem" for name in ("ca", "cert", "key"))
    # Not `create_default_context`. It is stricter than the docker command, and refuses the
    # certificates that Docker's own instructions make.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if not tls.verifies:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif authority.exists():
            context.load_verify_locations(authority)
        else:
            context.load_default_certs()
        if certificate.exists() or key.exists():
            context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise EgressError(
            f"cannot use the engine's certificates in {tls.folder} ({error.strerror}). "
            "It should hold ca.pem, cert.pem and key.pem, the key with no passphrase."
        ) from None
    return context


class TlsDuplex:
    """The part of a socket that attached streams use.

    An SSLSocket will not do: two threads may not be in it at once, and its `shutdown` ends TLS in
    both directions. Here only the cipher is locked, and no thread waits for the network in it.
    """

    def __init__(self, context: ssl.SSLContext, connection: socket.socket, host: str) -> None:
        self._socket = connection
        self._received, self._to_send = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ciphering, self._sending = threading.Lock(), threading.Lock()
        self._cipher = context.wrap_bio(self._received, self._to_send, server_hostname=host)
        try:
            while not self._shake_hands():
                if not self._receive():
                    raise ConnectionResetError
        except BaseException:
            self.close()
            raise

    def recv(self, size: int) -> bytes:
        while True:
            with self._ciphering, suppress(ssl.SSLWantReadError):
                return self._cipher.read(size)
            if not self._receive():
                return b""

    def sendall(self, data: bytes) -> None:
        with self._sending:
            for start in range(0, len(data), PIECE):
                with self._ciphering:
                    self._cipher.write(data[start : start + PIECE])
                    records = self._to_send.read()
                self._socket.sendall(records)

    def settimeout(self, seconds: float | None) -> None:
        self._socket.settimeout(seconds)

    def shutdown(self, how: int) -> None:
        """Of TCP. The engine takes that, between two records, for the end of the input."""
        self._socket.shutdown(how)

    def close(self) -> None:
        self._socket.close()

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(_Reader(self), PIECE)

    def _shake_hands(self) -> bool:
        try:
            self._cipher.do_handshake()
        except ssl.SSLWantReadError:
            return False
        finally:
            self._socket.sendall(self._to_send.read())
        return True

    def _receive(self) -> bool:
        records = self._socket.recv(PIECE)
        with self._ciphering:
            self._received.write(records)
        return bool(records)


class _Reader(io.RawIOBase):
    def __init__(self, connection: TlsDuplex) -> None:
        self._connection = connection

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._connection.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)
