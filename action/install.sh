#!/bin/bash
# Installs Egress from this checkout, once for a job, and makes a folder for one use of the action.
# The job's PATH and its Python's packages stay as they are.
set -euo pipefail

if [ "$(uname -s)" != Linux ]; then
    echo "::error::Egress needs a Linux runner with Docker."
    exit 1
fi

checkout=$(cd "$(dirname "$0")/.." && pwd -P)
# A job may use two versions of the action.
tools="$RUNNER_TEMP/egress-$(printf %s "$checkout" | sha256sum | cut -c 1-12)"
unset PYTHONPATH PYTHONHOME PIP_TARGET PIP_PREFIX PIP_USER PIP_CONSTRAINT PIP_REQUIRE_HASHES

if [ ! -e "$tools/installed" ]; then
    rm -rf "$tools"
    mkdir -p "$tools/source"
    # From a copy: a build writes beside its sources, and these may be the job's own checkout.
    cp -R "$checkout"/{action,addons,allowlists,compose,egress,scripts} \
        "$checkout"/{pyproject.toml,README.md,LICENSE} "$tools/source"
    cd "$tools"
    python=$(sh source/scripts/find-python.sh)
    "$python" -m venv venv
    venv/bin/python -m pip install --quiet --disable-pip-version-check ./source
    touch installed
fi

scratch=$(mktemp -d "$RUNNER_TEMP/egress-step-XXXXXXXX")
printf '%s\n' "tools=$tools" "egress=$tools/venv/bin/egress" "scratch=$scratch" >>"$GITHUB_OUTPUT"
