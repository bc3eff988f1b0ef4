"""Runs in a sandbox: a page with a WebSocket, or a server that answers once its input has ended.

usage: python3 dev_server.py page|reverse ADDRESS PORT
"""

import base64
import hashlib
import socket
import socketserver
import sys

PAGE = b"""<script>
const socket = new WebSocket(`ws://${location.host}/updates`);
socket.onopen = () => socket.send("ping");
socket.onmessage = (message) => document.title = message.data;
</script>"""
WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Page(socketserver.StreamRequestHandler):
    def handle(self):
        lines = iter(lambda: self.rfile.readline().strip(), b"")
        headers = {name.lower(): value for name, _, value in (x.partition(b": ") for x in lines)}
        if not (key := headers.get(b"sec-websocket-key")):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + PAGE)
            return
        accept = base64.b64encode(hashlib.sha1(key + WEBSOCKET_GUID).digest())
        self.wfile.write(
            b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Accept: %s\r\n\r\n" % accept
        )
        length, mask = self.rfile.read(2)[1] & 127, self.rfile.read(4)
        text = b"got " + bytes(b ^ mask[i % 4] for i, b in enumerate(self.rfile.read(length)))
        self.wfile.write(bytes([0x81, len(text)]) + text)
        self.rfile.read(1)


class Reverse(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read()[::-1])


if __name__ == "__main__":
    kind, address, port = sys.argv[1:]
    Server = socketserver.ThreadingTCPServer
    Server.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
    Server((address, int(port)), Page if kind == "page" else Reverse).serve_forever()
