"""The one error that is shown to a user as it is, without a traceback."""

STATUS = {"stopped": 123, "timeout": 124, "failed": 125}
"""The exit status for each way in which Egress, and not the workload, ends a run."""


class EgressError(Exception):
    """Something the user can act on. The message names the cause and the fix."""
