import ssl
from pathlib import Path

import pytest

from egress.launch.clients import client_env, client_files, env_file
from egress.policyfile.load import policy_from
from tests.support.certificates import Authority
from tests.support.cli import execute


def settings(mapping, ca, public=""):
    policy = policy_from(mapping, Path())
    env = client_env(policy, proxy_url="http://127.0.0.1:8080", folder="/trust")
    return env, client_files(policy, folder="/trust", ca_pem=ca.pem, trusted_pem=public)


def test_public_roots_are_trusted_only_when_a_host_is_relayed_unread(ca, tmp_path):
    public = Authority(tmp_path).pem
    for protocol, roots in (("https", 1), ("tls", 2)):
        env, files = settings({"allow": [{"host": "a.test", "protocol": protocol}]}, ca, public)
        bundle = files[Path(env["SSL_CERT_FILE"]).name].decode()
        assert len(ssl.create_default_context(cadata=bundle).get_ca_certs()) == roots
        assert files["ca.pem"].decode() == ca.pem


def test_every_file_that_a_setting_names_exists(ca):
    env, files = settings({}, ca)
    named = {value.rpartition("/trust/")[2] for value in env.values() if "/trust/" in value}
    assert named == set(files)


@pytest.mark.parametrize(
    "name", ["plain", "R&D run", "it's", '"$(id)`id`"', "a;b|c\\", "a:~", "*#é"]
)
def test_a_shell_can_source_the_settings_whatever_their_folder_is_called(name):
    env = client_env(policy_from({}, Path()), proxy_url="http://[::1]:8080", folder=f"/{name}")
    written = env_file(env)
    printed = execute(["sh", "-c", f"set -ae\n{written}env"]).stdout.splitlines()
    assert {f"{name}={value}" for name, value in env.items()} <= set(printed)
    assert "HTTPS_PROXY=http://[::1]:8080\n" in written
    assert ("'" in written) == (name not in ("plain", "*#é"))


def test_registries_and_git_add_their_settings_to_ours(ca):
    env, files = settings(
        {
            "registries": {"pypi": {"url": "https://packages.test/simple/"}},
            "git": [{"repo": "https://git.test/acme/shop"}],
        },
        ca,
    )
    assert env["PIP_INDEX_URL"] == "https://packages.test/simple/"
    assert b"CaInfo" in files["apt.conf"]
    assert "git@git.test:" in execute(["git", "config", "--list"], env=env).stdout
