"""`derive` with a function, which takes columns by the names of its parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from inspect import Parameter
from types import BuiltinFunctionType, MethodDescriptorType
from typing import Any

from headrace.flow.calls import Call, is_config, signature_of
from headrace.flow.context import Context
from headrace.flow.crew import in_turn
from headrace.flow.errors import UsageError, blame
from headrace.flow.names import find
from headrace.flow.rejects import catching
from headrace.flow.state import StepState
from headrace.table import types
from headrace.table.batch import Batch, Origin
from headrace.table.plan import Scan
from headrace.table.rejects import sifted, sifted_values
from headrace.table.rows import frames
from headrace.table.rows.hints import unwrapped
from headrace.table.rows.layout import Member, Pieces, member
from headrace.table.rows.records import ABSENT, is_record
from headrace.table.rows.results import Results, pieces_in, scan_of, stoppable
from headrace.table.rows.values import Seen


class Derived:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function
        parameters, gives = signature_of(function)
        self._parameters = [parameter for parameter in parameters if _is_column(parameter)]
        if isinstance(function, BuiltinFunctionType | MethodDescriptorType):  # such as str.strip
            self._parameters = [p for p in self._parameters if p.default is p.empty]
        self.call = Call(function, names=[parameter.name for parameter in self._parameters])
        for parameter in self._parameters:
            if isinstance(parameter.annotation, str):
                raise UsageError(f"cannot resolve the annotation {parameter.annotation!r}")
        series = {frames.is_series(parameter.annotation) for parameter in self._parameters}
        if len(series) > 1:
            raise UsageError(f"{self.call.name} must take either whole columns or single values")
        self._is_whole = series == {True}
        self._gives = Any if self._is_whole or isinstance(gives, str) else gives
        self._result(name)
        for parameter in self._parameters:
            self._argument(parameter, parameter.name)

    def _result(self, column: str) -> Member:
        return member(self._gives, column, f"the result of {self.call.name}")

    def _argument(self, parameter: Parameter, column: str) -> Member:
        hint = Any if self._is_whole else parameter.annotation
        made = member(hint, column, f"parameter {parameter.name!r} of {self.call.name}")
        return replace(made, required=parameter.default is parameter.empty)

    def change(self, scan: Scan, context: Context) -> Scan:
        scan, context = stoppable(scan, context)
        names = scan.schema.names
        column = find(self._name, names) or self._name
        arguments = []
        for parameter in self._parameters:
            # The name of a built-in's only parameter, as in `str.lower`, means nothing.
            is_unnamed = parameter.kind is parameter.POSITIONAL_ONLY and len(self._parameters) == 1
            own = is_unnamed and not find(parameter.name, names)
            arguments.append(self._argument(parameter, column if own else parameter.name))
            arguments[-1].check(names)
        result = self._result(column).layout
        new = {find(cell.name, names) or cell.name: cell.type for cell, _ in result.slots()}

        def with_columns(batch: Batch) -> tuple[Batch, list[Sequence[Any]]]:
            pairs = zip(self._parameters, arguments, strict=True)
            return batch, [self._column(*pair, batch) for pair in pairs]

        def with_values(batch: Batch, values: list[Any]) -> tuple[Pieces, Origin]:
            made = result.write(values, batch.origin, Seen())
            return pieces_in(batch) | dict(zip(new, made.values(), strict=True)), batch.origin

        def results(partition: Any) -> Results:
            with closing(scan.read(partition)) as batches:
                for batch, columns in map(sifted(with_columns, context), filter(len, batches)):
                    values = self._values(columns, batch, context)
                    if self._is_whole:
                        made = frames.series_piece(values[0], len(batch))
                        yield pieces_in(batch) | {column: made}, batch.origin
                    else:
                        yield sifted_values(with_values, batch, values, context)

        return scan_of(scan, results, {**types.types_of(scan.schema), **new})

    def _values(self, columns: Sequence[Any], batch: Batch, context: Context) -> list[Any]:
        def locate(error: Exception, index: int, _: Any) -> Exception:
            place = "the rows from " * self._is_whole + batch.origin.place(index)
            failure = blame(context.state.name, error).at(f"{place}, column {self._name!r}")
            if not self._is_whole:
                given = zip(self._parameters, columns, strict=True)
                failure.row = failure.row or repr({one.name: own[index] for one, own in given})
            return failure

        function = self.call.plain(context) or partial(self.call, context)
        items = columns[0] if len(columns) == 1 else zip(*columns, strict=True)
        if len(columns) != 1:
            function = partial(_spread, function)
        if context.rejects is not None and not self._is_whole:
            function = catching(function, context)
        # The step counts as one call, so its rows are tallied apart.
        apart = context.but(state=StepState(context.state.name))
        results = in_turn(function, items if columns else [()] * len(batch), apart, locate)
        with context.made_current():
            return context.scope.abandonable(lambda: list(results))

    def _column(self, parameter: Parameter, argument: Member, batch: Batch) -> Sequence[Any]:
        if self._is_whole:
            found = argument.layout.found(batch.data.schema.names)
            if not found:
                return [parameter.default]
            return [frames.as_asked(batch.data.column(found[0]), parameter.annotation)]
        values, gaps = argument.read(batch, Seen())
        return [parameter.default if v is ABSENT else v for v in values] if gaps else values


def _spread(function: Callable[..., Any], values: Sequence[Any]) -> Any:
    return function(*values)


def _is_column(parameter: Parameter) -> bool:
    """All but the context and configuration, which is of a class that no column holds."""
    hint = parameter.annotation
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) or hint is Context:
        return False
    if not is_config(hint) or frames.is_series(hint) or hasattr(hint, "from_column"):
        return True
    try:
        return not is_record(unwrapped(hint)[0]) and bool(member(hint, parameter.name, ""))
    except UsageError:
        return False
