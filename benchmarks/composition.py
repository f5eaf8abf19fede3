"""The races of `each`: against streamable, the built-in `map`, and petl."""

import csv
import json
import random
import statistics
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import zip_longest
from pathlib import Path
from uuid import UUID

from benchmarks.composition_runners import CHAIN, Order, checksum, priced
from benchmarks.racing import Runner, race

RUNNERS = Path(__file__).with_name("composition_runners.py")
UNEVEN_ITEMS = 2_500

_READERS = {
    bool: lambda text: text.lower() in ("t", "true"),
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
    dict: json.loads,
    str | None: lambda text: text or None,
}


def races(peers_python, folder: Path, rows: int, rounds: int) -> list[bool]:
    threads = {
        "headrace": [sys.executable, RUNNERS, "headrace_threads"],
        "streamable": [peers_python, RUNNERS, "streamable_threads"],
    }
    chains = {
        "map": [sys.executable, RUNNERS, "map_chain"],
        "headrace": [sys.executable, RUNNERS, "headrace_chain"],
    }
    chained = range(rows * 3)
    for function in CHAIN:
        chained = list(map(function, chained))
    on_items = partial(_on_items, folder, rounds)
    return [
        on_items("each, 8 threads", threads, ["trivial", 8], list(range(1, rows + 1))),
        on_items(
            "each, 16 threads, 1 item in 50 is 40 times slower",
            threads,
            ["uneven", 16],
            list(range(1, UNEVEN_ITEMS + 1)),
        ),
        on_items("four of each in a row, on a list", chains, ["list"], chained),
        on_items("four of each in a row, on an iterator", chains, ["iterator"], chained),
        _on_rows(peers_python, folder, rows, rounds),
    ]


def _on_items(folder, rounds, title, commands, arguments, expected):
    def column(name, position):
        return [line.split()[position] for line in reports[name].read_text().splitlines()]

    reports = {name: folder / f"{name}.report" for name in commands}
    runners = []
    for name, command in commands.items():
        reports[name].write_text("")
        is_right = partial(lambda name: column(name, 0) == [str(checksum(expected))], name)
        runners.append(Runner(name, [*command, *arguments, len(expected), reports[name]], is_right))
    passed = race(f"{title}: {len(expected):,} items", runners, rounds)
    if all(runner.seconds for runner in runners):
        inner = {name: statistics.median(map(float, column(name, 1))) for name in commands}
        for name, seconds in inner.items():
            ratio, each = seconds / inner[runners[0].name], seconds / len(expected) * 1e6
            print(
                f"  {name + ', items alone':24}{seconds:7.2f} s {ratio:6.2f}x {each:9.2f} µs each"
            )
    return passed


def _on_rows(peers_python, folder, rows, rounds):
    source, target = folder / "orders.csv", folder / "priced.csv"
    _write_orders(source, rows)
    is_right = partial(_is_priced, source, target)
    runners = [
        Runner("headrace", [sys.executable, RUNNERS, "headrace_rows", source, target], is_right),
        Runner("petl", [peers_python, RUNNERS, "petl_rows", source, target], is_right),
    ]
    size = f"{rows:,} rows, {source.stat().st_size / 1e6:,.0f} MB"
    title = f"A function on typed rows, CSV to CSV: {size}"
    passed = race(title, runners, rounds, lambda: target.unlink(missing_ok=True))
    source.unlink()
    target.unlink(missing_ok=True)
    return passed


def _write_orders(path, rows):
    """The 14 mixed columns of the other races, spelled as Postgres spells them."""
    chance, start = random.Random(0), datetime(2020, 1, 1, tzinfo=UTC)
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Order.__dataclass_fields__)
        for n in range(1, rows + 1):
            moments = [start + timedelta(chance.random() * 1500), start + timedelta(1461, n)]
            writer.writerow(
                [
                    *(n, chance.randrange(100_000), chance.randrange(20)),
                    *(UUID(int=chance.getrandbits(128)), f"user{n}@example.com"),
                    ["new", "paid", "shipped", "returned"][n % 4],
                    f"Left at the door, {chance.getrandbits(128):032x}" if n % 10 else None,
                    *(Decimal(chance.randrange(10**6)).scaleb(-2), chance.random() * 100),
                    *("f" if n % 3 else "t", start.date() + timedelta(n % 1500)),
                    *(str(moment).removesuffix(":00") for moment in moments),
                    json.dumps({"a": n % 100, "tag": f"t{n % 7}"}),
                ]
            )


def _is_priced(source, target):
    def typed(path, kind):
        hints = {name: field.type for name, field in kind.__dataclass_fields__.items()}
        with path.open(newline="") as file:
            for row in csv.DictReader(file):
                yield kind(**{n: _READERS.get(hints[n], hints[n])(text) for n, text in row.items()})

    expected = map(priced, typed(source, Order))
    found = typed(target, priced.__annotations__["return"])
    return all(one == other for one, other in zip_longest(expected, found))
