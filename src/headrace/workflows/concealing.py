"""A workflow's text without the secrets that are written out in it. References stay."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from headrace.flow.secrets import SECRET_NAME, is_secret_name, secrets_in_url

HIDDEN = "***"
_URL = re.compile(r"""(?<![\w+])[\w+]++://[^\s"']+""")
_ASSIGNED = re.compile(
    rf"""({SECRET_NAME}["']?\s*(?::\s*\w+\s*)?[:=]\s*)(["'])(.+?)\2""", re.IGNORECASE
)
_ALERTS = re.compile(r"""alerts\s*=\s*(\[[^=]*\]|"[^"]*"|'[^']*')""")


def concealed(text: str, known: Collection[str], *, is_python: bool) -> str:
    """`known` are the secrets that its steps have named."""
    text = _without_assigned(text) if is_python else _without_values(text)
    return without_url_secrets(text, known)


def without_url_secrets(text: str, known: Collection[str] = ()) -> str:
    in_urls = [secret for url in _URL.findall(text) for secret in secrets_in_url(url)]
    for secret in sorted({*known, *in_urls}, key=len, reverse=True):
        if secret.strip("*") and "${" not in secret:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", HIDDEN, text)
    return text


def _without_assigned(code: str) -> str:
    code = _ALERTS.sub(lambda found: _URL.sub(HIDDEN, found[0]), code)
    return _ASSIGNED.sub(rf"\1\2{HIDDEN}\2", code)


def _without_values(text: str) -> str:
    import yaml

    found = _secret_values(yaml.compose(text, yaml.BaseLoader), (), set())
    spans = {(one.start_mark.index, one.end_mark.index) for one in found if "${" not in one.value}
    for start, end in sorted(spans, reverse=True):
        ending = text[start:end].removeprefix(text[start:end].rstrip())
        text = f'{text[:start]}"{HIDDEN}"{ending}{text[end:]}'
    return text


def _secret_values(node: Any, path: tuple[str, ...], seen: set[tuple[Any, ...]]) -> Iterator[Any]:
    if (key := (id(node), path[:1], path[-1:])) in seen:  # an alias
        return
    seen.add(key)
    if node.id == "scalar":
        is_alert = path[:1] == ("alerts",) and "://" in node.value  # its URL is its key
        is_column = "derive" in path or "cast" in path or "rename" in path or "types" in path
        if is_alert or (path and is_secret_name(path[-1]) and not is_column):
            yield node
    elif node.id == "sequence":
        for item in node.value:
            yield from _secret_values(item, path, seen)
    else:
        entries = {name.value: value for name, value in node.value}
        if len(path) == 2 and path[0] == "inputs" and "default" in entries:
            type = entries["type"].value if "type" in entries else None
            if type == "secret" or (type is None and is_secret_name(path[1])):
                yield entries["default"]
        for name, value in entries.items():
            yield from _secret_values(value, (*path, name), seen)
