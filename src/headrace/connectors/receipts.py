"""Receipts for targets that have no place for one. The run keeps them."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.connectors.contract import Loaded
from headrace.flow.context import Context


def kept_by_run(target: str, context: Context) -> Loaded | None:
    counts = context.receipts.find(_occasion(target, context))
    return None if counts is None else Loaded(target=target, **counts)


def keep_in_run(loaded: Loaded, context: Context) -> None:
    context.receipts.keep(_occasion(loaded.target, context), _counts(loaded))


@contextmanager
def replacing(
    file: str, before: str, after: str, loaded: Loaded, context: Context
) -> Iterator[None]:
    """Around a file's commit. A kill on either side of it leaves enough to tell which it was."""
    occasion = _occasion(loaded.target, context)
    context.receipts.announce(occasion, _counts(loaded), file, before, after)
    yield
    keep_in_run(loaded, context)


def _occasion(target: str, context: Context) -> str:
    return f"{context.occasion} into {target}"


def _counts(loaded: Loaded) -> dict[str, int]:
    return {name: count for name, count in vars(loaded).items() if name != "target"}
