import secrets
from pathlib import Path

import pytest

from egress.credentials.minted import tokens
from egress.credentials.minted.answers import Found
from egress.credentials.minted.tokens import MintedTokens
from egress.errors import EgressError
from egress.launch.token_store import TokenStore
from egress.policyfile.load import policy_from


def minted(stored=None, host="login.test"):
    binding = {"kind": "minted", "by": f"https://{host}/token", "hosts": "api.test"}
    return MintedTokens(
        policy_from({"credentials": {"A": binding}}, Path()).credentials, stored or {}
    )


def issue(kept, *fields, given=(), size=16):
    issued = {secrets.token_hex(size): Found(field) for field in fields}
    kept.keep("A", "login.test", issued, given)
    return kept.kept["A"][-len(fields) :]


def test_however_often_one_sign_in_is_renewed_neither_it_nor_another_is_forgotten():
    kept = minted()
    idle = issue(kept, "access_token", "refresh_token")
    (lasting,) = issue(kept, "refresh_token")
    renewed = [issue(kept, "access_token", given=[lasting])[0] for _ in range(tokens.MOST_KEPT * 2)]
    assert len(kept.kept["A"]) == 4 + tokens.MOST_SUPERSEDED
    assert {each.dummy for each in (*idle, lasting, *renewed[-2:])} <= {
        t.dummy for t in kept.kept["A"]
    }


@pytest.mark.parametrize("size", [16, 4000])
def test_endless_sign_ins_take_bounded_memory_and_the_oldest_go(size):
    kept = minted()
    issued = [issue(kept, "access_token", size=size)[0] for _ in range(tokens.MOST_KEPT + 5)]
    assert (
        list(kept.kept["A"])
        == issued[-min(tokens.MOST_KEPT, tokens.MOST_KEPT_BYTES // size // 2) :]
    )


def test_a_token_that_is_issued_again_has_the_same_dummy():
    kept, issued = minted(), {secrets.token_hex(16): Found("access_token")}
    assert kept.keep("A", "login.test", issued, ()) == kept.keep("A", "login.test", issued, ())
    assert len(kept.kept["A"]) == 1


def test_stored_tokens_come_back_only_for_their_own_issuer(tmp_path):
    given = issue(minted(), "refresh_token")
    TokenStore(path := tmp_path / "tokens.json").save("A", given)
    TokenStore(path).save("B", ())
    assert path.stat().st_mode & 0o777 == 0o600
    assert minted(TokenStore(path).tokens).kept == {"A": given}
    assert minted(TokenStore(path).tokens, "elsewhere.test").kept == {"A": ()}


@pytest.mark.parametrize("text", ["{", '{"tokens": {"A": [{"real": "a"}]}}'])
def test_a_damaged_store_names_the_fix(tmp_path, text):
    (path := tmp_path / "tokens.json").write_text(text)
    with pytest.raises(EgressError, match=r"damaged\. Delete it, and sign in again"):
        TokenStore(path)
