"""The ways into the rig and out of it. They are threads of the process that asks for them."""

import socket
import threading
from contextlib import suppress

from tests.support.relay import relay


class Connection:
    """Carries a client's connections to an engine or a cluster, until a test breaks it.

    `env` has the variables that send a client this way.
    """

    def __init__(self, listener, dial, env):
        self.env = env
        self._listener = listener
        self._dial = dial
        self._open = set()
        self._is_cut = False
        self._flowing = threading.Event()
        self._flowing.set()
        _in_background(self._accept)

    def cut(self):
        """Both ends see each connection close, and new ones close at once."""
        self._is_cut = True
        for end in self._open.copy():
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self._flowing.set()

    def silence(self):
        """Nothing more passes, and neither end is told."""
        self._flowing.clear()

    def mend(self):
        self._is_cut = False
        self._flowing.set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        _stop_listening(self._listener)

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_background(self._carry, self._listener.accept()[0])

    def _carry(self, near):
        self._flowing.wait()
        with near, suppress(OSError), self._dial() as far:
            self._open |= {near, far}
            for end in (near, far):
                if end.family == socket.AF_INET:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if not self._is_cut:
                back = _in_background(self._copy, far, near)
                self._copy(near, far)
                back.join()
            self._open -= {near, far}

    def _copy(self, source, target):
        how = socket.SHUT_WR
        try:
            while (data := source.recv(2**18)) and self._flowing.wait() and not self._is_cut:
                target.sendall(data)
        except OSError:
            how = socket.SHUT_RDWR
        self._flowing.wait()
        for end in (target,) if how == socket.SHUT_WR else (target, source):
            with suppress(OSError):
                end.shutdown(how)


class RigPortal:
    """An address beyond a machine's link whose ports lead to the real machine's loopback.

    Any ordinary container or pod can reach it. It is used as tests.support.docker.Portal is.
    """

    def __init__(self, machine):
        self._machine = machine
        self._targets = {}
        self._listeners = []
        # Whoever has port 1 of an address has the address. common.sh names the range.
        for number in range(1, 255):
            self.address = f"198.18.3.{number}"
            with suppress(OSError):
                self._listen(1)
                return
        raise AssertionError("all the rig's addresses for origins are taken")

    def forward(self, port, host_port):
        """From now on `port` leads to `host_port`, wherever it led before."""
        is_new = port not in self._targets
        self._targets[port] = ("127.0.0.1", host_port)
        if is_new:
            relay(self._listen(port), lambda: socket.create_connection(self._targets[port]))

    def serve(self, origin):
        self.forward(443, origin.port)
        self.forward(80, origin.plain_port)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for listener in reversed(self._listeners):
            _stop_listening(listener)

    def _listen(self, port):
        listener = self._machine.socket(outside=True)
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((self.address, port))
            listener.listen(1024)
        except OSError:
            listener.close()
            raise
        self._listeners.append(listener)
        return listener


def _stop_listening(listener):
    listener.shutdown(socket.SHUT_RDWR)
    listener.close()


def _in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
