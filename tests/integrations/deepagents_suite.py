"""LangChain's conformance suite for sandboxes. child.py says how to run it."""

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from egress.integrations.deepagents import EgressSandbox

# The suite is older than deepagents' own protocol. deepagents_in_use.py tests what that says now.
ABSOLUTE = "deepagents' glob gives absolute paths, which its permission rules depend on"
CANNOT_HOLD = {
    "test_glob": ABSOLUTE,
    "test_glob_basic_pattern": ABSOLUTE,
    "test_glob_hidden_files_explicitly": ABSOLUTE,
    "test_glob_with_character_class": ABSOLUTE,
    "test_glob_with_question_mark": ABSOLUTE,
    "test_glob_with_directories": "deepagents' glob matches only regular files",
    "test_write_existing_file_fails": "deepagents' write overwrites a file",
}


class TestEgressSandbox(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, uplink):
        with EgressSandbox(uplink=uplink) as backend:
            yield backend

    @pytest.fixture(autouse=True)
    def _expect_failure(self, request):
        if reason := CANNOT_HOLD.get(request.node.name):
            request.applymarker(
                pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
            )
