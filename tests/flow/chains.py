"""Read by mypy and pyright, and never run. Each must reject exactly the lines marked `wrong`."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import assert_type

import headrace as hr


@dataclass
class Order:
    id: int


def numbers(text: str) -> list[int]:
    return [int(word) for word in text.split()]


def half(number: int) -> float:
    return number / 2


def shown(number: float, context: hr.Context) -> str:
    return str(number)


async def fetched(number: int) -> bytes:
    return bytes(number)


def maybe(number: int) -> str | None:
    return None


def total(some: list[int]) -> int:
    return sum(some)


def mean(some: list[float]) -> float:
    return sum(some) / len(some)


def is_even(number: int) -> bool:
    return not number % 2


def same(order: Order) -> Order:
    return order


@hr.step
def pair(number: int) -> tuple[int, ...]:
    return number, number


@hr.step(name="lazy")
def counted(number: int) -> Iterator[int]:
    yield number


@hr.step
async def ticks(number: int) -> AsyncIterator[int]:
    yield number


@hr.step
def source() -> set[int]:
    return {1}


parse = hr.step(numbers)


def followed() -> object:
    assert_type((parse >> hr.each(half)).run("1 2"), list[float])
    assert_type((parse >> hr.each(half, concurrency=4).retry(3) >> mean >> shown).run("1"), str)
    assert_type((parse >> hr.each(half) >> hr.each(shown)).run("1"), list[str])
    assert_type((parse >> (hr.each(half) >> hr.each(shown))).run("1"), list[str])
    assert_type((numbers >> hr.each(half)).run("1"), list[float])
    assert_type((parse >> hr.each(fetched)).run("1"), list[bytes])
    assert_type((parse >> total >> fetched).timeout(1).run("1"), bytes)
    assert_type((parse >> hr.collect_each(maybe)).run("1"), list[str])
    assert_type((parse >> hr.filter_each(is_even)).run("1"), list[int])
    assert_type((parse >> hr.each_slice(2, total)).run("1"), list[int])
    assert_type((pair >> hr.each(half)).run(1), tuple[float, ...])
    assert_type((source >> hr.each(half)).run(), set[float])
    assert_type((counted >> hr.each(half)).run(1), Iterator[float])
    assert_type((ticks >> hr.each(half)).run(1), AsyncIterator[float])
    assert_type(hr.each(half).run([1]), list[float])
    assert_type(hr.each(hr.each(half)).run([[1]]), list[list[float]])
    assert_type((hr.each(half) >> mean).run([1]), float)
    assert_type(next((parse >> hr.each(half)).stream("1")), float)
    assert_type(parse.attempt("1").value, list[int])
    assert_type(parse.start("1").result(), list[int])
    assert_type(
        hr.fanout(half, pair, hr.step(fetched)).run(1), tuple[float, tuple[int, ...], bytes]
    )
    assert_type(hr.split(half, numbers).run((1, "1")), tuple[float, list[int]])
    wide = hr.fanout(half, half, half, half, half, half, half, maybe).run(1)
    assert_type(wide[7], str | None)
    assert_type(hr.fanout(*[half] * 20).run(1), tuple[float, ...])
    assert_type(hr.split(half, half, half, half, numbers).run((1, 1, 1, 1, "1"))[4], list[int])
    assert_type(hr.route(half, numbers).run(1), float | list[int])
    assert_type(hr.route(half, otherwise=repr).run(None), float | str)
    assert_type((parse >> (lambda some: len(some))).run("1"), int)
    assert_type((parse >> hr.each_slice(2, total, checkpoint="a")).run("1"), list[int])
    assert_type((parse >> hr.store("a") >> hr.each(half)).run("1"), list[float])
    assert_type((parse >> hr.store("a", returns="count")).run("1"), int)
    assert_type(hr.sequence(half, pair).run(1), tuple[int, ...])
    assert_type(hr.when(is_even, fetched).run(1), int | bytes)
    assert_type(hr.when(is_even, fetched).otherwise(maybe).run(1), bytes | str | None)
    assert_type(hr.stage("s", numbers, convert=half).run("1").converted, list[float])
    assert_type((hr.read("a.csv") >> hr.each(same) >> hr.write("b.csv")).run().rows, int)
    assert_type((hr.read("a.csv") >> hr.each(same)).run(), hr.Table)
    assert_type(hr.fanout(hr.write("a.csv"), hr.write("b.csv")).run()[1], hr.Loaded)

    untyped: object = parse >> hr.each(lambda n: n + 1) >> (lambda some: some[0])
    untyped = hr.step(lambda n: n + 1) >> hr.when(lambda n: n > 1, lambda n: n + 1)
    untyped = parse >> hr.filter_each(lambda n: n > 1) >> hr.collect_each(lambda n: n + 1)
    untyped = parse >> hr.each_slice(2, lambda some: some[0] + 1)
    untyped = hr.fanout(lambda n: n + 1, lambda n: n - 1) >> hr.split(lambda n: n + 1, half)
    untyped = hr.stage("s", lambda n: n + 1, convert=lambda n: n + 1)
    untyped = hr.choose(lambda n: half if n > 1 else maybe)
    untyped = hr.fanout(half, fetched, hr.each(half))

    untyped = parse >> half  # wrong
    untyped = parse >> pair  # wrong
    untyped = parse >> hr.each(numbers)  # wrong
    untyped = parse >> hr.each(numbers).retry(3)  # wrong
    untyped = parse >> total >> hr.each(half)  # wrong
    untyped = parse >> hr.each(half) >> total  # wrong
    untyped = parse >> hr.write("a.csv")  # wrong
    untyped = hr.each(half) >> hr.each(numbers)  # wrong
    untyped = hr.each(half, concurrency="4")  # wrong
    parse.run(1)  # wrong
    hr.route(half, numbers).run(b"")  # wrong
    return untyped
