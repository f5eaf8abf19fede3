"""What each runner of the composition races does. Run as: composition_runners.py NAME ARGS.

A runner that goes through items writes a checksum of its results and the seconds that they took.
"""

import json
import sys
import time
import zlib
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from operator import attrgetter
from pathlib import Path
from uuid import UUID

SLOW_EVERY, SLOWER, NAP_SECONDS = 50, 40, 0.002
CHAIN = [lambda n: n + 1, lambda n: n * 2, lambda n: n - 3, lambda n: n // 2]


def trivial(number):
    return number + 1


def uneven(number):
    time.sleep(NAP_SECONDS * (SLOWER if number % SLOW_EVERY == 0 else 1))
    return number + 1


def _timed(work, report):
    start = time.perf_counter()
    results = work()
    seconds = time.perf_counter() - start
    with Path(report).open("a") as file:
        print(checksum(results), seconds, file=file)


def checksum(results):
    return zlib.crc32(repr(results).encode())


def headrace_threads(function, threads, items, report):
    import headrace as hr

    step = hr.each(globals()[function], concurrency=int(threads))
    _timed(lambda: list(step.run(iter(range(int(items))))), report)


def streamable_threads(function, threads, items, report):
    from streamable import stream

    mapped = stream(range(int(items))).map(globals()[function], concurrency=int(threads))
    _timed(lambda: list(mapped), report)


def headrace_chain(container, items, report):
    import headrace as hr

    step = hr.each(CHAIN[0])
    for function in CHAIN[1:]:
        step >>= hr.each(function)
    numbers = list(range(int(items)))
    _timed(
        lambda: list(step.run(iter(numbers))) if container == "iterator" else step.run(numbers),
        report,
    )


def map_chain(container, items, report):
    numbers = list(range(int(items)))
    for function in CHAIN:
        numbers = map(function, numbers)
    _timed(lambda: list(numbers), report)


@dataclass
class Order:
    id: int
    customer_id: int
    quantity: int
    token: UUID
    email: str
    status: str
    note: str | None
    amount: Decimal
    score: float
    active: bool
    ordered_on: date
    created_at: datetime
    updated_at: datetime
    attributes: dict


@dataclass
class Priced(Order):
    total: Decimal
    domain: str


_values_of_order = attrgetter(*Order.__dataclass_fields__)
_values_of_priced = attrgetter(*Priced.__dataclass_fields__)


def priced(order: Order) -> Priced:
    total, domain = order.amount * order.quantity, order.email.partition("@")[2]
    return Priced(*_values_of_order(order), total, domain)


def headrace_rows(source, target):
    import headrace as hr

    (hr.read(source) >> hr.each(priced) >> hr.write(target)).run(record=True)


def petl_rows(source, target):
    """One `rowmap` that does it all, which is faster than `convert` and `addfield`."""
    import petl

    def row_of(row):
        id, customer, quantity, token, email, status, note, amount, score, active, *rest = row
        day, created, updated, attributes = rest
        order = Order(
            *(int(id), int(customer), int(quantity), UUID(token), email, status, note or None),
            *(Decimal(amount), float(score), active == "t", date.fromisoformat(day)),
            *(datetime.fromisoformat(created), datetime.fromisoformat(updated)),
            json.loads(attributes),
        )
        result = priced(order)
        result.attributes = json.dumps(result.attributes)
        return _values_of_priced(result)

    header = list(Priced.__dataclass_fields__)
    petl.fromcsv(source).rowmap(row_of, header, failonerror=True).tocsv(target)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
