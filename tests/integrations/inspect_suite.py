"""Inspect's conformance suite for sandboxes. child.py says how to run it."""

import pytest
import pytest_asyncio
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from egress.integrations.inspect import EgressEnvironment

pytestmark = pytest.mark.asyncio(loop_scope="module")
# Three checks add an account. Two look for a killed process, and would pass with no `ps` at all.
INSTALL = "apt-get update --error-on=any; apt-get install -y --no-install-recommends adduser procps"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def sandbox_env(tmp_path_factory):
    (policy := tmp_path_factory.mktemp("task") / "policy.yaml").write_text("registries: {apt: {}}")
    config = str(policy)
    await EgressEnvironment.task_init("suite", config)
    environments = await EgressEnvironment.sample_init("suite", config, {})
    try:
        box = environments["default"]
        installed = await box.exec(["sh", "-ec", INSTALL], user="root", timeout=240)
        assert installed.success, installed.stdout + installed.stderr
        assert "ps aux" in (await box.exec(["ps", "aux"])).stdout
        yield box
    finally:
        await EgressEnvironment.sample_cleanup("suite", config, environments, interrupted=False)
