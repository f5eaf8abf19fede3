"""Calls a user's function with what its parameters ask for."""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from functools import cached_property, partial, reduce
from inspect import Parameter
from types import (
    BuiltinFunctionType,
    CoroutineType,
    MethodDescriptorType,
    NoneType,
    SimpleNamespace,
    UnionType,
)
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from headrace.flow.context import Context
from headrace.flow.errors import UsageError, excerpt
from headrace.flow.executors import in_executor

_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_ANY_NUMBER = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Call:
    """A function of `arity` values. Its other parameters get the context, or configuration."""

    def __init__(
        self, function: Callable[..., Any], arity: int = 1, names: Sequence[str] | None = None
    ) -> None:
        """`names` are the parameters that get the values, if not the first ones."""
        if not callable(function):
            raise UsageError(f"expected a function, got {excerpt(function)}")
        self.function = function
        plain = function.func if isinstance(function, partial) else function
        self.name: str = getattr(plain, "__name__", type(plain).__name__).strip("<>")
        self.description = (inspect.getdoc(plain) or "").partition("\n")[0]
        self.parameters, self.gives = signature_of(function)
        free = [p for p in self.parameters if p.annotation is not Context]
        self.values = [p for p in free if p.kind in _BY_POSITION][:arity]
        takes_all = any(p.kind is Parameter.VAR_POSITIONAL for p in free)
        if names is not None:
            self.values, takes_all = [p for p in free if p.name in names], False
        self._count = arity if takes_all else len(self.values)
        leading = [p for p in self.parameters if p.kind in _BY_POSITION][: len(self.values)]
        self._by_name = leading != self.values
        self._is_plain = not self._by_name and (names is not None or self._count == 1)
        self.asked = [p for p in self.parameters if p not in self.values and self._is_asked(p)]
        self.takes = self.values[0].annotation if self.values else Any if takes_all else NoneType
        self.needs_config = [
            p.annotation for p in self.asked if p.default is p.empty and p.annotation is not Context
        ]
        self.sees_context = any(p.annotation is Context for p in self.asked)

    def _is_asked(self, parameter: Parameter) -> bool:
        if parameter.kind in _ANY_NUMBER:
            return False
        if is_config(parameter.annotation):
            return True
        if parameter.default is parameter.empty:
            raise UsageError(
                f"{self.name} has a parameter {parameter.name!r} that nothing would fill. Give it "
                "a default, or annotate it with Context or with a class of configuration"
            )
        return False

    def plain(self, context: Context) -> Callable[[Any], Any] | None:
        """The function as one of its values alone, if it can do without a context of its own."""
        if self.sees_context or not self._is_plain:
            return None
        return partial(self.function, **self._extras(context)) if self.asked else self.function

    def __call__(self, context: Context, *values: Any) -> Any:
        arguments: Sequence[Any] = values[: self._count]
        named = self._extras(context) if self.asked else {}
        if self._by_name:
            named |= {p.name: value for p, value in zip(self.values, arguments, strict=False)}
            arguments = ()
        if context.executor and not self._is_async:
            result = in_executor(context.executor, self.function, arguments, named, context.scope)
        elif context.scope.timed and not self._is_async:
            result = context.scope.abandonable(partial(self.function, *arguments, **named))
        else:
            result = self.function(*arguments, **named)
        return settled(result, context) if type(result) is CoroutineType else result

    def _extras(self, context: Context) -> dict[str, Any]:
        return {
            p.name: context if p.annotation is Context else context.get(p.annotation)
            for p in self.asked
            if p.default is p.empty
            or p.annotation is Context
            or any(isinstance(one, p.annotation) for one in context.config)
        }

    @cached_property
    def is_sync(self) -> bool:
        """Whether it is certain to make no coroutine, as `lambda url: fetch(url)` does."""
        function = getattr(self.function, "__func__", self.function)
        if not inspect.isfunction(function):
            return isinstance(function, type | BuiltinFunctionType | MethodDescriptorType)
        if self._is_async or hasattr(function, "__wrapped__"):
            return False
        kinds = [get_origin(one) or one for one in options_of(self.gives)]
        vague = (Any, object, Awaitable, Coroutine, CoroutineType)
        if all(isinstance(kind, type) and kind not in vague for kind in kinds):
            return True
        return not any("CALL" in one.opname for one in dis.get_instructions(function))

    @cached_property
    def _is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)


def settled(coroutine: Any, context: Context) -> Any:
    from headrace.flow.loop import awaited  # asyncio takes 25 ms to load

    return awaited(coroutine, context)


def is_config(hint: Any) -> bool:
    """Whether a parameter of this type is filled by the run. `int` and `str` say too little."""
    if not isinstance(hint, type) or hint is Any or hint.__module__ == "builtins":
        return False
    try:
        isinstance(None, hint)
    except TypeError:  # a TypedDict, or a Protocol that cannot be checked
        return False
    return True


def options_of(hint: Any) -> list[Any]:
    """The members of a union, or else the one type."""
    if get_origin(hint) is Annotated:
        return options_of(get_args(hint)[0])
    return list(get_args(hint)) if get_origin(hint) in (Union, UnionType) else [hint]


def without_none(hint: Any) -> Any:
    if get_origin(hint) not in (Union, UnionType):
        return hint
    return reduce(lambda a, b: a | b, [one for one in get_args(hint) if one is not NoneType])


def signature_of(function: Callable[..., Any]) -> tuple[list[Parameter], Any]:
    """The parameters and the result's type. An annotation that cannot be resolved stays text."""
    try:
        signature = inspect.signature(function)
    except (ValueError, TypeError):  # some built-ins, such as int, have no signature
        signature = inspect.Signature([Parameter("value", Parameter.POSITIONAL_ONLY)])
    plain = inspect.unwrap(function.func if isinstance(function, partial) else function)
    module = sys.modules.get(getattr(plain, "__module__", None) or "")
    names = getattr(plain, "__globals__", None) or getattr(module, "__dict__", {})
    parameters = [
        p.replace(annotation=_resolved(p.annotation, names, plain))
        for p in signature.parameters.values()
    ]
    if isinstance(function, type):
        return parameters, function
    return parameters, _resolved(signature.return_annotation, names, plain)


def _resolved(hint: Any, names: dict[str, Any], function: Any) -> Any:
    if hint is Parameter.empty:
        return Any
    try:
        holder = SimpleNamespace(__annotations__={"hint": hint})
        hint = get_type_hints(holder, names, _enclosed(function), include_extras=True)["hint"]
    except (NameError, AttributeError, TypeError, SyntaxError):
        is_context = isinstance(hint, str) and hint.rpartition(".")[2] == "Context"
        return Context if is_context else hint
    return Context if without_none(hint) is Context else hint


def _enclosed(function: Any) -> dict[str, Any]:
    """The local names that a nested function uses, which its annotations may name too."""
    if getattr(function, "__closure__", None):
        with suppress(ValueError):
            return dict(inspect.getclosurevars(function).nonlocals)
    return {}
