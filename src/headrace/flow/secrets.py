"""Keeping passwords and values from the environment out of messages and records."""

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, quote_plus, unquote

# Greedy up to the last "@", since people paste passwords that hold "@" and "/" unescaped.
_IN_AUTHORITY = re.compile(r"(:/+[^\s:/]*:)(\S*)(?=@)")
_IN_ONE_URL = re.compile(r"(:/+[^:/]*:)(.*)(?=@)", re.DOTALL)
_IN_QUERY = re.compile(r"((?:password|passwd|pwd|secret|token)=)([^\s&]+)", re.IGNORECASE)
# On the web a key may go by any name, or stand as the user.
_WEB = re.compile(r"https?://(?:([^/?#]*)@)?[^?#]*(.*)", re.IGNORECASE | re.DOTALL)
_PAIR = re.compile(r"([^?&#=]*=)[^&]+")

SECRET_NAME = r"(?:password|passwd|passphrase|secret|token|(?:api|access|account|private)[_-]?key)"
_SECRET_VARIABLE = re.compile(rf"{SECRET_NAME}(?:$|_)|_PASS$|_PWD$", re.IGNORECASE)
_CREDENTIAL = re.compile(
    rf".*(?:{SECRET_NAME}|secret[_-]?key|signature)|key|sig|auth|appid|pass|pwd|x-(?:amz|goog)-.*",
    re.IGNORECASE,
)
_SUSPECT = re.compile("auth|cookie|credential|key|token|secret|pass|sig|session", re.IGNORECASE)
_SHORTEST_SUSPECT = 8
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
    return _IN_QUERY.sub(r"\1***", _IN_ONE_URL.sub(r"\1***", url))


def passwords_in(text: str) -> dict[str, str]:
    """The passwords in a URL, each with the mask that stands for it."""
    found = [match[2] for pattern in (_IN_ONE_URL, _IN_QUERY) for match in pattern.finditer(text)]
    parts = {}
    if web := _WEB.search(text):
        parts = {pair[0]: f"{pair[1]}***" for pair in _PAIR.finditer(web[2])}
        parts |= {web[1]: "***"} if web[1] else {}
    return parts | {form: "***" for password in found for form in (password, unquote(password))}


def is_credential(name: str) -> bool:
    """Whether a parameter or a setting of this name only grants access, and selects nothing."""
    return bool(_CREDENTIAL.fullmatch(name))


def may_be_secret(name: str, value: str) -> bool:
    return is_credential(name) or (len(value) >= _SHORTEST_SUSPECT and bool(_SUSPECT.search(name)))


def masks(secrets: Iterable[str]) -> dict[str, str]:
    """Each secret, also as a URL spells it, with its mask."""
    texts = filter(None, (secret.strip() for secret in secrets))
    return {form: "***" for text in texts for form in (text, quote(text, ""), quote_plus(text))}


def secrets_in_environment() -> dict[str, str]:
    """Those that a user's function may have read by itself, and may quote in an error."""
    found: dict[str, str] = {}
    for name, value in os.environ.items():
        if "://" in value:
            found |= passwords_in(value)
        if _SECRET_VARIABLE.search(name) or (name.endswith("KEY") and len(value) >= _SHORTEST_KEY):
            found[value] = f"${{env.{name}}}"
    return {text: mask for text, mask in found.items() if len(text) >= _SHORTEST_IN_ENVIRONMENT}


def masked(text: str, secrets: Mapping[str, str]) -> str:
    """Replace each secret in `text` with its mask."""
    patterns = [
        re.escape(secret)
        if len(secret) >= _SHORTEST_MASKED_ANYWHERE
        else rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
        for secret in sorted(filter(None, secrets), key=len, reverse=True)
    ]
    if patterns:
        text = re.sub("|".join(patterns), lambda match: secrets[match[0]], text)
    return _IN_QUERY.sub(r"\1***", _IN_AUTHORITY.sub(r"\1***", text))
