"""One service, as Compose is told to start it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from docker.utils import parse_bytes

from egress.backends.docker.account import HOME, Account
from egress.backends.docker.compose.settings import DEPLOY_KEPT, KEPT, Settings
from egress.backends.docker.compose.volumes import Volumes
from egress.backends.docker.files import ImageContent
from egress.backends.docker.startup import defaults_for
from egress.backends.docker.workload import ROOT_CAPABILITIES
from egress.policy.model import Limits, Mount

NO_PROXIES = dict.fromkeys(("ALL_PROXY", "all_proxy", "FTP_PROXY", "ftp_proxy"), "")
"""Compose would fill these in from ~/.docker, passwords and all."""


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
        identity = {"HOME": account.home, "USER": account.name, "LOGNAME": account.name}
        defaults = NO_PROXIES | _escaped(defaults_for(self.content) | identity)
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
            "user": f"{account.uid}:{account.gid}",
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
        mounts = (*self.volumes.binds, *self.volumes.files, *self.volumes.named)
        return any(Path(mount.target) == Path(target) for mount in mounts)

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


def _within(asked: float, most: float) -> float:
    return min(asked, most) if asked > 0 else most


def _bind(mount: Mount) -> Settings:
    paths = {"source": str(Path(mount.source).resolve()), "target": mount.target}
    return {"type": "bind", **_escaped(paths), "read_only": not mount.writable}


def _escaped(values: Mapping[str, str]) -> dict[str, str]:
    return {name: value.replace("$", "$$") for name, value in values.items()}
