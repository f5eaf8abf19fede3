"""`keep_going`: the slices after a failed one are tried too, and the step fails at the end."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

from headrace.flow.context import Context
from headrace.flow.errors import StepError, UsageError, blame, together
from headrace.flow.state import Counts, lock
from headrace.flow.streams import Stream

# The rest are counted, since each error keeps its slice in memory.
_MOST_FAILURES = 20


class _Failed(NamedTuple):
    error: StepError


def surviving(
    function: Callable[[Any], Any], locate: Callable[[Exception, int, Any], StepError], item: Any
) -> Any:
    """For an item that begins with its position."""
    try:
        return function(item)
    except StepError as error:  # any other is the checkpoint's own, and would meet every slice
        failure = locate(error, item[0], item)
        if isinstance(failure.__cause__, UsageError):  # no slice is at fault
            raise
        return _Failed(failure)


def past_failures(results: Stream, context: Context, *, leaves_gaps: bool) -> Stream:
    """The other results, and then the failures as one error. A gap is None."""
    failures: list[StepError] = []
    failed = total = 0
    try:
        with closing(results):
            for result in results:
                total += 1
                if type(result) is not _Failed:
                    yield result
                    continue
                failed += 1
                if failed <= _MOST_FAILURES:
                    failures.append(result.error)
                    context.log.warning("going on after %s", result.error.reason)
                if leaves_gaps:
                    yield None
    except Exception as error:
        failures.insert(0, blame(context.state.name, error))
    finally:
        with lock:
            counted = zip(context.state.tally, Counts(done=-failed, failed=failed), strict=True)
            context.state.tally = list(map(sum, counted))
    if failures:
        failures[-1].reason += f" ({failed:,} of {total:,} slices failed)" * bool(failed)
        raise together(sorted(failures, key=lambda failure: failure.element))
