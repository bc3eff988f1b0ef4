"""A package index that has gear 1.0 and 1.1, and an API that takes the builds' results."""

import io
import ssl
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def wheel(version):
    about, packed = f"gear-{version}.dist-info", io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("gear.py", f"VERSION = {version!r}\n")
        archive.writestr(
            f"{about}/METADATA", f"Metadata-Version: 2.1\nName: gear\nVersion: {version}\n"
        )
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{about}/RECORD", "")
    return packed.getvalue()


FILES = {f"/files/gear-{version}-py3-none-any.whl": wheel(version) for version in ("1.0", "1.1")}
INDEX = "".join(f'<a href="{path}">{path}</a>' for path in FILES).encode()
PAGES = FILES | {"/simple/gear/": INDEX, "/builds": b""}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.send_response(200 if self.path in PAGES else 404)
        self.send_header("Content-Type", "application/zip" if self.path in FILES else "text/html")
        self.send_header("Content-Length", len(content := PAGES.get(self.path, b"")))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("/demo/server.pem")
    listener = ThreadingHTTPServer(("", 443), Handler)
    listener.socket = tls.wrap_socket(listener.socket, server_side=True)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()
