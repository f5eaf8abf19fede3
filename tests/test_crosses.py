"""The cut of the big cross-products leaves out no value."""

from itertools import product

from tests.support.crosses import cut

CASES = {case: set(enumerate(case)) for case in product("abcde", "xyz", "01")}


def test_a_cut_has_every_value_in_as_few_cases_as_can_be():
    kept = cut(CASES, seed="a test")
    assert (len(kept), {value for case in kept for value in case}) == (5, set("abcdexyz01"))


def test_cuts_of_many_tests_reach_every_combination():
    assert {case for name in range(60) for case in cut(CASES, seed=name)} == CASES.keys()
