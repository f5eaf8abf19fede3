"""What one part adds to its steps' counts and logs, to be added again where the run is."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headrace.flow.context import Context
from headrace.flow.state import StepState, lock

Numbers = dict[tuple[Any, ...], float]


class Tally:
    def __init__(self, states: Iterable[StepState], notices: Sequence[str]) -> None:
        self._before = {s: (_numbers(s), [*s.story.log, *s.story.tries]) for s in states}
        self._notices, self._known = notices, len(notices)

    def since(self) -> dict[str, Any]:
        told, notices, steps = self._notices[self._known :], dict[str, str](), {}
        for state, (numbers, entries) in self._before.items():
            old, more = set(map(id, entries)), Counter(_numbers(state))
            more.subtract(numbers)
            new = [entry for entry in state.story.log if id(entry) not in old]
            notices |= {e["message"]: state.name for e in new if e["message"] in told}
            lines = [entry for entry in new if entry["message"] not in notices]
            tries = [entry for entry in state.story.tries if id(entry) not in old]
            steps[state.name] = dict(more), dict(state.gauges), lines, tries
        return {"notices": notices, "steps": steps}


def add(tally: Mapping[str, Any], states: Mapping[str, StepState], context: Context) -> None:
    for notice, name in tally["notices"].items():
        context.of_step(states[name]).notice(notice)
    for name, (numbers, gauges, _, tries) in tally["steps"].items():
        state = states[name]
        with lock:
            for (kind, key, *part), more in numbers.items():
                if kind == "tally":
                    state.tally[key] += more
                    continue
                own = state.spans.setdefault(key, {}) if part else state.counters
                own[[key, *part][-1]] = own.get([key, *part][-1], 0) + more
        state.gauges.update(gauges)
        state.story.tries.extend(tries)
        if state.started_at is None and any(state.tally):  # it is inside an each
            state.repeated = True
            state.start()


def log(tally: Mapping[str, Any], states: Mapping[str, StepState], context: Context) -> None:
    levels = logging.getLevelNamesMapping()
    for name, (_, _, lines, _) in tally["steps"].items():
        for line in lines:
            level = levels.get(line["level"].upper(), logging.INFO)
            context.of_step(states[name]).log.log(level, line["message"])


def _numbers(state: StepState) -> Numbers:
    with lock:
        return {
            **{("tally", index): count for index, count in enumerate(state.tally)},
            **{("counter", name): count for name, count in state.counters.items()},
            **{("span", n, p): v for n, span in state.spans.items() for p, v in span.items()},
        }
