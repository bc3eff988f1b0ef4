"""The settings that make a workload's clients use the gateway and trust its certificate."""

import base64
import hashlib
import re
import shlex
import struct
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from egress.policy.model import DOCKER_HOST, Policy
from egress.policy.route import ClientSettings

_ENV = {
    "HTTPS_PROXY": "{proxy}",
    "HTTP_PROXY": "{proxy}",
    "NO_PROXY": "{direct}",
    # wget, apt and gRPC read only these.
    "https_proxy": "{proxy}",
    "http_proxy": "{proxy}",
    "no_proxy": "{direct}",
    # OpenSSL and all that is built on it; also Go, uv, httpx and the model SDKs.
    "SSL_CERT_FILE": "{trust}",
    "CURL_CA_BUNDLE": "{trust}",
    "REQUESTS_CA_BUNDLE": "{trust}",
    "PIP_CERT": "{trust}",
    "GIT_SSL_CAINFO": "{trust}",
    "CARGO_HTTP_CAINFO": "{trust}",
    "NODE_EXTRA_CA_CERTS": "{trust}",
    "npm_config_cafile": "{trust}",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": "{trust}",
    "AWS_CA_BUNDLE": "{trust}",
    "CONDA_SSL_VERIFY": "{trust}",
    "MAMBA_SSL_VERIFY": "{trust}",
    "WGETRC": "{folder}/wgetrc",
    "APT_CONFIG": "{folder}/apt.conf",
    "JAVA_TOOL_OPTIONS": "-Djavax.net.ssl.trustStore={java_trust}",
}
_FILES = {
    "wgetrc": "ca_certificate = {trust}\n",
    "apt.conf": 'Acquire::https::CaInfo "{trust}";\n',
}
_LOOPBACK = (
    *("localhost", ".localhost", "127.0.0.1", "::1", "0.0.0.0", "::", "127.0.0.0/8"),
    # urllib, httpx and wget read no ranges, so the usual other addresses are spelled out.
    *(f"127.0.0.{last}" for last in range(2, 11)),
    "127.0.1.1",
    *("localhost.", "ip6-localhost", "ip6-loopback"),
)
_SPECIAL_TO_A_SHELL = re.compile(r"""[\s|&;<>()$`\\"'~]""")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----")


def client_env(
    policy: Policy, *, proxy_url: str, folder: str, own_names: Iterable[str] = ()
) -> dict[str, str]:
    """`own_names` are the workload's names and addresses, which it reaches with no proxy."""
    values = {
        "proxy": proxy_url,
        "direct": ",".join([*_LOOPBACK, DOCKER_HOST, *own_names]),
        "folder": folder,
        "trust": f"{folder}/{_trust_file(policy)}",
        "java_trust": java_word(f"{folder}/truststore.jks"),
    }
    env = {name: value.format_map(values) for name, value in _ENV.items()}
    git_config: list[tuple[str, str]] = []
    for settings in _section_settings(policy, folder):
        env |= settings.env
        git_config += settings.git_config
    if policy.git and policy.sandbox.workspace:
        from egress.launch.git_remotes import remote_rewrites

        git_config += remote_rewrites(Path(policy.sandbox.workspace), policy.git)
    if git_config:
        env["GIT_CONFIG_COUNT"] = str(len(git_config))
    for index, (key, value) in enumerate(git_config):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return env


def client_files(policy: Policy, *, folder: str, ca_pem: str, trusted_pem: str) -> dict[str, bytes]:
    trust = _trust_file(policy)
    files = {name: text.format(trust=f"{folder}/{trust}").encode() for name, text in _FILES.items()}
    files["ca.pem"] = ca_pem.encode()
    files.setdefault(trust, f"{ca_pem.rstrip()}\n{trusted_pem}".encode())
    files["truststore.jks"] = _java_trust_store(files[trust].decode())
    for settings in _section_settings(policy, folder):
        for name, content in settings.files.items():
            files[name] = files.get(name, b"") + content
    return files


def env_file(env: Mapping[str, str]) -> str:
    """For a shell to source. `docker --env-file` takes quotes literally, so they are spared."""
    return "".join(
        f"{name}={shlex.quote(value) if _SPECIAL_TO_A_SHELL.search(value) else value}\n"
        for name, value in env.items()
    )


def java_word(text: str) -> str:
    """One word of JAVA_TOOL_OPTIONS or JDK_JAVA_OPTIONS, which know quotes but no escapes."""
    if not re.search(r"""[\s"']""", text):
        return text
    return '"' + text.replace('"', '"\'"\'"') + '"'


def java_proxy_options(proxy_url: str) -> bytes:
    """An argument file for JDK_JAVA_OPTIONS, where no DNS of ours leads Java to the gateway."""
    proxy = urlsplit(proxy_url)
    options = "".join(
        f"-D{scheme}.proxyHost={proxy.hostname}\n-D{scheme}.proxyPort={proxy.port}\n"
        for scheme in ("http", "https")
    )
    # Maven 3.9 reads them only if it is told to.
    return f"{options}-Daether.connector.http.useSystemProperties=true\n".encode()


def _trust_file(policy: Policy) -> str:
    """Only a relayed host shows its own certificate, and a big bundle slows every client."""
    relays = any(rule.protocol == "tls" for rule in policy.allow)
    return "bundle.pem" if relays else "ca.pem"


def _section_settings(policy: Policy, folder: str) -> list[ClientSettings]:
    if not (policy.registries or policy.git):
        return []
    from egress.registries.sections import sections_for  # Slow to import, and seldom needed.

    sections = sections_for(policy)
    if any(entry.pull_requests for entry in policy.git):
        from egress.calls.pull_requests.section import PullRequestSection

        sections += (PullRequestSection(policy),)
    return [section.client_settings(folder) for section in sections]


def _java_trust_store(pem: str) -> bytes:
    """JKS, which unlike PKCS #12 every Java reads without being given a password."""
    certificates = [base64.b64decode(text) for text in _CERTIFICATE.findall(pem)]
    store = struct.pack(">III", 0xFEEDFEED, 2, len(certificates))
    for index, der in enumerate(certificates):
        store += struct.pack(">IH11s", 2, 11, b"egress-%04d" % index)  # A trusted entry's alias.
        store += struct.pack(">QH5sI", 0, 5, b"X.509", len(der)) + der
    # The format's integrity check, under Java's customary password.
    salted = "changeit".encode("utf-16-be") + b"Mighty Aphrodite" + store
    return store + hashlib.sha1(salted, usedforsecurity=False).digest()
