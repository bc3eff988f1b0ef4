"""The base class for finding which registry an ecosystem's client uses on a machine.

A run never reads a project's own settings: a workload could have written them.
"""

from urllib.parse import unquote_to_bytes, urlsplit, urlunsplit

from msgspec import Struct
from msgspec.structs import replace

from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.policy.model import Policy, Registry
from egress.policy.normalise import request_for
from egress.registries import ecosystem_of
from egress.registries.links import resolve, server_at
from egress.registries.machines import HostMachine, ImageFiles, Machine, Unreadable

WithLogin = tuple[Registry, Secret | None]


class Found(Struct, frozen=True):
    url: str
    """It may hold a login."""
    login: Secret | None = None


class Finder:
    """Knows one client's settings. As it stands it finds nothing, so a policy needs the `url`."""

    prefers_image = False
    """Whether the image's registries are used even if the host's client has its own."""

    def in_use(self, machine: Machine) -> list[Found]:
        """By the client's settings, or else by default. Nothing if there is no client."""
        return []

    def default(self, machine: Machine) -> str | None:
        """The registry that the client uses when nothing is set, as its own files tell."""
        return None

    def find(self, entry: Registry, image: Machine | None) -> list[WithLogin]:
        """The entries that one with no `url` stands for."""
        on_host = self._read(entry, HostMachine())
        if on_host and not (self.prefers_image and image):
            cleaned = [(*without_login(entry, found.url), found.login) for found in on_host]
            return [(replace(entry, url=url), in_url or login) for url, in_url, login in cleaned]
        in_image = self._read(entry, image) if image else []
        if not in_image and (public := ecosystem_of(entry.ecosystem).public_url):
            return [(replace(entry, url=public), None)]
        if not in_image:
            places = "this machine or in the image" if image else "this machine"
            raise EgressError(
                f"{where(entry)}: no {entry.ecosystem} client on {places} says which registry it "
                "uses; add its `url`"
            )
        shared = {_server(found.url) for found in on_host}
        # An image is not trusted: it could name any server, to be sent a credential or let in.
        return [
            (replace(entry, url=url, private=_server(url) in shared, credential=None), None)
            for url in dict.fromkeys(without_login(entry, found.url)[0] for found in in_image)
        ]

    def complete(
        self, found: list[WithLogin], policy: Policy, image: Machine | None
    ) -> list[WithLogin]:
        """Gets all of this ecosystem's entries once each has a `url`, and may add to them."""
        return found

    def rewritten_files(
        self, policy: Policy, image: ImageFiles
    ) -> tuple[dict[str, bytes], list[str]]:
        """The image's files that must change for its client to use the policy's registries.

        Each is given by its path, and with them come notices that tell the user.
        """
        return {}, []

    def _read(self, entry: Registry, machine: Machine) -> list[Found]:
        try:
            return self.in_use(machine)
        except Unreadable as error:
            raise EgressError(f"{error}, or give the `url`") from None
        except (AttributeError, TypeError, ValueError, OSError):
            raise EgressError(
                f"{where(entry)}: the {entry.ecosystem} client's settings are not in a form that "
                "Egress can read; add the registry's `url`"
            ) from None


def without_login(entry: Registry, url: str) -> tuple[str, Secret | None]:
    """The URL without its login, and the login. No error quotes it: it may hold a password."""
    try:
        parts = urlsplit(url.strip())
        login, _, authority = parts.netloc.rpartition("@")
        bare = urlunsplit((parts.scheme, authority, parts.path.rstrip("/") + "/", "", ""))
        if (
            parts.scheme not in ("http", "https")
            or "@" in parts.path + parts.query + parts.fragment
        ):
            raise ValueError
        bare = request_for("GET", bare).url
    except ValueError:
        raise EgressError(
            f"{where(entry)}: the registry that the {entry.ecosystem} client is set to use is not "
            "an http:// or https:// URL that Egress can read; add its `url`"
        ) from None
    if not login:
        return bare, None
    return bare, Secret(unquote_to_bytes(login if ":" in login else f"{login}:"))


def _server(url: str) -> str | None:
    """With its port: the host's use of a mirror does not vouch for that machine's other ports."""
    absolute = resolve(url, url)
    return server_at(absolute) if absolute else None


def where(entry: Registry) -> str:
    """What an error about the entry starts with."""
    return f"registries.{entry.ecosystem}" + (f" ({entry.source})" if entry.source else "")
