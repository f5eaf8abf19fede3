"""The combinators as a workflow file writes them, where a step is an entry or a list of them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import Parameter
from typing import Annotated, Any

from headrace.flow import branches, shapes
from headrace.flow import each as per_element
from headrace.flow import stages as staging
from headrace.flow.context import Context
from headrace.flow.errors import UsageError
from headrace.flow.hints import BRANCH, Sql
from headrace.flow.step import Step, as_step

AnyStep = Step[Any, Any]
Code = Callable[..., Any]
Branch = Annotated[AnyStep, BRANCH]

_PACE = {"concurrency": int, "ordered": bool, "rate": float, "ahead": int, "executor": str}
_RECOVERY = {"checkpoint": str, "keep_going": bool, "keep_checkpoint": bool}
_PLAIN_TYPES = {kind.__name__: kind for kind in (str, int, float, bool, bytes, list, tuple, dict)}


def call(function: Code) -> AnyStep:
    """Run a function or a step of yours, named as "module:function", on the whole value."""
    return as_step(function)


def _on_each(maker: Callable[..., Any]) -> Callable[..., AnyStep]:
    """Its options are those of the Python function, with `call` beside `step`."""

    def made(call: Code | None = None, step: AnyStep | None = None, **options: Any) -> AnyStep:
        if (call is None) == (step is None):
            raise UsageError(f"{maker.__name__} needs the option 'call', or else 'step'")
        size = [options.pop("size")] if "size" in options else []
        return as_step(maker(*size, call or step, **options))

    own = inspect.signature(made)
    named = partial(Parameter, kind=Parameter.KEYWORD_ONLY)
    is_sliced = maker is per_element.each_slice
    size = [named("size", annotation=int)] * is_sliced
    kinds = _PACE | (_RECOVERY if is_sliced else {})
    pace = [named(name, default=None, annotation=kind) for name, kind in kinds.items()]
    signature = own.replace(parameters=[*list(own.parameters.values())[:2], *size, *pace])
    vars(made)["__signature__"], made.__doc__ = signature, maker.__doc__
    return made


each = _on_each(per_element.each)
each_slice = _on_each(per_element.each_slice)
collect_each = _on_each(per_element.collect_each)
filter_each = _on_each(per_element.filter_each)


def fanout(*steps: Branch, concurrent: bool = False) -> AnyStep:
    """Give each step the same input. A table is read once."""
    return shapes.fanout(*steps, concurrent=concurrent)


def split(*steps: AnyStep, concurrent: bool = False) -> AnyStep:
    """Hand each step its part of a tuple, such as a fanout's result."""
    return shapes.split(*steps, concurrent=concurrent)


def sequence(*steps: Branch) -> AnyStep:
    """Run steps in order on the same input, and keep the last one's result."""
    return shapes.sequence(*steps)


def when(test: Sql | Code, step: Branch, otherwise: Branch | None = None) -> AnyStep:
    """Run a step if a test holds: SQL on the run's inputs, or a function of the value."""
    cases = branches.when(test if callable(test) else _InputTest(test), step)
    cases.needs = getattr(cases.calls[0].function, "needs", ())
    return cases if otherwise is None else cases.otherwise(otherwise)


def route(cases: Mapping[str, AnyStep], otherwise: AnyStep | None = None) -> AnyStep:
    """Pick a step by the value's type: a built-in one such as str, or "module:Class"."""
    from pkgutil import resolve_name

    try:
        by_type = {_PLAIN_TYPES.get(name) or resolve_name(name): cases[name] for name in cases}
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f'a case is a built-in type or "module:Class": {error}') from None
    return branches.route(by_type, otherwise=otherwise)


def choose(chooser: Code) -> AnyStep:
    """Ask a function at run time for the next step, and run that on the same value."""
    return branches.choose(chooser)


def background(step: Branch) -> AnyStep:
    """Start a step, and hand the value on at once. The run waits for it at its end."""
    return staging.background(step)


def stage(
    name: str, processors: Branch, convert: AnyStep | None = None, concurrency: int = 8
) -> AnyStep:
    """Run steps in a row, then `convert` the items of their result, several at a time."""
    return staging.stage(name, processors, convert=convert, concurrency=concurrency)


def pipeline(name: str, stages: Sequence[AnyStep], concurrent: bool = False) -> AnyStep:
    """Feed each stage's result to the next, or with `concurrent` give each the input."""
    return staging.pipeline(name, *stages, concurrent=concurrent)


class _InputTest:
    def __init__(self, sql: str) -> None:
        from headrace.table.expressions import Expression

        self._expression = Expression(sql)
        self.__name__, self.needs = sql, self._expression.parameters

    def __call__(self, value: object, context: Context) -> bool:
        from headrace.table.memory import in_memory

        with in_memory([{"_": 1}]).open(context, final=True) as scan:
            [row] = scan.batches()
        test = self._expression.condition(scan.schema, context.inputs, context.now)
        return bool(test.evaluate(row)[0].as_py())
