"""SIGTERM stops a command as Ctrl-C does, and within a limit."""

import os
import signal
import time
from _thread import start_new_thread
from contextlib import suppress

GRACE_SECONDS = 25
INTERRUPTED = 130


def stop_on_sigterm() -> None:
    def stop(*_: object) -> None:
        start_new_thread(_leave_at_last, ())  # `threading` takes locks, which a handler must not
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, stop)


def _leave_at_last() -> None:
    """Tidying up may wait for a server that is stuck. Each load is safe against a kill."""
    time.sleep(GRACE_SECONDS)
    with suppress(OSError):
        os.write(2, f"Stopped without tidying up, which took over {GRACE_SECONDS} s.\n".encode())
    os._exit(INTERRUPTED)
