"""A user's SQL, read as the server would read it: MySQL has quotes and comments of its own."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from pymysql.converters import escape_item

from headrace.flow.names import require

_OTHERS = r"""
    | `[^`]*` | /\*M?!.*?\*/ | /\*\+.*?\*/
    | (?P<comment> (?:\#|--(?=\s|$))[^\n]* | /\*.*?\*/ )
    | (?<![\w$])\$(?P<name>[^\W\d]\w*)
    | (?P<unclosed> (?:['"]|/\*).* )
"""
# They change what a query means, and none changes the values that it gives.
_OF_SYNTAX = {"NO_BACKSLASH_ESCAPES", "PIPES_AS_CONCAT", "REAL_AS_FLOAT", "IGNORE_SPACE"}
_OF_SYNTAX |= {"HIGH_NOT_PRECEDENCE", "NO_UNSIGNED_SUBTRACTION"}


def reading_modes(usual: Sequence[str]) -> list[str]:
    """Our own SQL has names in double quotes, and may have a user's query inside it."""
    return ["ANSI_QUOTES", *_OF_SYNTAX.intersection(usual)]


def parameters_in(sql: str) -> set[str]:
    r"""
    >>> parameters_in(r"SELECT 'it\'s $no', `$nor`, $yes # $neither")
    {'yes'}
    """
    return {token["name"] for token in _tokens([]).finditer(sql) if token["name"]}


def with_single_quotes(query: str, modes: Sequence[str]) -> str:
    r"""A query that was written for these modes, as it is written under ANSI_QUOTES.

    >>> print(with_single_quotes('''SELECT "it's", `"`, 'a\\'"' # "''', []))
    SELECT 'it''s', `"`, 'a\'"'
    """
    escaped = "" if "NO_BACKSLASH_ESCAPES" in modes else r"\\.|"

    def changed(token: re.Match[str]) -> str:
        if token[0][0] != '"' or token["unclosed"] or "ANSI_QUOTES" in modes:
            return " " if token["comment"] else token[0]
        quotes = {'""': '"', "'": "''"}
        inner = re.sub(f'(?s){escaped}""|\'', lambda m: quotes.get(m[0], m[0]), token[0][1:-1])
        return f"'{inner}'"

    return _tokens(modes).sub(changed, query).rstrip("; \t\r\n")


def with_literals(sql: str, modes: Sequence[str], values: Mapping[str, Any]) -> str:
    """
    >>> with_literals("SELECT '$a', $a, $b", [], {"a": "'", "b": -1})
    "SELECT '$a',  _utf8mb4 x'27' ,  -1 "
    """

    def bound(token: re.Match[str]) -> str:
        if token["name"] is None:
            return token[0]
        return f" {_literal(values[require(token['name'], values, 'value')])} "

    return _tokens(modes).sub(bound, sql)


def _tokens(modes: Sequence[str]) -> re.Pattern[str]:
    def enclosed(quote: str, has_escapes: bool) -> str:
        inner = rf"[^{quote}\\]++|\\." if has_escapes else f"[^{quote}]++"
        return f"{quote}(?:{inner}|{quote}{quote})*+{quote}"

    escapes = "NO_BACKSLASH_ESCAPES" not in modes
    texts = enclosed("'", escapes), enclosed('"', escapes and "ANSI_QUOTES" not in modes)
    return re.compile("|".join(texts) + _OTHERS, re.VERBOSE | re.DOTALL)


def _literal(value: Any) -> str:
    """Text goes in hex, which stays text under any `sql_mode` that a script may set."""
    if isinstance(value, list | tuple | set):
        return f"({', '.join(map(_literal, value))})"
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    spelled: str = "'" if isinstance(value, str | dict) else escape_item(value, "utf8mb4")
    if re.fullmatch(r"[\w.+-]+|'[\d :.-]+'", spelled):
        return spelled
    return f"_utf8mb4 x'{str(value).encode().hex()}'"
