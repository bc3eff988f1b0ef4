"""A program of in_container/ as a child process, in place of a container."""

import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress


class LocalProgram:
    def __init__(self, name, *arguments):
        self._ours, theirs = socket.socketpair()
        self._closing = threading.Lock()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.last_error = ""
        command = [sys.executable, "-m", f"egress.in_container.{name}", *map(str, arguments)]
        with theirs:
            self.process = subprocess.Popen(
                command, stdin=theirs, stdout=theirs, stderr=self._errors
            )

    def output(self):
        return iter(lambda: self._ours.recv(1 << 16), b"")

    def write(self, data):
        self._ours.sendall(data)

    def close(self):
        with self._closing, suppress(OSError, ValueError), self._ours, self._errors:
            self._ours.shutdown(socket.SHUT_RDWR)
            self.process.wait(60)
            self._errors.seek(0)
            self.last_error = self._errors.read().decode().strip().rpartition("\n")[2]
