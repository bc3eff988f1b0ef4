"""Small registries for the tests. Each is a table of paths, which an Origin or a Driver serves."""

import base64
import gzip
import hashlib
import io
import json
import lzma
import tarfile
import zipfile
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

from egress.compression import zstd
from tests.support.routes import Reply

JSON_PAGE = "application/vnd.pypi.simple.v1+json"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def integrity(data):
    return "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()


def days_ago(days):
    if days is None:
        return None
    return (datetime.now(UTC) - timedelta(days=days)).strftime("%Y-%m-%dT%H:%M:%SZ")


def tarball(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(text.encode()), 10**9
            archive.addfile(member, io.BytesIO(text.encode()))
    return gzip.compress(packed.getvalue(), mtime=0)


def deb(name, version, compression="gz"):
    control = gzip.decompress(tarball({"./control": f"Package: {name}\nVersion: {version}\n"}))
    pack = {"gz": gzip.compress, "xz": lzma.compress, "zst": zstd.compress, "": bytes}
    members = {
        "debian-binary": b"2.0\n",
        f"control.tar.{compression}".rstrip("."): pack[compression](control),
        "data.tar": b"the files of the package" * 1000,
    }
    return b"!<arch>\n" + b"".join(
        f"{member:<16}{0:<12}{0:<6}{0:<6}{100644:<8}{len(data):<10}`\n".encode()
        + data
        + b"\n" * (len(data) % 2)
        for member, data in members.items()
    )


def metadata(name, version):
    return f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"


def wheel(name, version, code=""):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"VERSION = {version!r}\n{code}",
        f"{info}/METADATA": metadata(name, version),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return packed.getvalue()


class Server:
    """`paths` holds bytes, a Reply or a handler for each decoded path, whatever the host."""

    def __init__(self, url, files):
        self.url, self.files = url, files
        self.paths = {}
        self.login = None
        """The Authorization header that the registry's own host wants."""

    def put(self, url, answer):
        self.paths[unquote("/" + url.split("/", 3)[3].partition("?")[0])] = answer
        return url

    def __call__(self, request):
        is_own = request.host == self.url.split("/")[2].partition(":")[0]
        if self.login and is_own and request.header("authorization") != self.login:
            return Reply("who are you?", 401)
        if request.method not in ("GET", "HEAD"):
            return Reply("{}", 200, {"content-type": "application/json"})
        answer = self.paths.get(unquote(request.path).replace("/./", "/"), Reply("no", 404))
        if callable(answer):
            return answer(request)
        if isinstance(answer, Reply):
            return answer
        if wanted := request.header("range"):
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            extent = {"content-range": f"bytes {first}-{last}/{len(answer)}"}
            return Reply(answer[first : last + 1], 206, extent)
        return Reply(answer, 200, {"content-type": "application/octet-stream"})

    def serve_on(self, origin):
        origin.routes = {"/*": self}
        return self


class PythonIndex(Server):
    def __init__(self, url="https://index.test/simple/", files="https://files.test/packages/"):
        super().__init__(url, files)
        self.projects = {}
        self.speaks_json = True

    def add(self, name, version, *, days=100, source=False, content=None):
        """Gives the file's URL."""
        filename = f"{name}-{version}" + (".tar.gz" if source else "-py3-none-any.whl")
        content = content or (tarball({"setup.py": ""}) if source else wheel(name, version))
        url = self.put(self.files + filename, content)
        self.put(url + ".metadata", metadata(name, version).encode())
        project = name.lower().replace("_", "-")
        link = {"filename": filename, "url": url, "hashes": {"sha256": sha256(content)}}
        link |= {"upload-time": days_ago(days), "core-metadata": not source}
        self.projects.setdefault(project, []).append(link)
        self.put(f"{self.url}{project}/", lambda request: self._page(request, project))
        return url

    def _page(self, request, project):
        links = self.projects[project]
        if request.header("if-none-match"):
            return Reply(b"", 304)
        if self.speaks_json and JSON_PAGE in (request.header("accept") or ""):
            page = {"meta": {"api-version": "1.1"}, "name": project, "files": links}
            return Reply(json.dumps(page), 200, {"content-type": JSON_PAGE, "etag": '"1"'})
        anchors = (f'<a href="{a["url"]}#sha256={a["hashes"]["sha256"]}">x</a>' for a in links)
        return Reply("".join(anchors), 200, {"content-type": "text/html"})


class NpmRegistry(Server):
    def __init__(self, url="https://npm.test/", files=None):
        super().__init__(url, files or url)
        self.documents = {}

    def add(self, name, version, *, days=100, program=None):
        manifest = {"name": name, "version": version}
        files = {f"package/bin/{name}.cjs": program} if program else {}
        content = tarball({"package/package.json": json.dumps(manifest)} | files)
        url = self.put(f"{self.files}{name}/-/{name.rpartition('/')[2]}-{version}.tgz", content)
        document = self.documents.setdefault(name, {"name": name, "versions": {}, "time": {}})
        dist = {"tarball": url, "integrity": integrity(content)}
        document["versions"][version] = manifest | {"dist": dist}
        document["dist-tags"] = {"latest": version}
        if days is not None:
            document["time"][version] = days_ago(days)
        self.put(self.url + name, lambda request: self._document(request, name))
        for route in (version, "latest"):
            self.put(f"{self.url}{name}/{route}", json.dumps(manifest | {"dist": dist}).encode())
        tags = json.dumps(document["dist-tags"]).encode()
        self.put(f"{self.url}-/package/{name}/dist-tags", tags)
        return url

    def _document(self, request, name):
        document = dict(self.documents[name])
        if "install-v1" in (request.header("accept") or ""):
            del document["time"]
        body = json.dumps(document).encode()
        if "gzip" in (request.header("accept-encoding") or ""):
            headers = {"content-type": "application/json", "content-encoding": "gzip"}
            return Reply(gzip.compress(body), 200, headers)
        return Reply(body, 200, {"content-type": "application/json"})

    def lock(self, *packages):
        """A package-lock.json for a project that depends on these (name, version) pairs."""
        entries = {"": {"dependencies": dict(packages)}}
        for name, version in packages:
            dist = self.documents[name]["versions"][version]["dist"]
            entries[f"node_modules/{name}"] = {
                "version": version,
                "resolved": dist["tarball"],
                "integrity": dist["integrity"],
            }
        return json.dumps({"lockfileVersion": 3, "packages": entries}, indent=2)


class CargoRegistry(Server):
    def __init__(self, url="https://cargo.test/index/", files="https://files.test/crates"):
        super().__init__(url, files)
        self.releases = {}
        config = {"dl": files, "api": "/".join(url.split("/")[:3]), "auth-required": True}
        self.put(url + "config.json", json.dumps(config).encode())

    def add(self, name, version, *, days=100):
        manifest = f'[package]\nname = "{name}"\nversion = "{version}"\n'
        top = f"{name}-{version}"
        content = tarball({f"{top}/Cargo.toml": manifest, f"{top}/src/lib.rs": ""})
        release = {"name": name, "vers": version, "deps": [], "features": {}, "yanked": False}
        release |= {"cksum": sha256(content)} | ({"pubtime": days_ago(days)} if days else {})
        self.releases.setdefault(name, {})[version] = release
        lines = "".join(json.dumps(each) + "\n" for each in self.releases[name].values())
        self.put(f"{self.url}{name[:2]}/{name[2:4]}/{name}".lower(), lines.encode())
        return self.put(f"{self.files}/{name}/{version}/download", content)

    def lock(self, name, version):
        digest = self.releases[name][version]["cksum"]
        return (
            f'version = 3\n\n[[package]]\nname = "{name}"\nversion = "{version}"\n'
            f'source = "sparse+{self.url}"\nchecksum = "{digest}"\n'
        )


def uv_lock(*packages):
    """Of a project with these packages, each a name, a version, an index and a SHA-256 or None."""
    text = 'version = 1\nrequires-python = ">=3.12"\n'
    text += '[[package]]\nname = "project"\nsource = { editable = "." }\n'
    for name, version, index, digest in packages:
        hashed = f', hash = "sha256:{digest}"' if digest else ""
        text += (
            f'[[package]]\nname = "{name}"\nversion = "{version}"\n'
            f'source = {{ registry = "{index}" }}\n'
            f'wheels = [{{ url = "{index}/{name}-{version}-py3-none-any.whl"{hashed} }}]\n'
        )
    return text
