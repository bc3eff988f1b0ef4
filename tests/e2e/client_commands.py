"""How each client is run, with no setting of its own, and what it needs from the origin."""

import io
import json
import tarfile
import zipfile
from typing import NamedTuple

from tests.support.routes import Reply, json_reply

REASON = "host-not-allowed"


class Client(NamedTuple):
    command: str | list[str]
    """HOST stands for the host's name."""
    prints: str = "hello"
    refused: str = REASON
    """What it prints when refused. docs/clients.md says the same."""


def python(source):
    return ["python3", "-c", source]


def node(source):
    return ["node", "-e", source]


def java(body):
    source = (
        "import java.net.*; import java.net.http.*; "
        f"class Fetch {{ public static void main(String[] a) throws Exception {{ {body} }} }}"
    )
    return f"cd $(mktemp -d) && echo '{source}' > Fetch.java && java Fetch.java"


# The origin holds each later event back until the client asks for it, which proves streaming.
NEXT = "urllib.request.urlopen('https://HOST/next')"

CLIENTS = {
    "curl": Client("curl -sS --fail-with-body https://HOST/hello"),
    "curl over plain HTTP": Client("curl -sS --fail-with-body http://HOST/hello"),
    "curl with no variables": Client("env -i curl -sS --fail-with-body https://HOST/hello"),
    "wget with no variables": Client("env -i wget -O - https://HOST/hello"),
    "go with no variables": Client("env -i /usr/local/bin/go-fetch https://HOST/hello"),
    "micromamba": Client(
        "micromamba search -r $(mktemp -d) --override-channels -c https://HOST/conda hello",
        "hello-1.0-0",
        "403",
    ),
    "wget": Client("wget -O - https://HOST/hello"),
    "git": Client("git ls-remote https://HOST/shop.git", "refs/heads/main"),
    "pip": Client(
        "pip install --target $(mktemp -d) --index-url https://HOST/simple/ hello",
        "Successfully installed hello-1.0",
        "No matching distribution",
    ),
    "pip with a URL": Client(
        "pip install --target $(mktemp -d) https://HOST/hello-1.0-py3-none-any.whl",
        "Successfully installed hello-1.0",
    ),
    "uv": Client(
        "uv pip install --target $(mktemp -d) --index-url https://HOST/simple/ hello",
        "+ hello==1.0",
        "403",
    ),
    "npm": Client(
        "npm view --no-update-notifier --registry https://HOST/npm/ hello version", "1.0.0"
    ),
    "yarn": Client(
        "cd $(mktemp -d) && echo {} > package.json && yarn add hello@https://HOST/hello.tgz",
        "+ hello@https://api.test/hello.tgz",
    ),
    "apt": Client(
        """cd $(mktemp -d) && mkdir -p lists/partial
        echo 'deb [trusted=yes] https://HOST/apt ./' > own.list
        set -- -o Dir::Etc::SourceList=$PWD/own.list -o Dir::Etc::SourceParts=/dev/null
        set -- "$@" -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD
        apt-get "$@" update && apt-cache "$@" policy hello""",
        "Candidate: 1.0",
    ),
    "cargo": Client("cargo search --index sparse+https://HOST/cargo/ hello", 'hello = "1.0.0"'),
    "urllib": Client(
        python("import urllib.request as u; print(u.urlopen('https://HOST/hello').read())")
    ),
    "requests": Client(
        python(
            """
import requests
response = requests.get('https://HOST/hello')
response.raise_for_status()
print(response.text)"""
        )
    ),
    "httpx": Client(
        python("import httpx; print(httpx.get('https://HOST/hello').raise_for_status().text)")
    ),
    "aiohttp": Client(
        python("""
import aiohttp, asyncio
async def main():
    async with aiohttp.request('GET', 'https://HOST/hello', raise_for_status=True) as response:
        print(await response.text())
asyncio.run(main())""")
    ),
    "node https": Client(
        node("""require('https').get('https://HOST/hello', response => {
            process.exitCode = response.statusCode == 200 ? 0 : 1;
            response.pipe(process.stdout) })""")
    ),
    "node fetch": Client(
        node("""fetch('https://HOST/hello').then(async response => {
            process.exitCode = response.ok ? 0 : 1;
            console.log(await response.text()) })""")
    ),
    "go": Client("go-fetch https://HOST/hello"),
    "java HttpClient": Client(
        java("""var request = HttpRequest.newBuilder(URI.create("https://HOST/hello")).build();
            var client = HttpClient.newHttpClient();
            var response = client.send(request, HttpResponse.BodyHandlers.ofString());
            System.out.println(response.body());
            System.exit(response.statusCode() == 200 ? 0 : 1);""")
    ),
    "java URLConnection": Client(
        java('URI.create("https://HOST/hello").toURL().openStream().transferTo(System.out);'),
        refused="response code: 403",
    ),
    "openai": Client(
        python(f"""
import openai, urllib.request
client = openai.OpenAI(base_url='https://HOST/v1')
for chunk in client.chat.completions.create(model='m', messages=[], stream=True):
    print(chunk.choices[0].delta.content, end='')
    {NEXT}""")
    ),
    "anthropic": Client(
        python(f"""
import anthropic, urllib.request
client = anthropic.Anthropic(base_url='https://HOST')
for event in client.messages.create(model='m', max_tokens=9, messages=[], stream=True):
    print(event.delta.text, end='')
    {NEXT}""")
    ),
    "huggingface_hub": Client(
        python("""
from huggingface_hub import hf_hub_download
print(open(hf_hub_download('acme/model', 'hello.txt', endpoint='https://HOST')).read())""")
    ),
    "websockets": Client(
        python("""
from websockets.sync.client import connect
with connect('wss://HOST/') as socket:
    socket.send('hello')
    print(socket.recv())"""),
        refused="HTTP 403",
    ),
}


def serve_clients(origin, keys):
    """`keys` holds the real API key that each model route demands."""

    def model(key, event):
        def stream():
            for text in ("hel", "lo"):
                yield event(text).encode()
                origin.wait_for_release()

        return lambda request: (
            Reply(stream(), headers={"content-type": "text/event-stream"})
            if request.header("x-api-key") == key
            or request.header("authorization") == f"Bearer {key}"
            else Reply(status=401)
        )

    def openai_event(text):
        return f"data: {json.dumps({'choices': [{'delta': {'content': text}}]})}\n\n"

    def anthropic_event(text):
        event = {"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}}
        return f"event: content_block_delta\ndata: {json.dumps(event)}\n\n"

    wheel = "/hello-1.0-py3-none-any.whl"
    version = {"name": "hello", "version": "1.0.0", "dist": {}}
    conda = {"name": "hello", "version": "1.0", "build": "0", "build_number": 0, "depends": []}
    replies = {
        "*": Reply(status=404),
        "/hello": Reply("hello"),
        "/shop.git/info/refs": Reply(f"{'1' * 40}\trefs/heads/main\n"),
        "/simple/hello/": Reply(
            f'<a href="{wheel}">{wheel[1:]}</a>', 200, {"content-type": "text/html"}
        ),
        wheel: Reply(_wheel()),
        "/hello.tgz": Reply(_tarball(json.dumps(version).encode())),
        "/npm/hello": json_reply(
            {"name": "hello", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        ),
        "/apt/./Packages": Reply("Package: hello\nVersion: 1.0\nArchitecture: all\n"),
        "/conda/noarch/repodata.json": json_reply({"packages": {"hello-1.0-0.tar.bz2": conda}}),
        "/cargo/config.json": json_reply({"dl": "https://api.test/dl", "api": "https://api.test"}),
        "/api/v1/crates": json_reply(
            {"crates": [{"name": "hello", "max_version": "1.0.0"}], "meta": {"total": 1}}
        ),
        "/acme/model/resolve/main/hello.txt": Reply(
            "hello", headers={"etag": f'"{"2" * 40}"', "x-repo-commit": "1" * 40}
        ),
    }
    origin.routes |= {path: lambda _, reply=reply: reply for path, reply in replies.items()}
    origin.routes |= {
        "/next": lambda _: origin.release() or Reply(),
        "/v1/chat/completions": model(keys["OPENAI_API_KEY"], openai_event),
        "/v1/messages": model(keys["ANTHROPIC_API_KEY"], anthropic_event),
    }


def _wheel():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as wheel:
        wheel.writestr(
            "hello-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: hello\nVersion: 1.0\n"
        )
        wheel.writestr("hello-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("hello-1.0.dist-info/RECORD", "")
    return content.getvalue()


def _tarball(manifest):
    content, entry = io.BytesIO(), tarfile.TarInfo("package/package.json")
    entry.size = len(manifest)
    with tarfile.open(fileobj=content, mode="w:gz") as tarball:
        tarball.addfile(entry, io.BytesIO(manifest))
    return content.getvalue()
