"""`>>` is associative, and concurrent equals sequential."""

from hypothesis import given
from hypothesis import strategies as st

import headrace as hr


async def negated(number):
    return -number


def fails_on_seven(number):
    return 100 // (number - 7)


leaves = st.sampled_from([abs, negated, fails_on_seven, lambda n: n + 1]).map(hr.step)
steps = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.builds(lambda a, b: a >> b, inner, inner),
        st.builds(lambda a, b: a.or_else(b), inner, inner),
        st.builds(lambda a, b: hr.fanout(a, b) >> sum, inner, inner),
        st.builds(lambda a: hr.when(lambda n: n % 2, a), inner),
        st.builds(lambda a: a.retry(2, delay=0), inner),
        st.builds(lambda a: a.named("named"), inner),
    ),
    max_leaves=4,
)
numbers = st.integers(-9, 9)


def story(outcome):
    trace = [(state.name, state.status, state.counts) for state in outcome.trace]
    return outcome.value if outcome.ok else str(outcome.error), trace


@given(steps, steps, steps, numbers)
def test_chaining_is_associative(a, b, c, number):
    left, right = (a >> b) >> c, a >> (b >> c)
    assert story(left.attempt(number)) == story(right.attempt(number))
    assert left.graph() == right.graph()


@given(
    st.sampled_from([hr.each, hr.collect_each, hr.filter_each]),
    steps,
    st.lists(numbers, max_size=40),
    st.sampled_from([list, tuple, iter]),
    st.integers(2, 6),
)
def test_concurrent_elements_equal_sequential_ones(kind, step, items, container, concurrency):
    in_turn = (kind(step) >> list).attempt(container(items))
    together = (kind(step, concurrency=concurrency, ahead=6) >> list).attempt(container(items))
    assert in_turn.ok == together.ok
    if in_turn.ok:
        assert story(in_turn) == story(together)
        unordered = kind(step, concurrency=concurrency, ordered=False).run(items)
        assert sorted(unordered) == sorted(in_turn.value)
    else:
        assert not step.attempt(items[together.error.element[0]]).ok


@given(st.lists(steps, min_size=1, max_size=4), numbers)
def test_concurrent_branches_equal_sequential_ones(branches, number):
    in_turn = hr.fanout(*branches).attempt(number)
    together = hr.fanout(*branches, concurrent=True).attempt(number)
    assert in_turn.ok == together.ok
    assert not in_turn.ok or story(in_turn) == story(together)


@given(st.lists(steps, min_size=1, max_size=4), st.lists(numbers), st.sampled_from([list, iter]))
def test_each_of_a_chain_is_a_chain_of_each(parts, items, container):
    inner, outer = parts[0], hr.each(parts[0])
    for part in parts[1:]:
        inner, outer = inner >> part, outer >> hr.each(part)
    one, other = ((s >> list).attempt(container(items)) for s in (hr.each(inner), outer))
    assert one.ok == other.ok
    assert not one.ok or one.value == other.value
