import pytest

from tests.docs import transcript
from tests.registries.servers import PythonIndex
from tests.support.cli import write_policy
from tests.support.routes import Reply

NAMES = ["example.com", "example.org", "index.test", "files.test"]
PAGE = "<h1>Example Domain</h1>\n"


@pytest.fixture
def follow(ca, portal, origin, tmp_path, tmp_path_factory):
    """Types a page's commands. The sandboxes are on a sealed network, where `origin` is every host.

    Only `egress run` differs from the reader's: it gets that network, and a second policy that says
    where the names are and whose certificates they have.
    """
    index = PythonIndex()
    index.add("humanize", "4.12.3")
    origin.routes = {"/simple/*": index, "/packages/*": index, "*": lambda _: Reply(PAGE)}
    portal.serve(origin)
    names = write_policy(tmp_path_factory.mktemp("internet"), {}, ca, portal.address, NAMES)
    flags = ["--uplink", portal.network, "--policy", names]
    env = {"PIP_INDEX_URL": index.url, "TMPDIR": tmp_path}
    return lambda markdown, folder=tmp_path: transcript.follow(
        transcript.steps_of(markdown), folder, flags, env
    )
