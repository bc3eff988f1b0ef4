"""Host names and addresses: many spellings in, one out."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address

from egress.policy.addresses import is_public
from egress.policy.model import Host, HostPattern

MAX_NAME_LENGTH = 253
MAX_LABEL_LENGTH = 63
PRIVATE_DOMAINS = ("test", "internal", "local", "corp", "lan", "example")
"""Top-level domains in which nobody can register a name."""
ANY = "~any~"
"""Stands for the text of a wildcard. No host has it."""
_MAX_SPELLING_LENGTH = 4 * MAX_NAME_LENGTH
_NAME = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_PORT = re.compile(r"0*[0-9]{1,5}")


def parse_host(text: str | bytes) -> Host:
    if len(text) > _MAX_SPELLING_LENGTH:
        raise ValueError(f"a host name has at most {MAX_NAME_LENGTH} characters")
    name = text.decode(errors="replace") if isinstance(text, bytes) else text
    if ":" in name:
        return _ipv6(name)
    name = (name.lower() if name.isascii() else _to_ascii(name)).removesuffix(".")
    if len(name) > MAX_NAME_LENGTH:
        raise ValueError(f"a host name has at most {MAX_NAME_LENGTH} characters")
    if not _NAME.fullmatch(name):
        if any(len(label) > MAX_LABEL_LENGTH for label in name.split(".")):
            raise ValueError(f"a host name has at most {MAX_LABEL_LENGTH} characters between dots")
        raise ValueError("a host name is letters, digits and hyphens, with single dots between")
    if _NUMBER.fullmatch(name.rpartition(".")[2]):
        return _ipv4(name)
    return Host(name)


def parse_pattern(text: str) -> HostPattern:
    if text == "*":
        return HostPattern(text)
    prefix, name = _split_prefix(text)
    if text.startswith("-"):
        raise ValueError("a host name cannot start with -; in a YAML list, put a space after it")
    host = _with_stars(name) if "*" in name else parse_host(name)
    if (prefix or "*" in name) and is_address(host):
        raise ValueError("an address has no subdomains")
    return HostPattern(prefix + host)


def _split_prefix(pattern: str) -> tuple[str, str]:
    prefix = next((p for p in ("*.", ".") if pattern.startswith(p)), "")
    return prefix, pattern[len(prefix) :]


def _with_stars(name: str) -> str:
    start, _, rest = name.rpartition("*")
    end, _, domain = rest.partition(".")
    if "." not in domain.removesuffix(".") and domain.lower() not in PRIVATE_DOMAINS:
        raise ValueError(
            'a * stands alone or before a domain, as in "*.example.com" or "*-eu.example.com"'
        )
    labels = f"{start}*{end}".lower()
    if not _NAME.fullmatch(labels.replace("*", "x")) or re.search(r"\*[^.]*\*", labels):
        raise ValueError("a label has at most one *, beside letters, digits and hyphens")
    return f"{labels}.{parse_host(domain)}"


def parse_port(text: str) -> int:
    if not (len(text) < 20 and _PORT.fullmatch(text) and 0 < int(text) < 65536):
        raise ValueError("a port is a number from 1 to 65535")
    return int(text)


def split_port(text: str) -> tuple[str, int | None]:
    name, colon, port = text.rpartition(":")
    if not colon or text.endswith("]"):
        return text, None
    if ":" in name and not name.endswith("]"):
        raise ValueError("an IPv6 address goes in brackets, as in [2001:db8::1]")
    return name, parse_port(port)


def split_authority(text: bytes) -> tuple[Host, int | None]:
    if len(text) > _MAX_SPELLING_LENGTH:
        raise ValueError(f"a host name has at most {MAX_NAME_LENGTH} characters")
    return _split_authority(text)


@lru_cache(maxsize=1024)
def _split_authority(text: bytes) -> tuple[Host, int | None]:
    name, port = split_port(text.decode(errors="replace"))
    return parse_host(name), port


def is_address(host: str) -> bool:
    return ":" in host or host.rpartition(".")[2].isdigit()


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def is_wildcard(pattern: str) -> bool:
    return "*" in pattern or pattern.startswith(".")


def has_label_star(pattern: str) -> bool:
    """Whether it has a * that stands for text within one label."""
    return pattern != "*" and "*" in pattern.removeprefix("*.")


def by_domain(patterns: Iterable[str]) -> dict[str, list[HostPattern]]:
    """The patterns with a * within a label, which cannot be derived from a host's name."""
    found: dict[str, list[HostPattern]] = {}
    for pattern in map(HostPattern, filter(has_label_star, patterns)):
        found.setdefault(domain_of(pattern), []).append(pattern)
    return found


def patterns_for(host: str, starred: Mapping[str, list[HostPattern]] | None = None) -> list[str]:
    """Every pattern but `*` that covers a host, the narrowest first.

    Of those with a * within a label, only the ones in `starred` (from `by_domain`) are tried.
    """
    patterns = [host, f".{host}"]
    dot = host.find(".")
    while dot >= 0:
        if starred:
            patterns += (p for p in starred.get(host[dot + 1 :], ()) if _overlap(p, host))
        patterns += (f"*{host[dot:]}", host[dot:])
        dot = host.find(".", dot + 1)
    return patterns


def pattern_covers(pattern: HostPattern, host: Host) -> bool:
    if has_label_star(pattern):
        return _overlap(pattern, host)
    if pattern.startswith("*"):
        return host.endswith(pattern[1:])
    if pattern.startswith("."):
        return f".{host}".endswith(pattern)
    return str(pattern) == host


def hosts_under(pattern: HostPattern) -> list[Host]:
    """Names that stand for all that it covers: no pattern spells out the text in its wildcards."""
    if pattern == "*":
        return [Host(f"{ANY}.{ANY}")]
    prefix, name = _split_prefix(pattern)
    name = name.replace("*", ANY)
    below = [f"{ANY}.{name}"] if prefix else []
    return list(map(Host, below if prefix == "*." else [name, *below]))


def pattern_within(inner: HostPattern, outer: HostPattern) -> bool:
    """Whether `outer` covers every host that `inner` does."""
    if outer == "*":
        return not is_address(inner) or is_public(inner)
    return all(pattern_covers(outer, host) for host in hosts_under(inner))


def domain_of(pattern: HostPattern) -> Host:
    """The labels after the pattern's last wildcard; empty for `*`."""
    if "*" in pattern:
        return Host(pattern.rpartition("*")[2].partition(".")[2])
    return Host(pattern.removeprefix("."))


def patterns_overlap(one: HostPattern, other: HostPattern) -> bool:
    """Whether some host falls under both."""
    return "*" in (one, other) or _overlap(one, other)


def _overlap(one: str, other: str) -> bool:
    (labels, fewest, most), (others, least, longest) = _labels(one), _labels(other)
    return max(fewest, least) <= min(most, longest) and all(map(_labels_overlap, labels, others))


def _labels(pattern: str) -> tuple[list[str], int, int]:
    """Its labels from the right, and the fewest and the most that a host under it has."""
    prefix, name = _split_prefix(pattern)
    labels = name.split(".")[::-1]
    return labels, len(labels) + (prefix == "*."), MAX_NAME_LENGTH if prefix else len(labels)


def _labels_overlap(one: str, other: str) -> bool:
    if "*" not in one:
        one, other = other, one
    if "*" not in one:
        return one == other
    if "*" not in other:
        return fnmatchcase(other, one)
    (start, _, end), (its_start, _, its_end) = one.partition("*"), other.partition("*")
    return (start.startswith(its_start) or its_start.startswith(start)) and (
        end.endswith(its_end) or its_end.endswith(end)
    )


def _to_ascii(name: str) -> str:
    import idna  # Its tables are slow to load, and few names need them.

    try:
        labels = idna.uts46_remap(name, std3_rules=False).split(".")
        return ".".join(part if part.isascii() else idna.alabel(part).decode() for part in labels)
    except UnicodeError:
        raise ValueError("it has a character that no host name can have") from None


def _ipv6(text: str) -> Host:
    bare = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    try:
        address = IPv6Address(bare)
    except ValueError:
        raise ValueError("a host has no colon, unless it is an IPv6 address") from None
    if address.scope_id:
        raise ValueError("an IPv6 address cannot have a zone here")
    return Host(str(address.ipv4_mapped or address))


def _ipv4(name: str) -> Host:
    """Resolvers take octal, hex and fewer than four parts (WHATWG URL, "IPv4 parser")."""
    try:
        *first, last = map(_ipv4_number, name.split(".", 3))
        return Host(str(IPv4Address(bytes(first) + last.to_bytes(4 - len(first)))))
    except (ValueError, OverflowError):
        raise ValueError("it ends in a number, but is not an IPv4 address") from None


def _ipv4_number(part: str) -> int:
    if not _NUMBER.fullmatch(part):
        raise ValueError(part)
    if part.startswith("0x"):
        return int(part[2:] or "0", 16)
    return int(part, 8 if part.startswith("0") else 10)
