"""Keeping passwords and values from the environment out of messages and records."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote

# Greedy up to the last "@", since people paste passwords that hold "@" and "/" unescaped.
_IN_AUTHORITY = re.compile(r"\A((?>.*?:/++[^:/]*+:))(.*)(?=@)", re.DOTALL)
_WORD_WITH_AT = re.compile(r"(?<!\S)\S*@")
_IN_QUERY = re.compile(r"((?:password|passwd|pwd|secret|token)=)([^\s&]+)", re.IGNORECASE)
# On the web a key may go by any name, or stand as the user.
# What follows a colon and is no port is a password, up to the first "@" that a host follows.
_USER = r"[^/?#]*(?=@[^/?#])|[^/?#:\[]*+:(?!\d*+[/?#]).*?(?=@[\w.:\[\]-]++(?:[/?#]|$))"
_WEB = re.compile(rf"https?://(?:({_USER})@)?[^?#]*(.*)", re.IGNORECASE | re.DOTALL)
_PAIR = re.compile(r"(?<![^?&#=])([^?&#=]*+=)[^&]+")

SECRET_NAME = r"(?:password|passwd|passphrase|secret|token|(?:api|access|account|private)[_-]?key)"
_SECRET_VARIABLE = re.compile(rf"{SECRET_NAME}(?:$|_)|_PASS$|_PWD$", re.IGNORECASE)
_CREDENTIAL = re.compile(
    rf".*(?:{SECRET_NAME}|secret[_-]?key|signature)|key|sig|auth|appid|pass|pwd|x-(?:amz|goog)-.*",
    re.IGNORECASE,
)
_SUSPECT = re.compile("auth|cookie|credential|key|token|secret|pass|sig|session", re.IGNORECASE)
_SECRET_OPTION = re.compile(
    rf"(?!.*(?:page|next|continuation)[_-]?token).*(?:{SECRET_NAME}|authorization|cookie)",
    re.IGNORECASE,
)
# A name that only ever selects, with a value that is short or a date. Or a placeholder.
_SELECTS = re.compile(
    r"(?:page|(?:per_?)?page(?:_?size)?|size|limit|offset|sort|order|format|lang|status|version"
    r"|year|month|day|date|since|until|from|to|start|end)=(?:.{0,7}|[\d.:T-]{0,19}Z?)"
    r"|[^=]*=\{\w+}",
    re.IGNORECASE,
)
_SHORTEST_SUSPECT = 8
_SHORTEST_START = 4
_SHORTEST_KEY = 16
# A shorter value under such a name is a switch or a count, such as TOKEN_LIMIT=10000.
_SHORTEST_IN_ENVIRONMENT = 6

# A shorter secret is masked only as a whole word, or it would garble the message around it.
_SHORTEST_MASKED_ANYWHERE = 12


def without_password(url: str) -> str:
    """
    >>> without_password("postgresql://ann:s3cret@db/shop?sslpassword=x")
    'postgresql://ann:***@db/shop?sslpassword=***'
    >>> without_password("https://k3y@example.com/rates?app=s3cret")
    'https://***@example.com/rates?app=***'
    """
    if web := _WEB.match(url):
        url = url[: web.start(2)] + _PAIR.sub(r"\1***", web[2])
        url = url[: web.start(1)] + "***" + url[web.end(1) :] if web[1] else url
    return _IN_QUERY.sub(r"\1***", _IN_AUTHORITY.sub(r"\1***", url))


def passwords_in(text: str) -> dict[str, str]:
    """The passwords in a URL, each with the mask that stands for it."""
    found = [match[2] for pattern in (_IN_AUTHORITY, _IN_QUERY) for match in pattern.finditer(text)]
    parts = {}
    if web := _WEB.search(text):
        parts = {pair[0]: f"{pair[1]}***" for pair in _PAIR.finditer(web[2])}
        parts |= {web[1]: "***"} if web[1] else {}
    return parts | {form: "***" for password in found for form in (password, unquote(password))}


def is_credential(name: str) -> bool:
    """Whether a parameter or a setting of this name only grants access, and selects nothing."""
    return bool(_CREDENTIAL.fullmatch(name))


def is_secret_name(name: str) -> bool:
    """Of an input or an option, whose value then is one.

    >>> [is_secret_name(name) for name in ("db_password", "token", "page_token", "key")]
    [True, True, False, False]
    """
    return bool(_SECRET_OPTION.fullmatch(name))


def secrets_in_url(url: str) -> list[str]:
    """Unlike `passwords_in`, without the values in a query that plainly only select."""
    found = []
    for secret, mask in passwords_in(url).items():
        name, _, value = secret.partition("=")
        if mask == "***":
            found.append(secret)
        elif may_be_secret(name, value) or len(value) >= _SHORTEST_SUSPECT:
            found += [] if _SELECTS.fullmatch(secret) else [value]
        elif not _SELECTS.fullmatch(secret):
            found.append(secret)  # with its name, since a short value may stand elsewhere too
    return found


def may_be_secret(name: str, value: str) -> bool:
    return is_credential(name) or (len(value) >= _SHORTEST_SUSPECT and bool(_SUSPECT.search(name)))


def masks(secrets: Iterable[str]) -> dict[str, str]:
    """Each secret, also as a URL spells it, with its mask."""
    texts = filter(None, (secret.strip() for secret in secrets))
    return {form: "***" for text in texts for form in (text, quote(text, ""), quote_plus(text))}


def secrets_in_environment(variables: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Those that a user's function may have read by itself, and may quote in an error."""
    found: dict[str, str] = {}
    for name, value in variables.items():
        if "://" in value:
            found |= passwords_in(value)
        if _SECRET_VARIABLE.search(name) or (name.endswith("KEY") and len(value) >= _SHORTEST_KEY):
            found[value] = f"${{env.{name}}}"
    return {text: mask for text, mask in found.items() if len(text) >= _SHORTEST_IN_ENVIRONMENT}


def masked(text: str, secrets: Mapping[str, str]) -> str:
    r"""Replace each secret in `text` with its mask, also where it is escaped or cut short.

    >>> masked(r"KeyError('a\\b') for 'long-s…", {"a\\b": "***", "long-secret": "***"})
    "KeyError('***') for '***…"
    """
    if secrets:
        pattern, forms = _finder(tuple(secrets.items()))
        text = pattern.sub(lambda match: forms[match[0]], text)
        *cut, rest = text.split("…")
        text = "…".join([*(_without_last_start(part, forms) for part in cut), rest])
    text = _WORD_WITH_AT.sub(lambda word: _IN_AUTHORITY.sub(r"\1***", word[0]), text)
    return _IN_QUERY.sub(r"\1***", text)


@lru_cache(8)
def _finder(secrets: tuple[tuple[str, str], ...]) -> tuple[re.Pattern[str], dict[str, str]]:
    forms = {form: mask for secret, mask in secrets for form in _forms(secret) if form}
    patterns = [
        re.escape(form)
        if len(form) >= _SHORTEST_MASKED_ANYWHERE
        else rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"
        for form in sorted(forms, key=len, reverse=True)
    ]
    return re.compile("|".join(patterns) or "(?!)"), forms


def _forms(secret: str) -> list[str]:
    """A log takes a program's output line by line."""
    lines = [line.strip() for line in secret.splitlines() if len(line) >= _SHORTEST_SUSPECT]
    escaped = [repr(secret)[1:-1], repr(f'"{secret}')[2:-1], json.dumps(secret)[1:-1]]
    return [secret, *escaped, *lines]


def _without_last_start(text: str, forms: Mapping[str, str]) -> str:
    for form, mask in forms.items():
        start = text.rfind(form[:_SHORTEST_START], -len(form))
        if start >= 0 and len(form) > _SHORTEST_START and form.startswith(text[start:]):
            return text[:start] + mask
    return text
