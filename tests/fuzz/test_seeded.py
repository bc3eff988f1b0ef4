import random

import pytest

from tests.fuzz import targets
from tests.fuzz.mutations import mutated

ROUNDS = {"mirror": 600, "policies": 600, "logs": 300}


@pytest.mark.parametrize("name", targets.NAMES)
def test_a_parser_keeps_its_promises_on_damaged_input(name):
    target, chance = targets.load(name), random.Random(name)
    seeds = target.seeds()
    rounds = range(ROUNDS.get(name, 1500))
    for data in seeds + [mutated(chance.choice(seeds), target.WORDS, chance) for _ in rounds]:
        try:
            target.check(data)
        except Exception as error:
            error.add_note(f"the input: {data!r}")
            raise
