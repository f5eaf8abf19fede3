"""Times and lengths of time as people write them."""

import re
from datetime import UTC, datetime, timedelta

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


def moment_of(given: datetime | timedelta | str, *, ahead: bool) -> datetime:
    """A time, which is local unless it has a zone, or a length of time `ahead` of now or behind it.

    >>> print(moment_of("2027-01-31T03:00+01:00", ahead=True))
    2027-01-31 02:00:00+00:00
    """
    written = str(given)
    try:
        if not isinstance(given, datetime | timedelta):
            is_length = str(given).strip()[-1:].isalpha() and "-" not in str(given)
            given = (
                timedelta(0, seconds_of(given)) if is_length else datetime.fromisoformat(str(given))
            )
        if isinstance(given, timedelta):
            return datetime.now(UTC) + (given if ahead else -given)
        return given.astimezone(UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            f"{written!r} is no time. Write 2027-01-31, 2027-01-31T03:00, or a length such as 2h"
        ) from None
