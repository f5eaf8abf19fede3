"""The error for a library that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.flow.errors import UsageError


@contextmanager
def needing(extra: str, what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise UsageError(
            f"{what} needs the {extra} extra. Install it from Headrace's folder with: "
            f'pip install ".[{extra}]"'
        ) from None
