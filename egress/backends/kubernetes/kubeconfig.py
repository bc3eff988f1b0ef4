"""Finding the cluster and the login, as kubectl does. No error quotes a kubeconfig's content."""

import fcntl
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from kubernetes import client, config

from egress.audit.folder import runs_directory
from egress.errors import EgressError
from egress.sandbox.run_lock import is_held, locked

IN_CLUSTER_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Found(NamedTuple):
    settings: client.Configuration
    context: str | None
    """None inside a pod."""
    namespace: str


def load(context: str | None) -> Found:
    listed = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
    files = [Path(name).expanduser() for name in listed.split(os.pathsep)]
    files = [file for file in files if file.is_file()]
    if not files and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise EgressError(
            f"no cluster is configured: there is no {listed}. Point KUBECONFIG at the file "
            "that kubectl uses."
        )
    keys = _key_folder(runs_directory().parent / "cluster-keys")
    try:
        if files:
            return _from_files(files, context, keys)
        config.load_incluster_config(settings := client.Configuration())
        return Found(settings, None, IN_CLUSTER_NAMESPACE.read_text().strip())
    except Exception as error:
        where = listed if files else "this pod's service account"
        raise EgressError(
            f"cannot use {where} ({_fault_in(error)}). Check it with `kubectl config view`."
        ) from None


def login_headers(settings: client.Configuration) -> dict[str, str]:
    """Ask each time, as the client renews a plug-in's token that has expired."""
    found: Any = settings.auth_settings()
    headers = {each["key"]: each["value"].strip() for each in found.values() if each["value"]}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise EgressError("the cluster's token is not one line of ASCII. Mend your kubeconfig.")
    return headers


def _from_files(files: list[Path], context: str | None, keys: Path) -> Found:
    """The first file to set something wins. Left to itself, the client takes the last context."""
    read = {str(file): content for file in files if (content := yaml.safe_load(file.read_bytes()))}

    def entry(kind: str, name: str | None) -> dict[str, Any]:
        entries = (each for content in read.values() for each in content.get(f"{kind}s") or ())
        return next((each.get(kind) or {} for each in entries if each["name"] == name), {})

    currents = filter(None, (content.get("current-context") for content in read.values()))
    if not (context := context or next(currents, None)):
        raise config.ConfigException("it has no current-context")
    settings = client.Configuration()
    config.load_kube_config(
        os.pathsep.join(read), context, settings, persist_config=False, temp_file_path=str(keys)
    )
    chosen = entry("context", context)
    plug_in = entry("user", chosen.get("user")).get("exec")
    if plug_in and not (settings.api_key or settings.cert_file):
        raise config.ConfigException(f"its command `{plug_in.get('command')}` gave no login")
    if str(settings.proxy).lower().startswith("socks"):
        raise config.ConfigException("its proxy-url is SOCKS, and only an HTTP proxy works")
    return Found(settings, context, chosen.get("namespace") or "default")


def _fault_in(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"it is not valid YAML at line {error.problem_mark.line + 1}"
    if isinstance(error, config.ConfigException):
        return str(error).partition("/{")[0]  # The rest is a whole entry, with its keys.
    return type(error).__name__


@cache
def _key_folder(parent: Path) -> Path:
    """For the client's copies of a key, which it removes at exit. Those of a killed process go now.

    Among the run folders, which no workload is ever shown.
    """
    with locked(parent):
        for old in parent.iterdir():
            if not is_held(old):
                shutil.rmtree(old, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(dir=parent))
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    return folder
