"""Stops a retry whose steps are not those that committed, as after an edit or in another branch.

A receipt is known by its step. Another step would find none, and do the same work again.
"""

from threading import Lock

from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError


def note_commit(target: str, context: Context) -> None:
    """Also of one that this attempt skips."""
    if context.receipts.outlive_the_process:
        with context.session.once("commits", Lock):
            steps = {**_steps(target, context), context.state.name: context.run.attempt}
            context.receipts.keep(_occasion(target, context), steps)


def refuse_if_stranger(target: str, context: Context) -> None:
    """Before work that has no receipt: all earlier commits there must have been come by again."""
    for step, attempt in _steps(target, context).items() if context.run.attempt > 1 else ():
        if attempt < context.run.attempt and step != context.state.name:
            raise HeadraceError(
                f"in an earlier attempt the step {step!r} committed to {target}, and this one "
                "could repeat that. Look at the target, and start a new run"
            )


def _steps(target: str, context: Context) -> dict[str, int]:
    return dict(context.receipts.find(_occasion(target, context)) or {})


def _occasion(target: str, context: Context) -> str:
    """A slice with a checkpoint has its own, since a retry does not come by it again."""
    return f"{context.receipts.owner} commits to {target}"
