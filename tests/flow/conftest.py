import threading

import pytest


@pytest.fixture(autouse=True)
def _no_thread_is_left_behind():
    yield
    # A function that a timeout gave up on ends by itself, once its test lets it.
    for thread in threading.enumerate():
        if thread.name == "headrace-timed":
            thread.join(30)
    assert [t.name for t in threading.enumerate() if t.name.startswith("headrace")] == []
