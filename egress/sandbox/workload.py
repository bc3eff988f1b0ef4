"""A run whose workload is one container, as each back end offers it to `LiveRun`."""

from abc import abstractmethod
from contextlib import AbstractContextManager

from egress.sandbox.accounts import Account
from egress.sandbox.resources import Resources, RunPlan


class Workload(Resources):
    account: Account
    working_folder: str
    """Both are known after `build`."""

    def __init__(self, plan: RunPlan) -> None:
        super().__init__(plan)
        self.only_waits = plan.command is None or plan.named is not None
        """Whether the container lasts apart from any command."""
        self.was_killed = False

    @abstractmethod
    def wait(self) -> int:
        """Until the container has ended. Gives its status."""

    @abstractmethod
    def ran_out_of_memory(self) -> bool:
        """Once it has ended."""

    @abstractmethod
    def terminate(self, seconds: float) -> None:
        """Every process gets SIGTERM. Returns when all have ended, or after `seconds`."""

    @abstractmethod
    def paused(self) -> AbstractContextManager[None]:
        """In the block no process of it runs, and the host's copy of the workspace is its own."""

    def with_dummies(self, text: str, variable: str = "") -> str:
        """A word of a command, or a variable's value, as the workload may have it."""
        from egress.sandbox.real_values import with_dummies  # Slow to import, like `prepare`.

        safe = with_dummies(text, self.prepared.secrets, self.prepared.dummies, variable=variable)
        if safe != text:
            self.plan.notify(
                f"{variable or 'the command'} held a credential's real value. "
                "The workload gets the dummy in its place."
            )
        return safe
