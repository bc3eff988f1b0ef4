"""Everything that the host does before a gateway starts, for `run` and `proxy` alike."""

import hashlib
import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import convert, structs

from egress.advisories import with_advisories
from egress.audit.ceilings import recorded_ceiling, recorded_files
from egress.audit.folder import RunFolder, create_run_folder, new_run_id
from egress.audit.keys import run_key
from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.gateway.messages import Launch, Script
from egress.launch.ceilings import ready_to_start
from egress.launch.clients import env_file
from egress.launch.kinds import provider_for
from egress.launch.kinds.provider import Provider
from egress.launch.private_mirrors import with_private_mirrors
from egress.launch.sources import read_protected
from egress.launch.token_store import TokenStore
from egress.launch.whereabouts import ci_job, machine_name, user_name
from egress.policy.limits import MAX_POLICY_BYTES
from egress.policy.model import MintedSettings, Policy, Written
from egress.policyfile.dump import dump_policy
from egress.policyfile.unsafe import refuse_unsafe
from egress.records import AddonScript, PolicyFile, RunKey, StartRecord
from egress.registries.discovery import find_registries
from egress.registries.machines import ImageFiles
from egress.text_files import read_bytes
from egress.version import __version__

SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


@dataclass(frozen=True)
class Prepared:
    run: str
    folder: RunFolder
    policy: Policy
    secrets: dict[str, Secret]
    dummies: dict[str, str]
    protected: dict[str, Secret]
    trusted_pem: str
    signing_key: Secret
    start: StartRecord
    """What is known of it so far. Whoever starts the workload adds the rest."""
    scripts: list[Script]
    providers: tuple[Provider, ...]
    token_store: TokenStore | None
    """Only in a named sandbox with a minted credential."""

    @property
    def variables(self) -> dict[str, str]:
        """What the credentials add to the workload's environment."""
        plain = {name: text for each in self.providers for name, text in each.variables().items()}
        return plain | self.dummies

    def launch(self, **settings: Any) -> Launch:
        """`settings` are the fields of `Launch` that hang on where the gateway runs."""
        sandbox = structs.replace(self.policy.sandbox, env={})
        return Launch(
            run=self.run,
            policy=structs.replace(self.policy, sandbox=sandbox, written=Written()),
            secrets=self.secrets,
            dummies=self.dummies,
            protected=self.protected,
            trusted_pem=self.trusted_pem,
            signing_key=self.signing_key,
            minted=self.token_store.tokens if self.token_store else None,
            **settings,
        )

    def publish(self, ca_pem: str, env: Mapping[str, str]) -> None:
        """`env` appears last and whole: whoever waits for it can start at once."""
        partial = self.folder.env.with_suffix(".partial")
        with self.folder.starting():
            self.folder.ca.write_text(ca_pem)
            partial.write_text(env_file({**env, **self.variables}))
            partial.replace(self.folder.env)


def prepare(
    policy: Policy,
    *,
    run_dir: Path | None,
    image_registries: ImageFiles | None = None,
    earlier_dummies: Mapping[str, str] | None = None,
    tokens_file: Path | None = None,
) -> Prepared:
    signs_in = any(isinstance(binding.kind, MintedSettings) for binding in policy.credentials)
    token_store = TokenStore(tokens_file) if tokens_file and signs_in else None
    policy = ready_to_start(policy)
    scripts = list(map(read_script, policy.addons))
    policy = with_private_mirrors(policy, image_registries)
    policy, secrets = find_registries(policy, image_registries)
    policy = with_advisories(policy)
    providers = tuple(provider_for(binding, policy) for binding in policy.credentials)
    for provider in providers:
        if provider.binding.name not in secrets:
            secrets |= provider.read()
    refuse_unsafe(policy, secrets)
    for url in policy.audit.otlp:
        from egress.launch.otlp.collector import headers_for  # Few runs need it.

        headers_for(url)
    protected = read_protected(policy)
    trusted_pem = trusted_by(policy)
    dummies: dict[str, str] = {}
    for provider in providers:
        secrets |= provider.start(secrets, trusted_pem)
        dummies |= provider.dummies(secrets, earlier_dummies or {})
    enforced = dump_policy(policy, [*secrets.values(), *protected.values()]).encode()
    run = new_run_id()
    signing_key, key = run_key(run)
    # Last, so that a mistake in the input leaves no folder behind.
    folder = create_run_folder(run, run_dir)
    with folder.starting():
        folder.policy.write_bytes(enforced)
    entries = (
        e for each in (policy, *(c.policy for c in policy.ceilings)) for e in each.registries
    )
    indexes = (index for entry in entries for index in entry.advisory_indexes)
    start = StartRecord(
        user=user_name(),
        machine=machine_name(),
        ci=ci_job(),
        advisories=tuple(dict.fromkeys(PolicyFile(each.path, each.sha256) for each in indexes)),
        registries=[{"ecosystem": r.ecosystem, "url": r.url} for r in policy.registries],
        policy_sha256=hashlib.sha256(enforced).hexdigest(),
        addons=tuple(AddonScript(s.path, hashlib.sha256(s.source).hexdigest()) for s in scripts),
        sources=recorded_files(policy.written.sources),
        ceilings=tuple(map(recorded_ceiling, policy.ceilings)),
        version=__version__,
        key=convert(key, RunKey),
    )
    return Prepared(
        run,
        folder,
        policy,
        secrets,
        dummies,
        protected,
        trusted_pem,
        signing_key,
        start,
        scripts,
        providers,
        token_store,
    )


def read_script(path: str) -> Script:
    """Compiling finds a mistake before any container starts. Nothing of a script runs here."""
    try:
        source = read_bytes(Path(path), MAX_POLICY_BYTES)
        compile(source, path, "exec", dont_inherit=True)
    except SyntaxError as error:
        why = f"the addon cannot load: SyntaxError: {error.msg}."
        raise EgressError(f"{path}:{error.lineno or 1}: {why}") from None
    except ValueError as error:
        raise EgressError(f"addons: cannot read {path}: {error}.") from None
    return Script(path, source)


def trusted_by(policy: Policy) -> str:
    """Every certificate that a server's may be signed by."""
    return "\n".join([host_bundle(), *map(_certificates, policy.upstream.ca)])


def host_bundle() -> str:
    """The certificates that the host's own clients trust."""
    default = ssl.get_default_verify_paths().openssl_cafile
    for name in (os.environ.get("SSL_CERT_FILE"), *SYSTEM_BUNDLES, default):
        if name and Path(name).is_file():
            return Path(name).read_text("ascii", "ignore")
    raise EgressError(
        "this machine has no CA bundle. Install ca-certificates, or name one in SSL_CERT_FILE."
    )


def _certificates(path: str) -> str:
    try:
        text = Path(path).read_text("ascii", "ignore")
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, ValueError):
        raise EgressError(
            f"upstream.ca: {path} holds no PEM certificate. If it is DER, convert it: "
            f"openssl x509 -inform der -in {path} -out ca.pem"
        ) from None
    except OSError as error:
        raise EgressError(f"upstream.ca: cannot read {path}: {error.strerror}") from None
    return text
