"""Keeps Python's cycle collector from going over each batch of rows again and again."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# More objects than a batch makes. At the default of 700, collecting takes a third of the time.
_THRESHOLD = 200_000

_lock = threading.RLock()
_saved: list[int] = []


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Cycles are still freed, only later. The last to leave restores the threshold."""
    with _lock:
        _saved.append(gc.get_threshold()[0])
        if 0 < _saved[-1] < _THRESHOLD:
            gc.set_threshold(_THRESHOLD)
    try:
        yield
    finally:
        with _lock:
            threshold = _saved.pop()
            if gc.get_threshold()[0] == _THRESHOLD:
                gc.set_threshold(threshold)
