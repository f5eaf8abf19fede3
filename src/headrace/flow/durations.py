"""Lengths of time as people write them."""

import re

from headrace.flow.errors import UsageError

_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def seconds_of(duration: str) -> float:
    """
    >>> seconds_of("90s"), seconds_of("1.5h")
    (90.0, 5400.0)
    """
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(ms|[smhd]|)", duration.strip())
    if not found:
        raise UsageError(f"{duration!r} is no length of time. Write it as 500ms, 5s, 10m, 1h or 7d")
    return float(found[1]) * _SECONDS[found[2]]
