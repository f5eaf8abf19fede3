"""Describes the steps for people, and workflow files as a JSON Schema for editors."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from inspect import Parameter
from typing import Any, Literal, get_args, get_origin

from headrace.flow.calls import without_none
from headrace.flow.hints import PLACE, SQL
from headrace.flow.step import Step
from headrace.workflows.guards import GUARDS
from headrace.workflows.header import EVENTS, KEYS
from headrace.workflows.inputs import INPUT_SETTINGS, TYPES
from headrace.workflows.registry import origins
from headrace.workflows.signatures import Signature, holds

Schema = dict[str, Any]

_MARKS = {PLACE: "location", Step: "steps", SQL: "SQL", Callable: "module:function"}
_PLAIN: dict[Any, str] = {bool: "boolean", int: "integer", float: "number", str: "text"}
_SCALAR: Schema = {"type": ["string", "number", "boolean"]}
_REFERENCE: Schema = {"type": "string", "pattern": r"\$\{"}
_WORK: Schema = {"$ref": "#/$defs/work"}


def described(signature: Signature) -> dict[str, Any]:
    options = [
        {
            "name": name,
            "type": _type_name(option),
            "required": name in signature.required,
            "default": None if option.default in (option.empty, ()) else option.default,
        }
        for name, option in signature.options.items()
    ]
    about = {"code": signature.code, "origin": origins()[signature.code], "help": signature.help}
    return {**about, "options": options, "takes_more": signature.others is not None}


def _type_name(option: Parameter) -> str:
    hint = without_none(option.annotation)
    marks = [name for mark, name in _MARKS.items() if holds(hint, mark)]
    name = " or ".join(marks) or _PLAIN.get(hint) or "value"
    if get_origin(hint) in (Mapping, dict):
        return "mapping"
    is_list = get_origin(hint) in (Sequence, list, tuple) or option.kind is option.VAR_POSITIONAL
    if name == "value" and isinstance(hint, type) and hint not in (object, Any):
        return hint.__name__
    return "list" + f" of {name}" * (name != "value") if is_list else name


def json_schema() -> Schema:
    steps = {code: _options(Signature.of(code)) for code in origins()}
    guards = {name: _options(Signature.of(name, guard)) for name, guard in GUARDS.items()}
    entry = _closed({**steps, **guards, "name": _SCALAR})
    entry["oneOf"] = [{"required": [code]} for code in steps]
    bare = [code for code in steps if not Signature.of(code).required]
    one_input = _closed(dict.fromkeys(INPUT_SETTINGS, _SCALAR) | {"type": {"enum": list(TYPES)}})
    alert = _closed({"to": _SCALAR, "on": _one_or_more({"enum": EVENTS})}) | {"required": ["to"]}
    cron = _closed({"cron": _SCALAR, "timezone": _SCALAR}) | {"required": ["cron"]}
    keys: dict[str, Schema] = {
        "inputs": {"type": "object", "additionalProperties": {"anyOf": [_SCALAR, one_input]}},
        "connections": {"type": "object", "additionalProperties": _SCALAR},
        "modules": _one_or_more(_SCALAR),
        "schedule": {"anyOf": [_SCALAR, cron]},
        "alerts": _one_or_more({"anyOf": [_SCALAR, alert]}),
        "steps": {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/step"}},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Headrace workflow",
        **_closed({key: keys.get(key, _SCALAR) | {"description": KEYS[key]} for key in KEYS}),
        "required": ["steps"],
        "$defs": {
            "step": {"anyOf": [entry, {"enum": bare}]},
            "work": _one_or_more({"$ref": "#/$defs/step"}),
        },
    }


def _options(signature: Signature) -> Schema:
    options = {name: _value(option) for name, option in signature.options.items()}
    named = _closed(options) | {"required": signature.required}
    named["additionalProperties"] = signature.others is not None
    forms = [named]
    if signature.is_one_mapping:
        forms = [{"type": "object"}]
    elif signature.first and set(signature.required) <= {signature.first.name}:
        first = options[signature.first.name]
        forms.append(first if first == _WORK else {"allOf": [first, {"not": {"type": "object"}}]})
    return {"description": signature.help, "anyOf": forms}


def _value(option: Parameter) -> Schema:
    hint = without_none(option.annotation)
    if holds(hint, Step) and not holds(hint, PLACE):
        if get_origin(hint) is Mapping:
            return {"type": "object", "additionalProperties": _WORK}
        is_list = option.kind is option.VAR_POSITIONAL or get_origin(hint) is Sequence
        return {"type": "array", "items": _WORK} if is_list else _WORK
    if get_origin(hint) is Literal or (isinstance(hint, type) and issubclass(hint, Enum)):
        choices = get_args(hint) or [member.value for member in hint]
        return {"anyOf": [{"enum": list(choices)}, _REFERENCE]}
    if hint in (bool, int, float):
        return {"anyOf": [{"type": _PLAIN[hint]}, _REFERENCE]}
    return _SCALAR if hint is str and option.kind is not option.VAR_POSITIONAL else {}


def _closed(properties: Mapping[str, Schema]) -> Schema:
    return {"type": "object", "properties": dict(properties), "additionalProperties": False}


def _one_or_more(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item}]}
