"""Keeping passwords and values from the environment out of messages and records."""

import os
import re
from collections.abc import Mapping
from urllib.parse import unquote

# Greedy up to the last "@", since people paste passwords that hold "@" and "/" unescaped.
_IN_AUTHORITY = re.compile(r"(:/+[^\s:/]*:)(\S*)(?=@)")
_IN_ONE_URL = re.compile(r"(:/+[^:/]*:)(.*)(?=@)", re.DOTALL)
_IN_QUERY = re.compile(r"((?:password|passwd|pwd|secret|token)=)([^\s&]+)", re.IGNORECASE)

SECRET_NAME = r"(?:password|passwd|passphrase|secret|token|(?:api|access|account|private)[_-]?key)"
_SECRET_VARIABLE = re.compile(rf"{SECRET_NAME}(?:$|_)|_PASS$|_PWD$", re.IGNORECASE)
_SHORTEST_KEY = 16
# A shorter value under such a name is a switch or a count, such as TOKEN_LIMIT=10000.
_SHORTEST_IN_ENVIRONMENT = 6

# A shorter secret is masked only as a whole word, or it would garble the message around it.
_SHORTEST_MASKED_ANYWHERE = 12


def without_password(url: str) -> str:
    """
    >>> without_password("postgresql://ann:s3cret@db/shop?sslpassword=x")
    'postgresql://ann:***@db/shop?sslpassword=***'
    """
    return _IN_QUERY.sub(r"\1***", _IN_ONE_URL.sub(r"\1***", url))


def passwords_in(text: str) -> dict[str, str]:
    """The passwords in a URL, each with the mask that stands for it."""
    found = [match[2] for pattern in (_IN_ONE_URL, _IN_QUERY) for match in pattern.finditer(text)]
    return {form: "***" for password in found for form in (password, unquote(password))}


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
