"""`kind: aws` on the host: a key from the AWS_* variables, a profile or a command."""

import configparser
import json
import os
import re
import shlex
import shutil
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from secrets import token_hex

from egress.credentials.aws import (
    KEY_ID,
    KEY_NAME,
    KEY_NAME_MARK,
    SECRET_KEY,
    SESSION_TOKEN,
    VARIABLES,
)
from egress.credentials.secret import Secret
from egress.credentials.strength import is_weak, looks_random
from egress.errors import EgressError
from egress.launch.kinds.provider import RENEW_AT, Moment, Provider, Secrets, lasting_dummy
from egress.launch.sources import command_output
from egress.policy.limits import MAX_POLICY_BYTES
from egress.policy.model import Origin
from egress.text_files import decode_text, read_bytes

SOONEST_RENEWAL = 0.5
"""Seconds. A command may print the same key again until just before it expires."""

_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")
_IN_JSON = {KEY_ID: "AccessKeyId", SECRET_KEY: "SecretAccessKey", SESSION_TOKEN: "SessionToken"}
# With one of these, a profile's key comes from a call to AWS, which is left to AWS's own program.
_NEEDS_AWS = ("role_arn", "sso_session", "sso_start_url", "login_session")
_ISSUED_ID = re.compile(rb"A[KS]IA[A-Z0-9]{16}")


class AwsProvider(Provider):
    def check(self) -> None:
        with self._naming_errors():
            if isinstance(source := self._source(), dict):
                _secrets(source)

    def read(self) -> Secrets:
        secrets, self.due = self._read(threading.Event())
        self._names = secrets.keys()
        return secrets

    def dummies(self, secrets: Mapping[str, Secret], earlier: Mapping[str, str]) -> dict[str, str]:
        """A key's name gets a random id: a dummy must be nothing that honest traffic holds."""
        like = {KEY_ID: Secret(token_hex(10).upper().encode()), **secrets}
        return {n: lasting_dummy(like[n], earlier.get(n)) for n in VARIABLES if n in like}

    def variables(self) -> dict[str, str]:
        """The host's region, under both names: SDKs differ in which they read."""
        own, origin = self.policy.sandbox.env, self.binding.origin
        regions = [each.get(name) for each in (own, os.environ) for name in _REGIONS]
        named = origin.value if origin.kind == "profile" else os.environ.get("AWS_PROFILE")
        with suppress(ValueError):
            regions.append(_profile(named or "default").get("region"))
        region = next(filter(None, regions), "")
        if not re.fullmatch(r"[\w.-]+", region, re.ASCII):
            return {}
        return {name: region for name in _REGIONS if name not in own}

    def renew(self, stop: threading.Event) -> Secrets:
        secrets, due = self._read(stop)
        if secrets.keys() != self._names:
            with self._naming_errors():
                raise ValueError("its new key is not of the same sort as its first")
        self.due = due
        return secrets

    def _read(self, stop: threading.Event) -> tuple[Secrets, Moment | None]:
        with self._naming_errors():
            if isinstance(source := self._source(), dict):
                return _secrets(source), None
            values, lifetime = _from_json(command_output(source, stop))
            soonest = min(filter(None, (lifetime, self.binding.ttl)), default=None)
            due = Moment.after(max(soonest * RENEW_AT, SOONEST_RENEWAL)) if soonest else None
            return _secrets(values), due

    def _source(self) -> dict[str, str] | Origin:
        """The values by their variables' names, or the command that prints them."""
        origin = self.binding.origin
        if origin.kind == "command":
            return origin
        if origin.kind == "profile":
            return _from_profile(origin.value)
        values = {name: os.environ.get(name, "") for name in VARIABLES}
        if missing := next((name for name in (KEY_ID, SECRET_KEY) if not values[name]), None):
            raise ValueError(
                f"the variable {missing} is not set. Export it, or write `from: profile:default`"
            )
        return values

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, EgressError) as error:
            name, cause = self.binding.name, str(error).removesuffix(".")
            raise EgressError(f"The credential {name} cannot be read: {cause}.") from None


def _secrets(values: Mapping[str, str]) -> Secrets:
    found = {}
    for name, text in values.items():
        if not re.fullmatch(
            r"[!-~]*" if name != SECRET_KEY else r"[^\0-\x1f\ud800-\udfff]*", text.strip()
        ):
            raise ValueError(f"its {name} holds a space or another character that no key has")
        if re.fullmatch(r"(['\"]).*\1", text.strip()):
            raise ValueError(f"its {name} is in quotes, which would be part of it. Remove them")
        if text.strip():
            found[name] = text.strip().encode()
    for name in {KEY_ID, SECRET_KEY} - found.keys():
        raise ValueError(f"its {name} is empty")
    key_id = found[KEY_ID]
    if not _ISSUED_ID.fullmatch(key_id) and (is_weak(key_id) or not looks_random(key_id)):
        found[KEY_NAME] = KEY_NAME_MARK + found.pop(KEY_ID)
    return {name: Secret(value) for name, value in found.items()}


def _from_json(output: bytes) -> tuple[dict[str, str], float | None]:
    """What a `credential_process` prints: the values, and the seconds until they expire."""
    try:
        given = json.loads(output)
        values = {name: given.get(field) or "" for name, field in _IN_JSON.items()}
    except (ValueError, RecursionError, AttributeError):
        values = {}
    if not (values and values[KEY_ID] and all(isinstance(v, str) for v in values.values())):
        raise ValueError(
            "its command did not print a JSON object with AccessKeyId and SecretAccessKey, as "
            "`aws configure export-credentials` does"
        )
    if not given.get("Expiration"):
        return values, None
    try:
        expires = datetime.fromisoformat(given["Expiration"])
    except (ValueError, TypeError):
        raise ValueError("its Expiration is not a time such as 2026-01-31T23:59:59Z") from None
    lifetime = expires.replace(tzinfo=expires.tzinfo or UTC).timestamp() - time.time()
    if lifetime <= 0:
        raise ValueError("its command printed a key that has expired. Sign in again")
    return values, lifetime


def _from_profile(name: str) -> dict[str, str] | Origin:
    settings = _profile(name)
    if not settings:
        files = " or ".join(map(str, _files()))
        raise ValueError(f"there is no profile {name} in {files}")
    if not any(key in settings for key in _NEEDS_AWS):
        if KEY_ID.lower() in settings:
            return {each: settings.get(each.lower(), "") for each in VARIABLES}
        if command := settings.get("credential_process"):
            return Origin("command", command)
        raise ValueError(f"the profile {name} has no key, role, sign-in or credential_process")
    if not shutil.which("aws"):
        raise ValueError(
            f"the profile {name} gets its key from AWS, which takes the `aws` program. "
            "Install version 2 of it, or write `from: command:…`"
        )
    return Origin("command", f"aws configure export-credentials --profile={shlex.quote(name)}")


def _files() -> tuple[Path, Path]:
    config = os.environ.get("AWS_CONFIG_FILE") or "~/.aws/config"
    keys = os.environ.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials"
    try:
        return Path(config).expanduser(), Path(keys).expanduser()
    except RuntimeError:
        raise ValueError("there is no home folder to find a profile in. Set HOME") from None


def _profile(name: str) -> dict[str, str]:
    """Its settings from both files. Those of the credentials file win."""
    config, keys = _files()
    titles = [["profile", name], *([[name]] if name == "default" else [])]
    settings: dict[str, str] = {}
    for title, section in _sections(config).items():
        if [word.strip("\"'") for word in title.split(None, 1)] in titles:
            settings |= section
    return settings | _sections(keys).get(name, {})


def _sections(path: Path) -> dict[str, dict[str, str]]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        if not path.exists():
            return {}
        parser.read_string(decode_text(read_bytes(path, MAX_POLICY_BYTES), str(path)))
    except configparser.Error:
        # Its own message quotes the line, which may hold a key.
        raise ValueError(f"{path} has a line that is neither `[NAME]` nor `key = value`") from None
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except (ValueError, EgressError) as error:
        raise ValueError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    return {title: dict(parser[title]) for title in parser.sections()}
