"""Who starts a run, and where. These are the machine's own claims: only the key is proof."""

import getpass
import os
import socket
from contextlib import suppress

_JOB_URLS = (
    "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}",
    "{CI_JOB_URL}",  # GitLab
    "{CIRCLE_BUILD_URL}",
    "{BUILDKITE_BUILD_URL}",
    "{TRAVIS_JOB_WEB_URL}",
    "{CI_PIPELINE_URL}",  # Woodpecker
    "{DRONE_BUILD_LINK}",
    "{CODEBUILD_BUILD_URL}",
    "{SYSTEM_COLLECTIONURI}{SYSTEM_TEAMPROJECTID}/_build/results?buildId={BUILD_BUILDID}",
    "{BITBUCKET_GIT_HTTP_ORIGIN}/pipelines/results/{BITBUCKET_BUILD_NUMBER}",
    "{BUILD_URL}",  # Jenkins
)


def user_name() -> str:
    try:
        return _as_text(getpass.getuser())
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def machine_name() -> str:
    return _as_text(socket.gethostname())


def ci_job() -> str | None:
    given = {name: value for name, value in os.environ.items() if value}
    for form in _JOB_URLS:
        with suppress(KeyError):
            if (url := form.format_map(given)).startswith(("https://", "http://")):
                return _as_text(url)
    return None


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
