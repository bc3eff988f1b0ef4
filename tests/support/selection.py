"""Which tests `make quick` leaves out, and in what order `make test` hands out the files.

A test is quick unless it has the marker `docker` or `slow`. Both are also set here, from what a
test uses, so most tests need neither. Mark a test `slow` yourself if it takes more than a few
seconds, or needs a program other than git, curl, openssl and those of any Linux.
"""

from collections import defaultdict
from inspect import getmodule

# Not `rig`, as the gateway's unit tests have a fixture of that name too.
RIG_FIXTURE = "rig_owner"
DOCKER_FIXTURES = {"default_image", "uplink", RIG_FIXTURE}
# `proxy` starts a gateway for a single test, which takes most of a second.
SLOW_FIXTURES = {"proxy", "squid"}
# They start programs that `make test` installs. A test file that imports from one is slow.
SLOW_HELPERS = {
    "tests.review.browser",
    "tests.support.daemons",
    "tests.support.git_gitea",
    "tests.support.programs",
}
SLOW_PLACES = (
    "tests/load/",
    "tests/with_and_without/",
    "tests/addons/engine/test_http2.py::test_curl_does_not_hang",
    "tests/audit/test_full_disk.py",
    "tests/authoring/test_init.py::test_an_ssh_remote",
    "tests/backends/docker/test_system_files.py::test_chromium",
    "tests/cli/test_completion.py::test_tab_completes",
    "tests/cli/test_streams_and_options.py::test_on_a_full_disk",
    "tests/leaks/decoding/test_matrix.py::test_a_secret_is_caught_in_every_place",
    "tests/leaks/test_limits.py::test_a_long_stream",
    "tests/leaks/test_limits.py::test_damaged_encodings",
    "tests/registries/npm/test_protocol.py::test_a_30_mb_document",
    "tests/workspace/test_commits.py::test_commits_with_large_files",
    "tests/workspace/test_credential_search.py::test_a_backup_that_holds",
    "tests/workspace/test_nothing_lost.py",
    "tests/workspace/test_round_trip.py::test_fifty_thousand",
    "tests/workspace/test_round_trip.py::test_what_cannot_come_back",
)


def mark(tests):
    for module, in_file in _by_file(tests).items():
        imported = {getattr(getmodule(each), "__name__", "") for each in vars(module).values()}
        for test in in_file:
            if RIG_FIXTURE in test.fixturenames:
                test.add_marker("rig")
            if DOCKER_FIXTURES.intersection(test.fixturenames):
                test.add_marker("docker")
            if (
                SLOW_FIXTURES.intersection(test.fixturenames)
                or SLOW_HELPERS & imported
                or test.nodeid.startswith(SLOW_PLACES)
            ):
                test.add_marker("slow")


def longest_first(tests):
    """Long files first and quick ones last, so that all the processes finish together.

    On a new machine the images take minutes to build. A file that starts by needing the clients'
    image goes first, and builds them. Meanwhile the other processes take the files that need no
    image, then those that need only Egress's own, among which the load tests are the longest.
    """
    with_clients, docker, slow, quick = [], [], [], []
    for in_file in _by_file(tests).values():
        markers = {marker.name for test in in_file for marker in test.iter_markers()}
        if any("clients_image" in test.fixturenames for test in in_file):
            with_clients.append(in_file)
        elif "docker" in markers:
            docker.append(in_file)
        else:
            (slow if "slow" in markers else quick).append(in_file)
    docker.sort(key=lambda in_file: not in_file[0].nodeid.startswith("tests/load/"))
    with_clients.sort(key=lambda in_file: "clients_image" not in in_file[0].fixturenames)
    files = [*with_clients[:1], *slow, *docker, *with_clients[1:], *quick]
    return [test for in_file in files for test in in_file]


def _by_file(tests):
    files = defaultdict(list)
    for test in tests:
        files[test.module].append(test)
    return files
