"""`each` of a function that is known to be sync, left to the built-in `map`.

A loop in Python around a trivial function takes as long again as the function. So these stop,
count and find a failure's place without touching each element.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress, repeat
from operator import length_hint
from sys import maxsize
from typing import Any

from headrace.flow.context import Context
from headrace.flow.errors import blame, excerpt
from headrace.flow.state import Counts, StepState
from headrace.flow.streams import Stream


def mapped(function: Callable[[Any], Any], items: Sequence[Any], context: Context) -> list[Any]:
    """`items` is a list, a tuple or a range, whose iterators can be set to any position."""

    def counts() -> Counts:
        return ending._replace(created=len(results) + sum(ending), done=len(results))

    def halt() -> None:
        changes.append(None)
        rest.__setstate__(len(items))

    results: list[Any] = []
    changes: list[None] = []
    rest: Any = iter(items)
    ending = Counts(running=1)
    with context.state.tallied(counts), context.scope.watching(halt):
        try:
            while len(results) < len(items):
                rest = iter(items)
                rest.__setstate__(len(results))
                if not changes:
                    results.extend(map(function, rest))
                if len(results) < len(items):
                    if not changes:
                        raise StopIteration  # the function's, which `map` took for the end
                    changes.clear()
                    context.checkpoint()
            ending = Counts()
        except Exception as error:
            ending, index = Counts(failed=1), len(results)
            place = f"element {index} ({excerpt(items[index])})"
            failure = blame(context.state.name, error).at(place, index)
            raise failure from failure.__cause__
        except BaseException:
            ending = Counts(interrupted=1)
            raise
    return results


@dataclass(frozen=True)
class Belt:
    """Lazy steps in a row, with one generator around them all."""

    items: Iterator[Any]
    states: tuple[StepState, ...] = ()
    ticks: tuple[Iterator[bool], ...] = ()
    """Each counts what a step has taken."""

    def then(self, function: Callable[[Any], Any], state: StepState) -> Belt:
        ticks = repeat(True, maxsize)
        items = map(function, compress(self.items, ticks))
        return Belt(items, (*self.states, state), (*self.ticks, ticks))

    def stream(self, context: Context) -> Stream:
        def counts(position: int) -> Counts:
            taken, given = (maxsize - length_hint(one) for one in ticks[position : position + 2])
            held = max(taken - given, 0)
            return Counts(taken, done=taken - held)._replace(**{held_are: held})

        ticks = (*self.ticks, repeat(True, maxsize))
        held_are, cause = "running", None
        changes: list[None] = []
        with ExitStack() as stack:
            stack.enter_context(context.scope.watching(lambda: changes.append(None)))
            for position, state in enumerate(self.states):
                stack.enter_context(state.tallied(partial(counts, position)))
            try:
                context.checkpoint()
                with suppress(GeneratorExit):
                    for item in compress(self.items, ticks[-1]):
                        yield item
                        if changes:
                            changes.clear()
                            context.checkpoint()
            except Exception as error:
                cause = error
            except BaseException:
                held_are = "interrupted"
                raise
            held_are = "failed"
            # A step that has taken an element and not given it is the one that failed.
            for position, state in enumerate(self.states):
                if counts(position).failed:
                    index = counts(position).done
                    failure = blame(state.name, cause or StopIteration())
                    raise failure.at(f"element {index}", index) from failure.__cause__
            if cause:
                raise blame(self.states[0].name, cause)
        for state in self.states:
            state.end_stream()
