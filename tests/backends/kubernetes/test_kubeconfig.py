"""Kubeconfigs as kubectl reads them, and logins that change."""

import base64
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from egress import EgressError
from egress.audit.folder import runs_directory
from egress.backends.kubernetes.cluster import Cluster


def set_user(**user):
    path = Path(os.environ["KUBECONFIG"])
    config = yaml.safe_load(path.read_text()) | {"users": [{"name": "u", "user": user}]}
    path.write_text(yaml.safe_dump(config))
    return path


def test_of_several_files_the_first_that_names_a_context_wins(api, tmp_path, monkeypatch):
    first = Path(os.environ["KUBECONFIG"])
    other = first.read_text().replace("test", "other").replace("sandboxes", "theirs")
    files = {"empty": "", "unset": "current-context: ''", "other": other}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    listed = [tmp_path / name for name in ("absent", "empty", "unset", first, "other", "unset")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, listed)))
    with closing(Cluster()) as ours, closing(Cluster(context="other")) as theirs:
        assert (ours.context, ours.namespace, theirs.namespace) == ("test", "sandboxes", "theirs")


def test_a_token_file_may_end_in_a_newline_and_is_read_again_once_it_is_refused(api, tmp_path):
    (file := tmp_path / "token").write_text("a-login\n")
    set_user(tokenFile=str(file))
    with closing(Cluster()) as cluster:
        assert cluster.find("pods") == []
        api.token = "a-later-login"
        with pytest.raises(EgressError, match="does not accept your login"):
            cluster.find("pods")
        file.write_text("a-later-login\n")
        assert cluster.find("pods") == []
        api.token = "a-third-login"
        file.write_text("two\nlines-of-mine")
        with pytest.raises(EgressError, match="not one line") as raised:
            cluster.find("pods")
        assert "lines-of-mine" not in str(raised.value)


def test_a_killed_clients_copy_of_its_key_is_removed_by_the_next(api, ca):
    pem = base64.b64encode(ca.issue("client").read_bytes()).decode()
    path = set_user(**{"client-certificate-data": pem, "client-key-data": pem})
    path.write_text(path.read_text().replace("http:", "https:"))
    program = "import os; from egress.backends.kubernetes.cluster import Cluster; Cluster()"
    keys = runs_directory().parent / "cluster-keys"
    subprocess.run([sys.executable, "-c", f"{program}; os._exit(0)"], check=True)
    assert list(keys.glob("*/*"))
    subprocess.run([sys.executable, "-c", program], check=True)
    assert not list(keys.glob("*/*"))
