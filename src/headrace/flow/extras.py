"""The error for a library that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.flow.errors import UsageError


def missing_extra(extra: str, what: str) -> UsageError:
    return UsageError(
        f"{what} needs the {extra} extra. Install it from Headrace's folder with: "
        f'pip install ".[{extra}]", or with the path of its wheel for the dot'
    )


@contextmanager
def needing(extra: str, what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise missing_extra(extra, what) from None
