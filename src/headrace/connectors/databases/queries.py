"""A user's query: its `$name` parameters, and its use inside another statement."""

import re
from collections.abc import Callable

_TOKEN = re.compile(
    r"""
      (?<!\w)[eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*"
    | (?P<comment> --[^\n]* | /\*.*?\*/ )
    | (?<![\w$])\$(?P<tag>\w*)\$.*?\$(?P=tag)\$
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
    """The query in brackets, with each `$name` replaced by what `parameter` gives for it."""

    def replaced(token: re.Match[str]) -> str:
        return " " if token["comment"] else parameter(token["name"]) if token["name"] else token[0]

    return "(" + _TOKEN.sub(replaced, query).rstrip("; \t\r\n") + ")"
