"""A run's one AWS credential in the vault: its dummies' places, and its present key."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from egress.credentials.aws import KEY_ID, KEY_NAME, KEY_NAME_MARK, SECRET_KEY, SESSION_TOKEN
from egress.credentials.aws.signature import (
    CREDENTIAL,
    OLD_KEY_ID,
    SIGNATURE,
    TOKEN,
    Signature,
    in_header,
    in_query,
    parameters,
    read_signature,
)
from egress.credentials.aws.signer import Key
from egress.credentials.places import BLANK
from egress.credentials.secret import Secret
from egress.policy.model import Binding
from egress.policy.request import Request
from egress.policy.rules import covers

_OF_A_SIGNATURE = (CREDENTIAL, SIGNATURE, OLD_KEY_ID, b"Signature")


class AwsAccount:
    def __init__(
        self,
        binding: Binding,
        dummies: Mapping[str, bytes],
        names: frozenset[str],
        secret: Callable[[str], Secret],
    ) -> None:
        """`secret` gives the latest value under each of `names`."""
        self.binding = binding
        self.dummy_id = dummies[KEY_ID]
        self.dummy_token = dummies.get(SESSION_TOKEN)
        self._has_a_name = KEY_NAME in names
        self._secret = secret
        self._hosts = [replace(rule, paths=(), methods=(), protocol=None) for rule in binding.hosts]

    def key(self) -> Key:
        if self._has_a_name:
            key_id = Secret(self._secret(KEY_NAME).reveal().removeprefix(KEY_NAME_MARK))
        else:
            key_id = self._secret(KEY_ID)
        token = self._secret(SESSION_TOKEN) if self.dummy_token else None
        return Key(key_id, self._secret(SECRET_KEY), token)

    def signature(self, request: Request) -> Signature | None:
        """The dummy's, if the credential may go in this request. Raises Refused."""
        return read_signature(request, self.dummy_id) if self._covers(request) else None

    def guards(self, request: Request) -> bool:
        """A binding may narrow where its own key signs, but it guards all of the host."""
        return any(covers(rule, request) for rule in self._hosts)

    def blank(self, request: Request) -> Request:
        """For the scanner: the dummies that signing would replace, as BLANK at equal length."""
        if not self._covers(request):
            return request
        if in_header(request, self.dummy_id):
            headers = tuple((name, self._blank(name, value)) for name, value in request.headers)
            return replace(request, headers=headers)
        if not in_query(request, self.dummy_id):
            return request
        written = request.query.encode("latin-1").split(b"&")
        for index, (name, value) in enumerate(parameters(request.query)):
            if name in (CREDENTIAL, OLD_KEY_ID):
                written[index] = self._blank(b"authorization", written[index])
            elif name.lower() == TOKEN.lower() and value == self.dummy_token:
                written[index] = BLANK * len(written[index])
        return replace(request, query=b"&".join(written).decode("latin-1"))

    def without_own_signature(self, request: Request) -> Request:
        """What is left to search for other logins. The signature is made anew, or refused."""
        if not self._covers(request):
            return request
        # An object's metadata may have any name, such as x-amz-meta-token.
        headers = [
            pair for pair in request.headers if not pair[0].lower().startswith(b"x-amz-meta")
        ]
        if in_header(request, self.dummy_id):
            kept = tuple(pair for pair in headers if pair[0].lower() != b"authorization")
            return replace(request, headers=kept)
        if not in_query(request, self.dummy_id):
            return request
        written = zip(request.query.split("&"), parameters(request.query), strict=True)
        query = "&".join(text for text, (name, _) in written if name not in _OF_A_SIGNATURE)
        return replace(request, headers=tuple(headers), query=query)

    def _covers(self, request: Request) -> bool:
        return request.tls and any(covers(rule, request) for rule in self.binding.hosts)

    def _blank(self, name: bytes, value: bytes) -> bytes:
        if name.lower() == b"authorization":
            return value.replace(self.dummy_id, BLANK * len(self.dummy_id), 1)
        is_token = name.lower() == TOKEN.lower() and value == self.dummy_token
        return BLANK * len(value) if is_token else value
