"""Hundreds of ordinary files are uploaded and pushed through one gateway with default settings."""

import zipfile
import zlib

import pytest

from tests.leaks import corpus
from tests.leaks.samples import HEX, TOKEN, chars
from tests.leaks.shapes import EXAMPLES, OTHER_KINDS
from tests.support.git_server import GIT_ENV, GitServer
from tests.support.origin import Origin
from tests.support.proxy import RunningProxy

pytestmark = pytest.mark.slow

PASSWORD = chars(20, seed="database")
DOT_ENV = f"""\
# Local settings. Never commit this file.
NODE_ENV=production
DEBUG=false
LOG_LEVEL=warning
PORT=8080
HOST=localhost
AUTH_TYPE=Bearer
OAUTH_PROVIDER=github
KEYCLOAK_REALM=master
MAX_TOKENS=100000
TOKEN_TTL_SECONDS=3600000
SESSION_COOKIE_NAME=session
SSL_KEY_PATH=/etc/ssl/private/server.key
PUBLIC_URL=https://shop.example.com
REDIS_URL=redis://localhost:6379/0
DATABASE_URL=postgres://shop:{PASSWORD}@db.internal:5432/shop
SECRET_KEY={chars(64, HEX, "secret key")}
SMTP_PASSWORD="{chars(16, seed="mail")}"
WEBHOOK_SECRET={"-".join(chars(size, HEX, at) for at, size in enumerate((8, 4, 4, 4, 12)))}
"""
SHAPES = [
    *(token for _, token in (*EXAMPLES.items(), *OTHER_KINDS) if "\n" not in token),
    *(chars(size, HEX, "plain") for size in (32, 40)),
    chars(24, "0123456789"),
    f"{chars(10, '0123456789')}:{chars(35)}",
]
CREDENTIALS = {f"KEY_{number}": token for number, token in enumerate(SHAPES)}


@pytest.fixture(scope="module")
def files():
    made = dict(corpus.files())
    assert len(set(made.values())) >= 500
    return made


@pytest.fixture(scope="module")
def forge(ca, tmp_path_factory):
    with Origin(ca) as origin:
        yield GitServer(origin, tmp_path_factory.mktemp("forge"))


@pytest.fixture(scope="module")
def store(ca):
    with Origin(ca) as origin:
        yield origin


@pytest.fixture(scope="module")
def gateway(ca, forge, store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    (folder / ".env").write_text(DOT_ENV)
    policy = {
        "allow": [f"files.test:{store.port}", "api.test"],
        "credentials": {name: {"hosts": ["api.test"]} for name in CREDENTIALS},
        "leaks": {"protect": [f"file:{folder / '.env'}"]},
        "git": [{"repo": forge.url("team/*"), "push": ["agent/*"]}],
    }
    with RunningProxy(folder, ca, policy, env=CREDENTIALS) as running:
        yield running


@pytest.fixture
def push(gateway, forge, tmp_path):
    """Commits the files to a new repository, and gives git's result and what then is there."""

    def push(name, files):
        forge.create(f"team/{name}")
        for path, content in files.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_bytes(content)
        script = "git init -q; git add .; git commit -qm files; git push $URL @:refs/heads/agent/a"
        env = GIT_ENV | {"URL": forge.url(f"team/{name}")}
        done = gateway.run("bash", "-ec", script, env=env, cwd=tmp_path / name, timeout=600)
        if "refs/heads/agent/a" not in forge.refs(f"team/{name}"):
            return done, set()
        return done, set(
            forge.git(f"team/{name}", "ls-tree", "-r", "--name-only", "agent/a").split()
        )

    return push


def findings(gateway):
    return [found for record in gateway.records() for found in record.get("findings", ())]


def test_every_ordinary_file_is_uploaded_unchanged(gateway, store, files):
    before, refused = findings(gateway), {}
    for name, content in files.items():
        store.forget()
        answer = gateway.request("PUT", store.url("files.test", "/"), body=content)
        if answer.refusal:
            refused[name] = answer.text
        else:
            assert [request.body == content for request in store.requests] == [True], name
    assert refused == {}
    assert findings(gateway) == before


def test_all_ordinary_files_are_pushed(gateway, push, files):
    before = findings(gateway)
    done, arrived = push("ordinary", files)
    assert (done.status, arrived) == (0, set(files)), done.stderr
    assert findings(gateway) == before


def test_files_of_the_same_kinds_are_refused_when_they_hold_a_secret(gateway, store, push):
    blank, numbers = bytes(60_000_000), b"0.1234567890123456,42\n" * 5000
    slack = next(name for name, token in CREDENTIALS.items() if token.startswith("xoxb-"))
    leaks = {
        "mask.gz": corpus.PACKERS["gz"](blank + PASSWORD.encode() + blank),
        "mask.zst": corpus.PACKERS["zst"](blank + TOKEN),
        "table.csv": numbers + gateway.dummy(slack).encode() + numbers,
        "real.xz": corpus.PACKERS["xz"](numbers + CREDENTIALS[slack].encode()),
        "env.zip": corpus.zipped({".env": DOT_ENV}, zipfile.ZIP_LZMA),
        "level.raw": b"x\1\0\0" * 9000 + zlib.compress(TOKEN * 2) + b"x\1\0\0" * 9000,
        "greys.raw": b"%" * 300 + b"3" * 400 + b" " + TOKEN,
    }
    store.forget()
    for name, content in leaks.items():
        assert gateway.request("PUT", store.url("files.test", "/"), body=content).refusal == "leak"
        done, arrived = push(name, {name: content})
        assert (done.status, arrived) == (1, set()), name
        assert "leak" in done.stderr
    assert store.received_nothing()
