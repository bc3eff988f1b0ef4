import base64
import json
import string

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from egress.credentials.dummies import make_dummy
from egress.credentials.secret import Secret
from egress.leaks.formats import FORMATS
from egress.leaks.regexes import check_pattern
from egress.leaks.tokens import holds_secret
from tests.leaks.samples import (
    REDACT,
    chars,
    make_inspector,
    post,
    private_key,
)
from tests.leaks.shapes import EXAMPLES, OTHER_KINDS


@pytest.mark.parametrize("name", [each.name for each in FORMATS])
def test_each_format_is_found_by_its_name_and_all_of_it_is_masked(name):
    token, inspector = EXAMPLES[name].encode(), make_inspector({}, {})
    assert holds_secret(b'key = "%s"' % token) == name
    for body in (b'{"a": "x\\n%s"}' % token, base64.b64encode(b"ab" + token)):
        assert [finding.name for finding in post(inspector, body).findings] == [name]
    assert EXAMPLES[name][-12:] not in inspector.mask(f"t={EXAMPLES[name]}")


@pytest.mark.parametrize(("name", "token"), OTHER_KINDS, ids=[each[1][:9] for each in OTHER_KINDS])
def test_a_makers_other_kinds_of_token_are_found_whole(name, token):
    assert holds_secret(token.encode()) == name
    assert make_inspector({}, {}).mask(f"t {token} u") == "t [masked] u"


def test_the_dummy_of_each_token_that_starts_with_its_makers_prefix_does_so_too():
    never_sent = ("private-key", "age-secret-key", "azure-storage-key")
    lost = [
        name
        for name, token in (*EXAMPLES.items(), *OTHER_KINDS)
        if not name.endswith((*never_sent, "terraform-token"))
        and not make_dummy(Secret(token.encode())).startswith(token[:2])
    ]
    assert lost == []


@pytest.mark.parametrize(
    ("prefix", "size", "alphabet"),
    [("AKIA", 16, string.ascii_uppercase + "234567"), ("hf_", 34, string.ascii_letters)],
)
def test_a_random_token_is_never_taken_for_a_placeholder(prefix, size, alphabet):
    tokens = [prefix + chars(size, alphabet, seed) for seed in range(3000)]
    assert [token for token in tokens if not holds_secret(token.encode())] == []


@pytest.mark.parametrize("name", ["github-token", "npm-token", "age-secret-key", "grafana-token"])
def test_a_wrong_checksum_is_no_token(name):
    token = EXAMPLES[name]
    assert holds_secret((token[:-1] + ("2" if token[-1] != "2" else "3")).encode()) is None


@pytest.mark.parametrize(
    "text",
    [
        "sk-ant-api03-" + "x" * 95,
        "glpat-your-personal-access-token-here",
        "sk-proj-replace-this-with-your-own-secret-project-key",
        "AKIA" + "IOSFODNN7EXAMPLE",
        "-----BEGIN " + "PRIVATE KEY-----\n...\n",
        chars(50) + EXAMPLES["aws-access-key"] + chars(50),
    ],
)
def test_placeholders_and_chance_matches_are_no_tokens(text):
    assert holds_secret(text.encode()) is None


def test_private_keys_are_found_as_tools_write_them():
    forms, curve = serialization.PrivateFormat, ec.generate_private_key(ec.SECP256R1())
    plain, locked = serialization.NoEncryption(), serialization.BestAvailableEncryption(b"pass")
    for key, form, encryption in [
        (curve, forms.PKCS8, plain),
        (curve, forms.PKCS8, locked),
        (curve, forms.TraditionalOpenSSL, plain),
        (curve, forms.TraditionalOpenSSL, locked),
        (ed25519.Ed25519PrivateKey.generate(), forms.OpenSSH, plain),
    ]:
        pem = key.private_bytes(serialization.Encoding.PEM, form, encryption)
        for gap in (b"\n", b"\r\n", b"\\n", b"\n      ", b" "):
            assert holds_secret(pem.replace(b"\n", gap)) == "private-key"
        assert make_inspector().mask(pem.decode()) == "[masked]\n"


@pytest.mark.parametrize(
    ("regex", "cause"), [("(a", "missing"), (r"(?<=a)b", "look-around"), ("a*", "empty text")]
)
def test_a_bad_pattern_is_explained(regex, cause):
    with pytest.raises(ValueError, match=cause):
        check_pattern(regex)


def test_a_pattern_may_be_in_any_script():
    check_pattern("тайна-[0-9]+")
    assert post(make_inspector(patterns={"ru": "тайна-[0-9]+"}), "тайна-7".encode()).refusal


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("mark", ["{:6}\t", "{:6}\u2192", "{}:", "{} | ", "-", "+", "# ", "> "])
def test_a_private_key_in_a_listing_or_a_diff_is_redacted_to_its_last_line(mark, whole):
    lines = private_key().splitlines()[: None if whole else -2]
    listing = "".join(f"{mark.format(number)}{line}\n" for number, line in enumerate(lines, 9))
    body = json.dumps({"content": listing, "a_field_with_a_long_name": "kept"}).encode()
    sent = post(make_inspector({}, {}), body, REDACT)
    assert [(each.name, each.outcome) for each in sent.findings] == [("private-key", "redacted")]
    assert not any(line[-12:].encode() in sent.body for line in lines)
    assert json.loads(sent.body)["a_field_with_a_long_name"] == "kept"
