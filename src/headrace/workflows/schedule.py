"""When a workflow is due."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from headrace.flow.errors import UsageError
from headrace.flow.names import closest

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Schedule:
    """
    >>> nightly = Schedule("30 2 * * *", "Europe/Berlin")
    >>> print(nightly.after(datetime(2027, 3, 27, 12, tzinfo=UTC)))  # 02:30 is skipped that night
    2027-03-28 01:00:00+00:00
    """

    cron: str
    timezone: str = "UTC"

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            close = closest(self.timezone, available_timezones()) or "Europe/Berlin"
            raise UsageError(f"no time zone {self.timezone!r}. Did you mean {close!r}?") from None
        try:
            self.after(datetime.now(UTC))
        except (CronSimError, StopIteration) as error:
            reason = str(error).lower() or "it never comes"
            raise UsageError(
                f"{self.cron!r} is no cron schedule ({reason}). "
                "Write minute, hour, day, month and weekday, as in '0 3 * * *'"
            ) from None

    def after(self, moment: datetime) -> datetime:
        # In the hour that a clock repeats, a tick of its first pass can lie behind us.
        return next(tick for tick in self._ticks(moment) if tick > moment)

    def latest(self, since: datetime, until: datetime) -> datetime | None:
        """The last tick after `since` that is due by `until`, without going through them all."""
        if self.after(since) > until:
            return None
        span = timedelta(seconds=1)
        while (tick := self.after(max(since, until - span))) > until:
            span *= 2
        while (following := self.after(tick)) <= until:
            tick = following
        return tick

    def _ticks(self, start: datetime) -> Iterator[datetime]:
        cron = _SHORTHANDS.get(self.cron, self.cron)
        local = start.astimezone(ZoneInfo(self.timezone))
        return (tick.astimezone(UTC) for tick in CronSim(cron, local))

    def __str__(self) -> str:
        return f"{self.cron} {self.timezone}"
