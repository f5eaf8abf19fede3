"""Keeping passwords and values from the environment out of messages and records."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

# Greedy up to the last "@", since people paste passwords that hold "@" and "/" unescaped.
_IN_AUTHORITY = re.compile(r"(://[^\s:/]*:)(\S*)(?=@)")
_IN_QUERY = re.compile(r"((?:password|passwd|pwd|secret|token)=)([^\s&]+)", re.IGNORECASE)

# A shorter secret is masked only as a whole word, or it would garble the message around it.
_SHORTEST_MASKED_ANYWHERE = 6


def without_password(text: str) -> str:
    """
    >>> without_password("postgresql://ann:s3cret@db/shop?sslpassword=x")
    'postgresql://ann:***@db/shop?sslpassword=***'
    """
    return _IN_QUERY.sub(r"\1***", _IN_AUTHORITY.sub(r"\1***", text))


def passwords_in(text: str) -> dict[str, str]:
    """The passwords of the URLs in `text`, each with the mask that stands for it."""
    found = [match[2] for pattern in (_IN_AUTHORITY, _IN_QUERY) for match in pattern.finditer(text)]
    return {form: "***" for password in found for form in (password, unquote(password))}


def masked(text: str, secrets: Mapping[str, str]) -> str:
    """Replace each secret in `text` with its mask."""
    patterns = [
        re.escape(secret)
        if len(secret) >= _SHORTEST_MASKED_ANYWHERE
        else rf"(?<!\w){re.escape(secret)}(?!\w)"
        for secret in sorted(filter(None, secrets), key=len, reverse=True)
    ]
    if patterns:
        text = re.sub("|".join(patterns), lambda match: secrets[match[0]], text)
    return without_password(text)
