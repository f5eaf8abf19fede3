import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

import headrace as hr
from headrace.runs.commands import Cancel
from headrace.runs.store import open_store
from headrace.runs.workers.catalog import Entry
from headrace.runs.workers.scheduler import Scheduler
from headrace.workflows.header import Header
from headrace.workflows.schedule import Schedule
from tests.support.runs import runs


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def ticks(schedule, start, count):
    moment = utc(start)
    return [f"{(moment := schedule.after(moment)):%d %H:%M}" for _ in range(count)]


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "2027-03-26T12:00", ["27 01:30", "28 01:00", "29 00:30"]),
        ("30 2 * * *", "2027-10-29T12:00", ["30 00:30", "31 00:30", "01 01:30"]),
        ("30 2 * * *", "2027-10-31T01:10", ["01 01:30"]),
        ("0,30 2,3 * * *", "2027-03-28T00:00", ["28 01:00", "28 01:30", "29 00:00"]),
        ("@hourly", "2027-10-30T23:30", ["31 00:00", "31 01:00", "31 02:00"]),
    ],
)
def test_ticks_across_daylight_saving(cron, start, expected):
    assert ticks(Schedule(cron, "Europe/Berlin"), start, len(expected)) == expected


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "America/Santiago"])
def test_a_daily_job_runs_once_on_each_day_however_the_worker_looks(zone):
    chance = random.Random(zone)
    for hour in (0, 1, 2, 23):
        schedule, last = Schedule(f"15 {hour} * * *", zone), utc("2027-01-01")
        moment, days = last, []
        while moment.year == 2027:
            moment += timedelta(minutes=chance.randrange(1, 900))
            if tick := schedule.latest(last, moment):
                assert last < tick <= moment
                days.append((last := tick).astimezone(ZoneInfo(zone)).toordinal())
        assert days == list(range(days[0], days[0] + len(days))) and len(days) >= 364


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["0 3 * *"], "wrong number of fields"),
        (["0 0 31 2 *"], "no cron schedule"),
        (["0 3 * * *", "Europe/Berln"], "Did you mean 'Europe/Berlin'"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(hr.UsageError, match=message):
        Schedule(*arguments)


def test_a_tick_fires_once_and_one_makes_up_for_all_that_were_missed(store):
    def entry(cron):
        return Entry(Path("a.yaml").absolute(), Header(name="a", schedule=Schedule(cron)))

    def fired_at(moment, cron="0 * * * *"):
        def look(_):
            with open_store() as own:
                Scheduler(own).forget_others("a", entry(cron))
                Scheduler(own).tick("a", entry(cron), utc(moment))

        with ThreadPoolExecutor(4) as workers:
            list(workers.map(look, range(4)))
        return [f"{run.due_at:%d %H:%M}" for run in runs(status="pending")]

    assert fired_at("2026-01-01T10:30") == []
    assert fired_at("2026-01-01T11:00") == ["01 11:00"]
    assert fired_at("2026-01-01T12:00") == ["01 11:00"]
    hr.dispatch(Cancel(runs()[0].id))
    assert fired_at("2026-01-01T12:59") == []
    assert fired_at("2026-06-09T07:20") == ["09 07:00"]
    hr.dispatch(Cancel(runs()[0].id))
    assert fired_at("2026-06-09T09:20", "10 * * * *") == []
    assert fired_at("2026-06-09T11:20") == []
