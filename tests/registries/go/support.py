"""A Go proxy with a checksum database that is really signed, so that `go` believes it."""

import base64
import hashlib
import io
import json
import re
import zipfile

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.registries.servers import Server, days_ago

GEAR = "example.com/gear"


def escaped(text):
    return re.sub("[A-Z]", lambda capital: "!" + capital[0].lower(), text)


def b64(data):
    return base64.b64encode(data).decode()


def h1(files):
    lines = (f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files))
    return "h1:" + b64(hashlib.sha256("".join(lines).encode()).digest())


def zipped(files, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tree_hash(leaves):
    """RFC 6962, section 2.1."""
    if len(leaves) == 1:
        return leaves[0]
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return hashlib.sha256(b"\1" + tree_hash(leaves[:split]) + tree_hash(leaves[split:])).digest()


class GoProxy(Server):
    def __init__(self, url="https://go.test/proxy/"):
        super().__init__(url, url)
        self.versions, self.sums, self.contents = {}, {}, {}

    def add(self, name, version, *, days=100, needs=()):
        """Gives the zip's URL."""
        mod = "".join([f"module {name}\n", *(f"require {each}\n" for each in needs)]).encode()
        top, folder = f"{name}@{version}", f"{self.url}{escaped(name)}/@v/"
        code = f'package {name.rpartition("/")[2].lower()}\nconst Version = "{version}"\n'
        files = {f"{top}/go.mod": mod, f"{top}/lib.go": code.encode()}
        files[f"{top}/teeth/é.go"] = b"package teeth\n"
        self.contents[name, version] = files
        self.sums[name, version] = (
            f"{name} {version} {h1(files)}\n{name} {version}/go.mod {h1({'go.mod': mod})}\n"
        )
        self.versions.setdefault(name, []).append(version)
        info = json.dumps({"Version": version, "Time": days_ago(days)}).encode()
        self.put(f"{folder}list", "".join(f"{v}\n" for v in self.versions[name]).encode())
        self.put(f"{self.url}{escaped(name)}/@latest", info)
        self.put(f"{folder}{escaped(version)}.info", info)
        self.put(f"{folder}{escaped(version)}.mod", mod)
        return self.put(f"{folder}{escaped(version)}.zip", zipped(files))

    def sign(self, url):
        """Serves a database of all the modules so far at `url`. Gives it as GOSUMDB takes it."""
        key, name = Ed25519PrivateKey.generate(), "sums.test"
        public = b"\1" + key.public_key().public_bytes_raw()
        key_id = hashlib.sha256(f"{name}\n".encode() + public).digest()[:4]
        leaves = [hashlib.sha256(b"\0" + lines.encode()).digest() for lines in self.sums.values()]
        head = f"go.sum database tree\n{len(leaves)}\n{b64(tree_hash(leaves))}\n"
        note = f"{head}\n— {name} {b64(key_id + key.sign(head.encode()))}\n"
        for number, ((module, version), lines) in enumerate(self.sums.items()):
            self.put(
                f"{url}lookup/{escaped(module)}@{version}", f"{number}\n{lines}\n{note}".encode()
            )
        self.put(f"{url}tile/8/0/000.p/{len(leaves)}", b"".join(leaves))
        self.put(f"{url}supported", b"")
        return f"{name}+{key_id.hex()}+{b64(public)}"
