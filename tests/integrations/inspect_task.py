"""A task for Inspect's command line. It knows nothing of Egress."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

from tests.integrations import offline

offline.enforce()


@solver
def run_the_input():
    async def solve(state, generate):
        state.store.set("output", (await sandbox().exec(["sh", "-c", state.input])).stdout)
        return state

    return solve


@task
def commands(command, samples=1):
    return Task([Sample(command) for _ in range(samples)], solver=run_the_input())
