"""A lock file gives pins that a policy can hold, or a clear error."""

from egress.errors import EgressError
from egress.gateway.messages import decode, encode
from egress.policy.model import Pin
from tests.fuzz.inputs import JSON_WORDS, choose, scratch
from tests.registries.locks import read_lockfile
from tests.registries.servers import CargoRegistry, NpmRegistry

WORDS = [*JSON_WORDS, b"\\\n", b"-r ", b"[[package]]\n", b"===", b"npm:", b"(" * 3000, b"\0"]
ECOSYSTEMS = ("pypi", "npm", "cargo")
HASH = "sha256:" + "ab" * 32
PACKAGE = '[[package]]\nname = "pad"\nversion = "1.0"\n'
PYTHON = [
    f"pad[x]==1.0 ; python_version > '3' \\\n  --hash={HASH}  # why\n",
    f'version = 1\nrequires-python = ">=3"\n{PACKAGE}source = {{registry = "r"}}\n'
    f'wheels = [{{hash = "{HASH}"}}]\n',
    f'{PACKAGE}files = [{{hash = "{HASH}"}}]\n[metadata]\ncontent-hash = "0"\n',
    'lock-version = "1.0"\n[[packages]]\nname = "pad"\n'
    f'wheels = [{{name = "pad-1.0-py3-none-any.whl", hashes = {{sha256 = "{HASH[7:]}"}}}}]\n',
]
NPM_1 = '{"lockfileVersion": 1, "dependencies": {"a": {"version": "npm:b@1.0.0"}}}'


def seeds():
    npm, cargo = NpmRegistry(), CargoRegistry()
    npm.add("@acme/pad", "1.0.0")
    cargo.add("tiny", "1.0.0")
    texts = [*(f"\0{text}" for text in PYTHON), f"\1{NPM_1}"]
    texts += ["\1" + npm.lock(("@acme/pad", "1.0.0")), "\2" + cargo.lock("tiny", "1.0.0")]
    return [text.encode() for text in texts]


def check(data):
    ecosystem, text = choose(ECOSYSTEMS, data)
    (scratch() / "lock").write_bytes(text)
    try:
        pins = read_lockfile(ecosystem, scratch() / "lock")
    except EgressError:
        return
    assert decode(encode(pins), tuple[Pin, ...]) == pins
