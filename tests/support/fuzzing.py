"""Inputs that are nearly right, and what any parser of ours owes them."""

import os
import signal
from contextlib import contextmanager

from hypothesis import given, settings
from hypothesis import strategies as st

import headrace as hr

_TIMES = int(os.environ.get("TORTURE_FUZZ", "1"))
_CPU_SECONDS = 20


def fuzz(examples, *strategies):
    """`TORTURE_FUZZ=100` tries a hundred times as many, and new ones each time."""
    own = settings(max_examples=examples * _TIMES, derandomize=_TIMES == 1)
    return lambda test: own(given(*strategies)(test))


def soup(*words, most=12):
    return st.lists(st.sampled_from(words), max_size=most).map("".join)


@st.composite
def damaged(draw, texts, *words):
    """One of the texts, with up to three places cut out or written over."""
    text = draw(texts)
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(text)))
        end = start + draw(st.sampled_from([0, 1, 2, 8]))
        text = text[:start] + draw(st.sampled_from(["", *words])) + text[end:]
    return text


class Refused:
    """Stands for a result, where there was an error that is written for the user."""


def outcome(parse, *arguments, **options):
    """The result, or `Refused`. Any other error goes on, also from inside a step."""
    try:
        with _no_hang():
            return parse(*arguments, **options)
    except hr.HeadraceError as error:
        if isinstance(error, hr.StepError) and not isinstance(error.__cause__, hr.HeadraceError):
            raise
        return Refused


class _Hang(BaseException):
    pass


@contextmanager
def _no_hang():
    def stop(*_):
        raise _Hang

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
