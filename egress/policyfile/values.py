"""How each kind of single value in a policy is read. The parsers raise ValueError."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Callable
from ipaddress import ip_network
from pathlib import Path
from typing import Any, Final, cast, get_args
from urllib.parse import SplitResult, urlsplit

from egress.policy import hosts, units
from egress.policy.addresses import is_forbidden
from egress.policy.limits import MAX_NAME_CHARACTERS
from egress.policy.model import (
    HostPattern,
    Mount,
    Origin,
    Place,
    PublishedPort,
    Severity,
    UpstreamProxy,
)
from egress.policy.normalise import request_for
from egress.policy.shorthand import parse_path_pattern, read_shorthand
from egress.policy.units import parse_count, parse_dollars
from egress.policyfile.nodes import Node
from egress.policyfile.shapes import Single, suggestion

_COMMON_METHODS = ("get", "head", "post", "put", "patch", "delete", "options")
_RARER_METHODS = ("proppatch", "report", "purge", "list")
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_ENV_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SHORTEST_TOKEN = 20
# Invisible parts of ordinary text: joiners, tags in emoji, marks of direction, the soft hyphen.
_JOINERS = re.compile("[\xad\u200b-\u200f\u2060\U000e0020-\U000e007f]")
_NAMED_PLACES: Final = ("query", "field", "message")
_LOOPBACK = ("127.0.0.1", "[::1]", "localhost")
_PUBLISH_FORM = "write PORT or HOST_PORT:PORT, such as 3000 or 8080:3000"
_NUMBER_OR_TEXT = {"type": ["string", "number"]}


def plain(parse: Callable[[str], Any], json: dict[str, Any] | None = None) -> Single:
    return Single(lambda text, _: parse(text), json)


def one_of(*words: str) -> Single:
    def parse(text: str) -> str:
        if text.lower() not in words:
            raise ValueError(f"it is one of {', '.join(words)}.{suggestion(text, words)}")
        return text.lower()

    return plain(parse, {"enum": list(words)})


def matching(pattern: str, otherwise: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(otherwise)
        return text

    return parse


def above_zero(parse: Callable[[str], float], least: float = 0.001) -> Single:
    def checked(text: str) -> float:
        if (value := parse(text)) < least:
            raise ValueError("it must be above zero")
        return value

    return plain(checked, _NUMBER_OR_TEXT)


def shorthand(*, allow: bool) -> Single:
    return Single(lambda text, node: read_shorthand(text, node.source, allow=allow))


def host_path(text: str, base: Path) -> str:
    """Absolute, with `~` expanded. Links are not followed: whoever opens it checks those."""
    try:
        return os.path.normpath(base.absolute() / Path(text).expanduser())
    except RuntimeError:
        raise ValueError("there is no such user's home folder") from None


def _mount(text: str, node: Node) -> Mount:
    rest, _, mode = text.rpartition(":")
    source, _, target = (rest if mode in ("ro", "rw") else text).rpartition(":")
    if not source or not target.startswith("/"):
        raise ValueError("write SOURCE:/TARGET, with :rw at the end to make it writable")
    target = posixpath.normpath("/" + target.lstrip("/"))
    if target == "/":
        raise ValueError("its target cannot be /")
    return Mount(host_path(source, node.document.folder), target, writable=mode == "rw")


def published_port(text: str) -> PublishedPort:
    """`[HOST_PORT:]PORT`. Docker's longer forms are read where they mean the same."""
    ports, slash, protocol = text.lower().partition("/")
    if slash and protocol in ("udp", "sctp"):
        raise ValueError("only TCP can be published")
    if slash and protocol != "tcp":
        raise ValueError(_PUBLISH_FORM)
    *before, port = (part.strip() for part in re.split(r":(?![^\[]*\])", ports))
    if before and before[0] in _LOOPBACK:
        del before[0]
    if before[1:] or (before and re.search(r"[.*\[]", before[0])):
        raise ValueError(f"a port is published on loopback only, with no address: {_PUBLISH_FORM}")
    if re.search(r"[0-9]-[0-9]", ports):
        raise ValueError("give each port its own entry, not a range")
    if not all(part.isdecimal() for part in (*before, port)):
        raise ValueError(_PUBLISH_FORM)
    return PublishedPort(hosts.parse_port(before[0] if before else port), hosts.parse_port(port))


def severity(text: str) -> Severity:
    word = text.lower().replace("moderate", "medium")  # As GitHub's advisories have it.
    if word not in (words := get_args(Severity)):
        raise ValueError(f"it is one of {', '.join(words)}.{suggestion(text, words)}")
    return cast("Severity", word)


def _version(text: str) -> int:
    if text not in ("1", "1.0"):
        raise ValueError("this release reads version 1; a later one needs a newer Egress")
    return 1


def _truth(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError("it is true or false")
    return _TRUTH[text.lower()]


def _host_and_port(text: str) -> tuple[HostPattern, int | None]:
    if "/" in text:
        raise ValueError("it is a name alone; the scheme goes in protocol, and the path in paths")
    name, port = (text, None) if text.count(":") > 1 and "]" not in text else hosts.split_port(text)
    return hosts.parse_pattern(name), port


def _method(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][-A-Za-z_]*", text) or text.lower() in ("all", "any"):
        raise ValueError("list them as in [GET, POST], or leave methods out to mean all")
    known = text.lower() in _COMMON_METHODS + _RARER_METHODS
    if not known and (advice := suggestion(text, _COMMON_METHODS)):
        raise ValueError(
            "there is no such method." + re.sub("'.*'", lambda m: m[0].upper(), advice)
        )
    return text.upper()


def _network(text: str) -> str:
    try:
        network = ip_network(text, strict=False)
    except ValueError:
        raise ValueError("it is an address or a range, such as 10.20.0.0/16") from None
    if is_forbidden(str(network[0])) and is_forbidden(str(network[-1])):
        raise ValueError("link-local and cloud metadata addresses can never be allowed")
    return str(network)


def _address(text: str) -> str:
    if text.count(":") == 1 or not hosts.is_address(address := hosts.parse_host(text)):
        raise ValueError("it is an IP address without a port, such as 192.0.2.10")
    if is_forbidden(address):
        raise ValueError("link-local and cloud metadata addresses can never be allowed")
    return address


def env_name(text: str) -> str:
    if not _ENV_NAME.fullmatch(text):
        raise ValueError("a variable's name is letters, digits and underscores, such as API_TOKEN")
    if len(text) > MAX_NAME_CHARACTERS:
        raise ValueError(f"a variable's name has at most {MAX_NAME_CHARACTERS} characters")
    if len(text) >= _SHORTEST_TOKEN and not text.isupper():
        from egress.leaks.tokens import holds_secret  # Slow to import, and seldom needed.

        # A name is written in the log, so a token that was pasted in its place would be too.
        if holds_secret(text.encode()):
            raise ValueError("it is a token; give the name of a variable that holds it")
    return text


def _origin(*kinds: str) -> Single:
    forms = {"env": "env:NAME", "file": "file:PATH", "command": "command:COMMAND"}

    def parse(text: str, node: Node) -> Origin:
        kind, _, value = (part.strip() for part in text.partition(":"))
        if kind not in kinds or not value:
            choices = " or ".join(forms[kind] for kind in kinds if kind in forms)
            raise ValueError(f"write {choices}; a secret itself never goes in a policy")
        if kind == "env":
            return Origin("env", env_name(value))
        if kind == "file":
            return Origin("file", host_path(value, node.document.folder))
        if kind == "profile":
            return Origin("profile", value)
        return Origin("command", value, host_path(".", node.document.folder))

    return Single(parse, {"type": "string", "pattern": f"^({'|'.join(kinds)}):"}, secret=True)


def _place(text: str) -> Place:
    kind, _, name = (part.strip() for part in text.partition(":"))
    if kind == "header" and re.fullmatch(r"[-\w!#$%&'*+.^`|~]+", name, re.ASCII):
        return Place("header", name.lower())
    for named in _NAMED_PLACES:
        if kind == named and name:
            return Place(named, name)
    if kind == "path":
        if name.count("{}") != 1:
            raise ValueError("a path has one {} where the value stands, as in path:/bot{}/**")
        return Place("path", parse_path_pattern(name))
    raise ValueError("write header:NAME, query:NAME, field:NAME, message:FIELD or path:/PATTERN{}")


def _waiver(text: str, _: Node) -> str:
    if text.lower().startswith("sha256:"):
        if not re.fullmatch(r"sha256:[0-9a-f]{16}", text.lower()):
            raise ValueError("a fingerprint is sha256: and 16 hex digits, as a refusal gives it")
        return text.lower()
    return _task(text)


def _no_proxy(text: str) -> str:
    if "," in text:
        raise ValueError("give each host its own entry, as in [.corp.example, 10.0.0.0/8]")
    return _network(text) if "/" in text else hosts.parse_pattern(text)


def _file_glob(text: str) -> str:
    if text.startswith("~") or ".." in text.split("/"):
        raise ValueError("it is a path inside the workspace, such as certs/dev.key or notes/**")
    return text.removeprefix("./")


def _split_url(text: str) -> SplitResult:
    if not re.match(r"https?://", text, re.IGNORECASE):
        raise ValueError("it is a URL that starts with https:// or http://")
    if "@" in text.split("/")[2] or re.search(r"//[^/]*:[^/]*[^/0-9\]][^@]*@", text):
        raise ValueError("it has a user or a password; name a credential instead")
    if re.search(r"[#\s]", text) or not text.isprintable():
        raise ValueError("it cannot have a space or a fragment")
    if "?" in text:
        raise ValueError("it cannot have a query")
    url = urlsplit(text)
    host, _ = hosts.split_authority(url.netloc.encode())
    if hosts.is_address(host) and is_forbidden(host):
        raise ValueError("link-local and cloud metadata addresses can never be allowed")
    return url


def _url(text: str) -> str:
    return _split_url(text).geturl()


def _https_url(text: str) -> str:
    if not text.lower().startswith("https://"):
        raise ValueError("a secret is sent there, so it is a URL that starts with https://")
    start, mark, query = text.partition("?")
    request_for("POST", url := _url(start) + mark + query)
    return url


def _proxy(text: str) -> UpstreamProxy:
    url = _split_url(text)
    if url.path.strip("/"):
        raise ValueError("a proxy's URL has no path")
    host, port = hosts.split_authority(url.netloc.encode())
    tls = url.scheme == "https"
    return UpstreamProxy(host, port or (443 if tls else 80), tls)


def _regex(text: str, _: Node) -> str:
    from egress.leaks.regexes import check_pattern  # Slow to import, and seldom needed.

    check_pattern(text)
    return text


def _task(text: str) -> str:
    text = "".join(" " if unicodedata.category(each) == "Zs" else each for each in text)
    if len(text) > 200 or not _JOINERS.sub("", text).isprintable():
        raise ValueError("it is one line of at most 200 characters, with no control character")
    return text


TEXT = Single(lambda text, _: text, _NUMBER_OR_TEXT)
TASK = plain(_task, _NUMBER_OR_TEXT)
VERSION = plain(_version, {"enum": [1, "1"]})
TRUTH = plain(_truth, {"type": "boolean"})
HOST = plain(hosts.parse_host)
HOST_AND_PORT = plain(_host_and_port)
PORT = plain(hosts.parse_port, {"type": ["integer", "string"], "minimum": 1, "maximum": 65535})
PUBLISHED_PORT = plain(
    published_port, {"type": ["integer", "string"], "minimum": 1, "maximum": 65535}
)
COMMAND = Single(lambda text, _: text, {"type": ["string", "boolean"]}, secret=True)
METHOD = plain(_method, {"type": "string", "examples": [m.upper() for m in _COMMON_METHODS]})
PATH_PATTERN = plain(parse_path_pattern)
NETWORK = plain(_network)
ADDRESS = plain(_address)
SIZE = plain(units.parse_size, _NUMBER_OR_TEXT)
DURATION = plain(units.parse_duration, _NUMBER_OR_TEXT)
DAY = plain(units.parse_day)
SEVERITY = plain(severity, {"enum": [*get_args(Severity), "moderate"]})
RATE = plain(units.parse_rate)
NAME = Single(lambda text, _: env_name(text), secret=True)
SECRET_ORIGIN = _origin("env", "file", "command", "profile")
PROTECTED_ORIGIN = _origin("env", "file")
PLACE = plain(_place, {"type": "string", "pattern": "^(header|query|field|message|path):"})
WAIVER = Single(_waiver, secret=True)
HOST_PATTERN = plain(hosts.parse_pattern)
NO_PROXY = plain(_no_proxy)
FILE_GLOB = plain(_file_glob)
URL = plain(_url)
HTTPS_URL = plain(_https_url)
PROXY_URL = plain(_proxy)
REGEX = Single(_regex, secret=True, verbatim=True)
FILE = Single(lambda text, node: host_path(text, node.document.folder))
MOUNT = Single(_mount)
ENV_VALUE = Single(
    lambda text, _: text,
    {"type": ["string", "number", "boolean", "null"]},
    secret=True,
    verbatim=True,
)
HASH = plain(matching(r"[a-z0-9_]+:[0-9a-f]+", "a hash is written like sha256:HEX"))
IMAGE = plain(matching(r"\w[-\w./:@]*", "an image is written like my-agent:latest"))
NAMESPACE = plain(
    matching(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "it is small letters, digits and dashes"),
    _NUMBER_OR_TEXT,
)
RUNTIME = plain(matching(r"\w[-\w.]{0,252}", "it is a name, such as runsc"))
USER = plain(
    matching(r"\w[-\w.]*(:\w[-\w.]*)?", "it is a name or an id, such as root or 1000:1000"),
    _NUMBER_OR_TEXT,
)
_decimal = matching(r"[0-9]{0,6}\.?[0-9]{1,6}", "it is a number, such as 2 or 0.5")
_whole = matching(r"[0-9]{1,9}", "it is a whole number")
CPUS = above_zero(lambda text: float(_decimal(text)))
COUNT = above_zero(lambda text: int(_whole(text)))
TOKENS = above_zero(parse_count)
DOLLARS = above_zero(parse_dollars, least=1e-9)
PRICE = plain(parse_dollars, _NUMBER_OR_TEXT)
NAME_PATTERN = plain(
    matching(r"[^\s,]{1,200}", "give one name in each entry, with * for any text"), _NUMBER_OR_TEXT
)
FIELD_PATTERN = plain(
    matching(r"[A-Za-z_*][A-Za-z0-9_*]*", "give a root field, such as addComment")
)
