"""What is particular to gVisor, in each mode that tests/rigs/inside/docker.sh sets up."""

import pytest

from tests.platforms.support import DIRECT, REFUSED, on
from tests.rigs.engines import GVISOR
from tests.support.cli import egress, read_records


@on("gvisor")
def test_the_workload_has_gvisors_kernel_and_the_record_and_the_report_say_so(user, origin):
    direct = " ".join([*DIRECT[:-1], "'*'", f"http://{user.platform.portal.address}/"])
    folder = user.folder / "run"
    run = egress("run", *user.flags, "--run-dir", folder, "sh", "-c", f"dmesg; {direct}")
    assert "gVisor" in run.stdout
    assert run.status == REFUSED, run.stderr
    assert origin.received_nothing()
    assert user.platform.uncontained("sh", "-c", direct).stdout == "ok"
    [start], [stray] = read_records(folder, "start"), read_records(folder, "connection")
    assert (stray["address"], stray["decision"]) == (user.platform.portal.address, "deny")
    assert start["runtime"] == GVISOR
    assert [each.split()[:2] for each in start["weaker"]] == [["Under", GVISOR]]
    assert GVISOR in egress("report", folder, "--output", "-").stdout


@on("gvisor")
def test_a_missing_command_is_127(user):
    run = egress("run", *user.flags, "no-such-command")
    assert run.status == 127, run.stderr


@on("gvisor")
def test_the_limits_on_memory_and_time_hold_and_doctor_claims_none(user):
    full = egress("run", *user.flags, "--memory", "200MB", "python3", "-c", "b'x' * 10**9")
    assert full.status == 137
    assert "ran out of memory" in full.stderr
    assert egress("run", *user.flags, "--timeout", "1s", "sleep", "100").status == 124
    assert egress("setup").status == 0
    checks = egress("doctor", "--json", "--runtime", GVISOR).json()["checks"]
    states = {each["name"]: each["state"] for each in checks}
    assert (states["limits"], states["sandbox"]) == ("warning", "ok"), checks


@on("socket")
@pytest.mark.parametrize(
    ("runtime", "flags", "fix"),
    [
        ("runsc", [], "add --network=host"),
        ("runsc-uds", [], "take --network=none out"),
        ("runsc-hostnet", ["--name", "kept"], "--overlay2=none"),
    ],
)
def test_a_mode_that_cannot_work_is_refused_with_the_setting_to_change(user, runtime, flags, fix):
    run = egress("run", *user.flags, "--runtime", runtime, *flags, "echo", "ran")
    assert (run.status, run.stdout) == (125, "")
    assert fix in run.stderr
    assert user.remains() == []


@on("socket")
def test_with_gvisors_own_overlay_a_workspace_still_comes_back(user):
    flags = ["--runtime", "runsc-hostnet", "--workspace", user.project]
    run = egress("run", *user.flags, *flags, "--run-dir", user.folder / "run", "touch", "made")
    assert run.status == 0, run.stderr
    assert egress("apply", "--yes", user.folder / "run").status == 0
    assert (user.project / "made").exists()
