"""One service, as Compose is told to start it: confined, and with no real credential."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docker.utils import parse_bytes

from egress.backends.docker.account import ROOT_CAPABILITIES
from egress.backends.docker.compose.settings import DEPLOY_KEPT, KEPT, Settings
from egress.backends.docker.compose.volumes import Volumes
from egress.backends.docker.files import ImageContent
from egress.backends.docker.resources import defaults_for
from egress.launch.prepare import Prepared
from egress.policy.model import Limits, Mount
from egress.sandbox import real_values
from egress.sandbox.accounts import HOME, Account

NO_PROXIES = dict.fromkeys(("ALL_PROXY", "all_proxy", "FTP_PROXY", "ftp_proxy"), "")
"""Compose would fill these in from ~/.docker, passwords and all."""
FREE_TEXT = ("environment", "command", "entrypoint", "healthcheck", "labels", "content")


@dataclass(frozen=True)
class Service:
    name: str
    settings: Settings
    image: str
    content: ImageContent
    account: Account
    volumes: Volumes

    def confined(
        self,
        *,
        tripwire: str,
        env: Mapping[str, str],
        mounts: list[Mount],
        labels: Mapping[str, str],
        limits: Limits,
    ) -> Settings:
        account, own = self.account, self.settings
        defaults = NO_PROXIES | _escaped(defaults_for(self.content) | account.env)
        variables = {k: v for k, v in (own.get("environment") or {}).items() if v is not None}
        mounts = [mount for mount in mounts if not self._has_mount_at(mount.target)]
        logging = own.get("logging") or {}
        binds = [_bind(mount) for mount in (*self.volumes.binds, *mounts)]
        confined = {key: value for key, value in own.items() if key in KEPT} | {
            "image": self.image,
            "network_mode": f"container:{tripwire}",
            # The kernel kills the service when the tripwire ends, whatever became of us.
            "pid": f"container:{tripwire}",
            "ipc": "private",
            "user": account.ids,
            "cap_drop": ["ALL"],
            "cap_add": list(ROOT_CAPABILITIES) if not (account.uid or own.get("cap_drop")) else [],
            "security_opt": ["no-new-privileges"],
            "environment": defaults | variables | _escaped(env),
            "labels": (own.get("labels") or {}) | _escaped(labels),
            # The engine's default driver may send the output to a server.
            "logging": {**logging, "driver": logging.get("driver") or "json-file"},
            "volumes": [*self.volumes.others, *binds],
            **self._limits(limits),
        }
        if deploy := {k: v for k, v in (own.get("deploy") or {}).items() if k in DEPLOY_KEPT}:
            confined["deploy"] = deploy
        if account.home == HOME and not self._has_mount_at(HOME):
            home = f"{HOME}:exec,mode=755,uid={account.uid},gid={account.gid}"
            confined["tmpfs"] = [*(own.get("tmpfs") or ()), home]
        return confined

    def _has_mount_at(self, target: str) -> bool:
        return any(Path(mount.target) == Path(target) for mount in self.volumes.mounts)

    def _limits(self, most: Limits) -> Settings:
        """A service may ask for less than the policy gives."""
        own = self.settings
        deployed = ((own.get("deploy") or {}).get("resources") or {}).get("limits") or {}
        cpus = float(own.get("cpus") or deployed.get("cpus") or 0)
        memory = parse_bytes(own.get("mem_limit") or deployed.get("memory") or 0)
        pids = int(own.get("pids_limit") or deployed.get("pids") or 0)
        return {
            "cpus": min(_within(cpus, most.cpus), os.cpu_count() or 1),
            "pids_limit": int(_within(pids, most.pids)),
            **dict.fromkeys(("mem_limit", "memswap_limit"), int(_within(memory, most.memory))),
        }


def with_dummies(settings: Settings, prepared: Prepared) -> Settings:
    """Wherever `${TOKEN}`, an env_file or the file itself put a real credential, its dummy."""
    return settings | {key: _swap(settings[key], prepared) for key in FREE_TEXT if key in settings}


def _swap(value: Any, prepared: Prepared, name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _swap(item, prepared, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_swap(item, prepared) for item in value]
    if isinstance(value, str):
        return real_values.with_dummies(
            value, prepared.secrets, prepared.dummies, variable=name, spell=_escape
        )
    return value


def _within(asked: float, most: float) -> float:
    return min(asked, most) if asked > 0 else most


def _bind(mount: Mount) -> Settings:
    paths = {"source": str(Path(mount.source).resolve()), "target": mount.target}
    return {"type": "bind", **_escaped(paths), "read_only": not mount.writable}


def _escaped(values: Mapping[str, str]) -> dict[str, str]:
    return {name: _escape(value) for name, value in values.items()}


def _escape(text: str) -> str:
    return text.replace("$", "$$")
