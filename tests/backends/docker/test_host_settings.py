"""An image's build reaches its registries as this machine's own clients do."""

import pytest

from egress.backends.docker.images.host_settings import write_settings
from egress.errors import EgressError
from tests.registries.machines import bare_host


@pytest.fixture
def host(monkeypatch):
    return bare_host(monkeypatch)


def test_a_build_uses_pips_files_only_if_pip_would(host, monkeypatch, tmp_path):
    host["/etc/pip.conf"] = "[global]\nindex-url = https://a.test/\n"
    write_settings(tmp_path)
    assert "PIP_INDEX_URL=https://a.test/" in (tmp_path / "env").read_text()
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    write_settings(tmp_path)
    assert "a.test" not in (tmp_path / "env").read_text()


def test_broken_settings_do_not_send_a_build_to_the_default_index(host, tmp_path):
    host["/etc/pip.conf"] = "index-url = https://a.test/\n"
    with pytest.raises(EgressError, match=r"cannot read /etc/pip\.conf .* mend it$"):
        write_settings(tmp_path)


@pytest.mark.parametrize(
    "bundle",
    [
        "/etc/ssl/certs/ca-certificates.crt",  # Debian
        "/etc/pki/tls/certs/ca-bundle.crt",  # Red Hat
        "/etc/ssl/ca-bundle.pem",  # SUSE
        "/etc/ssl/cert.pem",  # Alpine
    ],
)
def test_a_build_trusts_each_distributions_bundle(host, tmp_path, bundle):
    host[bundle] = "a certificate"
    write_settings(tmp_path)
    assert (tmp_path / "ca.pem").read_text() == "a certificate"
