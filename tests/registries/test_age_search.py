import random

import pytest

from egress.registries.age_search import AgeSearch


def history(chance):
    """Each version's day. Older majors and minors go on getting releases."""
    days, major_began = {}, 0
    for major in range(chance.randint(1, 6)):
        began = major_began = major_began + chance.randint(1, 300)
        for minor in range(chance.randint(1, 30)):
            day = began
            for patch in range(chance.choice([1, 2, 5, 40])):
                days[f"{major}.{minor}.{patch}"] = day
                day += chance.randint(1, 60)
            began += chance.randint(1, 90)
    return days


@pytest.mark.parametrize("seed", range(40))
def test_what_is_left_ends_as_it_did_on_the_day_in_all_and_in_the_last_majors(seed):
    chance = random.Random(seed)
    days = history(chance)
    versions, today, asked = list(reversed(days)), chance.randint(0, 2000), set()
    search = AgeSearch([versions], lambda version: version in asked and days[version] <= today)
    for version in search.questions():
        asked.add(version)
    then = [each for each in versions if days[each] <= today]
    left = [e for e in versions if (e in then if e in asked else e not in search.too_new)]
    assert set(then) <= set(left)
    assert left[:1] == then[:1]
    for major in list(dict.fromkeys(each.partition(".")[0] for each in then))[:3]:
        ours, true = ([e for e in found if e.startswith(f"{major}.")] for found in (left, then))
        assert ours[0] == true[0]
    assert len(asked) < 100


@pytest.mark.parametrize("undated", range(100))
def test_a_version_with_no_time_hides_no_other(undated):
    versions = [*(f"1.5.{patch}" for patch in reversed(range(100))), "1.4.0"]
    passes = {each: int(each.rpartition(".")[2]) < 80 for each in versions}
    passes[f"1.5.{undated}"] = None
    search = AgeSearch([versions], passes.get)
    asked = set(search.questions())
    left = [
        each for each in versions if (passes[each] if each in asked else each not in search.too_new)
    ]
    assert left[0] == next(filter(passes.get, versions))
