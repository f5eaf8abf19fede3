"""A user's query: its `$name` parameters, and its use inside another statement."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import date, time
from decimal import Decimal
from typing import Any

_TOKEN = re.compile(
    r"""
      (?<!\w)[eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*"
    | (?P<comment> --[^\n]* | /\*.*?\*/ ) | /\*.*
    | (?<![\w$])\$(?P<tag>\w*)\$.*?(?:\$(?P=tag)\$|\Z)
    | (?<![\w$])\$(?P<name>[^\W\d]\w*)
    """,
    re.VERBOSE | re.DOTALL,
)


def parameters_in(query: str) -> set[str]:
    """
    >>> parameters_in("select '$no', $$ $nor $$ from t where a > $least -- $neither")
    {'least'}
    """
    return {token["name"] for token in _TOKEN.finditer(query) if token["name"]}


def subquery(query: str, parameter: Callable[[str], str] = "${}".format) -> str:
    return f"({bound(query, parameter)})"


def bound(query: str, parameter: Callable[[str], str]) -> str:
    """The query with each `$name` replaced by what `parameter` gives for it."""

    def replaced(token: re.Match[str]) -> str:
        return " " if token["comment"] else parameter(token["name"]) if token["name"] else token[0]

    return _TOKEN.sub(replaced, query).rstrip("; \t\r\n")


def statements(script: str, is_whole: Callable[[str], bool] = lambda _: True) -> Iterator[str]:
    """The statements of a script, which runs in our transaction and so without its own.

    >>> list(statements("BEGIN; SELECT ';'; -- ;\\n SELECT 2; COMMIT;"))
    ["SELECT ';'", 'SELECT 2']
    """
    script = _TOKEN.sub(lambda token: " " if token["comment"] else token[0], script)
    blanked = _TOKEN.sub(lambda token: " " * len(token[0]), script)
    start = 0
    for end in [*(found.start() for found in re.finditer(";", blanked)), len(script)]:
        statement = script[start:end].strip()
        if end == len(script) or is_whole(f"{statement};"):
            start = end + 1
            if statement and not re.fullmatch(r"(?i)(BEGIN|COMMIT|END)( TRANSACTION)?", statement):
                yield statement


def bindable(values: Mapping[str, Any]) -> dict[str, Any]:
    """Values as SQLite stores them."""

    def stored(value: Any) -> Any:
        if isinstance(value, Decimal):
            return float(value) if Decimal(repr(float(value))) == value else str(value)
        return str(value) if isinstance(value, date | time) else value

    return {name: stored(value) for name, value in values.items()}
