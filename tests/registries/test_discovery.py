import base64
import sys
from pathlib import Path

import pytest

from egress.errors import EgressError
from egress.launch.clients import client_env
from egress.policy.model import Policy, Registry
from egress.policyfile.dump import dump_policy
from egress.policyfile.load import policy_from
from egress.registries import ecosystem_of
from egress.registries.discovery import find_registries
from egress.registries.machines import HostMachine
from egress.registries.pypi.finder import pip_settings
from tests.registries.machines import Image, bare_host
from tests.support.cli import execute

PASSWORD = "correct-" + "horse@battery"
ESCAPED = PASSWORD.replace("@", "%40")


@pytest.fixture
def host(monkeypatch):
    return bare_host(monkeypatch)


def find(ecosystem, image=None, **entry):
    return find_registries(policy_from({"registries": {ecosystem: entry}}, Path()), image)


def urls(ecosystem, image=None):
    return [registry.url for registry in find(ecosystem, image)[0].registries]


def test_pips_default_is_the_one_that_pip_reports():
    usage = execute(["pip3", "install", "--help"], env={"COLUMNS": "1000"}, cwd="/").stdout
    assert urls("pypi")[0].rstrip("/") in usage


def test_pips_settings_count_in_pips_order(host, monkeypatch):
    host["/etc/pip.conf"] = "[global]\nindex-url = https://a.test/simple"
    assert urls("pypi") == ["https://a.test/simple/"]
    host["/home/me/.config/pip/pip.conf"] = "\ufeff[global]\r\nindex_url=https://b.test/\r\n"
    assert urls("pypi") == ["https://b.test/"]
    host["/etc/pip.conf"] += "\n[install]\nindex-url: https://c.test/"
    assert urls("pypi") == ["https://c.test/"]
    monkeypatch.setenv("PIP_INDEX_URL", "https://d.test/")
    assert urls("pypi") == ["https://d.test/"]


@pytest.mark.parametrize(
    ("env", "files"),
    [
        ({}, {".pip/pip.conf": "[install]\n--index-url = https://a.test/"}),
        (
            {"XDG_CONFIG_DIRS": "~/all"},
            {"all/pip/pip.conf": "[install]\nindex-url=https://a.test/"},
        ),
        (
            {"PIP_CONFIG_FILE": "~/chosen"},
            {
                "chosen": "[global]\nindex-url = https://a.test/",
                ".pip/pip.conf": "[install]\nindex-url = https://b.test/",
            },
        ),
        ({}, {".pip/pip.conf": "[global]\nindex-url = https://a.test/\n[install]\nindex-url ="}),
    ],
)
def test_pips_files_are_read_as_pip_reads_them(tmp_path, monkeypatch, env, files):
    for name in ("PIP_INDEX_URL", "PIP_CONFIG_FILE", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"HOME": "~", "COLUMNS": "1000", **env}.items():
        monkeypatch.setenv(name, value.replace("~", str(tmp_path)))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    usage = execute([sys.executable, "-m", "pip", "install", "--help"]).stdout
    assert "(default https://a.test/)" in usage
    assert pip_settings(HostMachine())["index-url"] == "https://a.test/"


def test_pips_settings_beside_egress_count_unless_another_environment_is_active(host, monkeypatch):
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    host[f"{sys.prefix}/pip.conf"] = "[global]\nindex-url = https://a.test/"
    host["/other/pip.conf"] = "[global]\nindex-url = https://b.test/"
    assert urls("pypi") == ["https://a.test/"]
    monkeypatch.setenv("VIRTUAL_ENV", "/other")
    assert urls("pypi") == ["https://b.test/"]


CARGO = """
[source.crates-io]
replace-with = "ours"
[registries.ours]
index = "sparse+https://r.test/x/"
"""
ENCODED = base64.b64encode(PASSWORD.encode()).decode()


@pytest.mark.parametrize(
    ("ecosystem", "files", "secret"),
    [
        (
            "pypi",
            {".pip/pip.conf": f"[global]\nindex-url = https://me:{ESCAPED}@r.test/x"},
            f"me:{PASSWORD}",
        ),
        (
            "pypi",
            {".config/uv/uv.toml": f'index-url = "https://me:{PASSWORD}@r.test/x"'},
            f"me:{PASSWORD}",
        ),
        (
            "npm",
            {".npmrc": "registry = https://r.test/x/ ; ours\n//r.test/:_authToken=${TOKEN}\n"},
            PASSWORD,
        ),
        (
            "npm",
            {
                ".npmrc": "registry=https://r.test/x\n//other.test/:_authToken=another\n"
                f'//r.test/x/:username=me\n//r.test/x/:_password="{ENCODED}"'
            },
            f"me:{PASSWORD}",
        ),
        (
            "cargo",
            {
                ".cargo/config.toml": CARGO,
                ".cargo/credentials.toml": f'[registries.ours]\ntoken = "{PASSWORD}"',
            },
            PASSWORD,
        ),
    ],
)
def test_a_login_of_the_hosts_becomes_a_credential(host, monkeypatch, ecosystem, files, secret):
    monkeypatch.setenv("TOKEN", PASSWORD)
    host.update({f"/home/me/{name}": text for name, text in files.items()})
    policy, secrets = find(ecosystem)
    [registry], [binding] = policy.registries, policy.credentials
    assert (registry.url, registry.private) == ("https://r.test/x/", True)
    assert (registry.credential, binding.hosts) == (binding.name, ())
    assert secrets[binding.name].reveal() == secret.encode()
    assert "battery" not in dump_policy(policy) + repr(policy)


@pytest.mark.parametrize(
    "config",
    [
        f"index-url = https://me:{PASSWORD}@r.test/",
        f"[global]\nindex-url = ftp://me:{PASSWORD}@r.test/",
        f"[global]\nindex-url = https://me:1/{PASSWORD}@r.test/",
        f"[global]\nindex-url = https://me:{PASSWORD}@r.test:port/",
    ],
)
def test_an_error_about_the_hosts_settings_holds_no_password(host, config):
    host["/etc/pip.conf"] = config
    with pytest.raises(EgressError, match="`url`") as error:
        find("pypi")
    assert "horse" not in str(error.value)


def test_settings_of_the_wrong_shape_are_an_error(host):
    host["/home/me/.cargo/config.toml"] = "source = 1"
    with pytest.raises(EgressError, match="add the registry's `url`"):
        find("cargo")


def test_an_images_registry_gets_no_credential_and_no_private_address(host):
    image = Image(env={"PIP_INDEX_URL": f"https://me:{ESCAPED}@image.test/simple"})
    policy, secrets = find("pypi", image, credential="TOKEN")
    [registry] = policy.registries
    assert registry.url == "https://image.test/simple/"
    assert (registry.credential, registry.private, secrets) == (None, False, {})


def test_an_images_default_is_read_from_its_clients_files(host):
    module = "/usr/local/lib/python3.12/site-packages/pip/_internal/models/index.py"
    definitions = "/usr/local/lib/node_modules/npm/lib/utils/config/definitions.js"
    image = Image(
        {
            module: 'PyPI = PackageIndex("https://a.test/", file_storage_domain="b.test")',
            definitions: "define('registry', {\n  default: 'https://c.test/',",
            "/usr/bin/cargo": "\0sparse+https://isparse+https://d.test/crates-io",
        }
    )
    found = [urls(ecosystem, image) for ecosystem in ("pypi", "npm", "cargo")]
    assert found == [["https://a.test/simple/"], ["https://c.test/"], ["https://d.test/"]]


def test_apt_uses_the_images_sources_and_trusts_those_that_the_host_shares(host):
    host["/etc/apt/sources.list"] = "deb http://shared.test/other sid main\ndeb http://h.test/ a b"
    image = Image(
        {
            "/etc/apt/sources.list": "# deb http://no.test/ a b\n"
            "deb [arch=amd64 signed-by=/k] http://shared.test/debian trixie main\n"
            "deb http://shared.test/debian trixie-updates main\ndeb file:/local ./\n",
            "/etc/apt/sources.list.d/a.sources": "Types: deb\n# a note\nURIs: https://image.test\n"
            "\nURIs: http://shared.test:8500/v1\n"
            "\nURIs: https://off.test\nEnabled: no\n",
            "/etc/apt/sources.list.d/a.list.bak": "deb http://old.test/ a b",
        }
    )
    found = [(registry.url, registry.private) for registry in find("apt", image)[0].registries]
    assert found == [
        ("http://shared.test/debian/", True),
        ("https://image.test/", False),
        ("http://shared.test:8500/v1/", False),
    ]


@pytest.mark.parametrize("ecosystem", ["pypi", "npm", "apt", "cargo"])
def test_with_no_client_anywhere_an_error_asks_for_the_url(host, ecosystem):
    with pytest.raises(EgressError, match=f"registries.{ecosystem}.*add its `url`"):
        find(ecosystem, Image())


def test_a_credential_for_a_plain_http_registry_is_an_error():
    with pytest.raises(EgressError, match="never sent over plain HTTP"):
        find("pypi", url="http://index.test/simple/", credential="TOKEN")


def found_for(ecosystem):
    policy, logins = find_registries(Policy(registries=(Registry(ecosystem=ecosystem),)), None)
    return policy.registries, [login.reveal() for login in logins.values()]


@pytest.mark.parametrize("ecosystem", ["go", "maven"])
def test_with_no_settings_go_and_maven_get_their_public_registries(monkeypatch, ecosystem):
    bare_host(monkeypatch)
    [entry], _ = found_for(ecosystem)
    assert entry.url == ecosystem_of(ecosystem).public_url


def test_gos_proxies_and_private_modules_are_those_of_its_settings(monkeypatch):
    files = bare_host(monkeypatch)
    files["/home/me/.config/go/env"] = "GOPROXY=https://old.test\nGOPRIVATE=corp.test/*,b.test\n"
    monkeypatch.setenv("GOPROXY", "https://me:pw@a.test/go|b.test,direct")
    entries, logins = found_for("go")
    assert ([each.url for each in entries], logins) == (
        ["https://a.test/go/", "https://b.test/"],
        [b"me:pw"],
    )
    env = client_env(Policy(registries=entries), proxy_url="", folder="")
    assert (env["GOPROXY"], env["GONOSUMDB"]) == (
        "https://a.test/go,https://b.test",
        "corp.test/*,b.test",
    )
    monkeypatch.setenv("GOPROXY", "direct")
    with pytest.raises(EgressError, match="GOPROXY names no proxy"):
        found_for("go")


def test_mavens_mirror_of_central_is_found_with_its_login(monkeypatch):
    mirrors = {"a": "*,!central", "b": "external:http:*", "c": "external:*"}
    listed = "".join(
        f"<mirror><id>{id}</id><mirrorOf>{of}</mirrorOf><url>https://{id}.test/m2</url></mirror>"
        for id, of in mirrors.items()
    )
    server = "<server><id>c</id><username>me</username><password>${env.PW}</password></server>"
    settings = (
        f'<settings xmlns="x"><mirrors>{listed}</mirrors><servers>{server}</servers></settings>'
    )
    bare_host(monkeypatch)["/home/me/.m2/settings.xml"] = settings
    monkeypatch.setenv("PW", "pw")
    [entry], logins = found_for("maven")
    assert (entry.url, logins) == ("https://c.test/m2/", [b"me:pw"])
