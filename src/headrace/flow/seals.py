"""Telling later whether a secret is still the same, without keeping it."""

import os
from hashlib import scrypt

_SALT_BYTES = 16


def seal(secret: str, like: str | None = None) -> str:
    """A salt, and a hash that is too slow to guess the secret by. `like` lends its salt.

    >>> kept = seal("s3cret")
    >>> kept == seal("s3cret", like=kept), kept == seal("other", like=kept), kept == seal("s3cret")
    (True, False, False)
    """
    salt = bytes.fromhex(like.partition(":")[0]) if like else os.urandom(_SALT_BYTES)
    return f"{salt.hex()}:{scrypt(secret.encode(), salt=salt, n=2**14, r=8, p=1, dklen=16).hex()}"
