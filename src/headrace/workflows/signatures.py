"""What a step takes in a workflow file, as its function's signature and docstring tell."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from inspect import Parameter
from typing import Any, get_args, get_origin

from headrace.flow.calls import signature_of
from headrace.flow.context import Context
from headrace.flow.errors import UsageError
from headrace.flow.step import Step, as_step
from headrace.workflows.registry import Maker, maker_of

_UNNAMED = (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL)


@dataclass(frozen=True)
class Signature:
    code: str
    maker: Maker
    options: Mapping[str, Parameter]
    others: Parameter | None
    """Takes the options that have no parameter of their own."""
    makes: Any
    """The type of step that it returns. None if the function is the work itself."""

    @staticmethod
    def of(code: str, maker: Maker | None = None) -> Signature:
        maker = maker or maker_of(code)
        parameters, gives = signature_of(maker)
        kind = get_origin(gives) or gives
        makes = gives if isinstance(kind, type) and issubclass(kind, Step) else None
        free = [one for one in parameters if one.annotation is not Context]
        if makes is None and free and free[0].kind < Parameter.VAR_POSITIONAL:
            del free[0]  # gets the value
        if makes is None and any(one.kind in _UNNAMED for one in free):
            raise UsageError(f"the options of {code} must be parameters that take a name")
        others = free.pop() if free and free[-1].kind is Parameter.VAR_KEYWORD else None
        return Signature(code, maker, {one.name: one for one in free}, others, makes)

    @property
    def first(self) -> Parameter | None:
        """The option that a bare value stands for."""
        return next(iter(self.options.values()), None)

    @property
    def is_one_mapping(self) -> bool:
        """Whether a mapping is its first option, as a `derive`'s columns are."""
        first = self.first
        is_unnamed = first is not None and first.kind is Parameter.POSITIONAL_ONLY
        return bool(first and is_unnamed and holds(first.annotation, Mapping))

    @property
    def required(self) -> list[str]:
        return [
            name
            for name, one in self.options.items()
            if one.default is one.empty and one.kind is not Parameter.VAR_POSITIONAL
        ]

    @property
    def help(self) -> str:
        """The docstring, without its examples."""
        return re.split(r"\n\s*>>>", inspect.getdoc(self.maker) or "")[0].strip()

    def step(self, values: Mapping[str, Any]) -> Step[Any, Any]:
        if self.makes is None:
            return as_step(partial(self.maker, **values)).named(
                self.code, self.help.partition("\n")[0]
            )
        named, leading = dict(values), []
        for name, one in self.options.items():
            if one.kind is Parameter.POSITIONAL_ONLY:
                leading.append(named.pop(name, one.default))
            elif one.kind is Parameter.VAR_POSITIONAL:
                leading += named.pop(name, ())
        return as_step(self.maker(*leading, **named))


def holds(hint: Any, kind: object) -> bool:
    """Whether a type or a mark stands anywhere in `hint`."""
    return any(part is kind or get_origin(part) is kind for part in _parts(hint))


def _parts(hint: Any) -> Iterator[Any]:
    """A type, and all the types and marks inside it."""
    yield hint
    for argument in get_args(hint):
        yield from _parts(argument)
