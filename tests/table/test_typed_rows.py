import enum
import io
import random
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, NotRequired, TypedDict
from uuid import UUID

import msgspec
import pyarrow as pa
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.table.rows.moments import moments


def rows_of(text, kind):
    return list(hr.read(io.StringIO(text), format="csv", schema=kind).run().rows())


def as_csv(step):
    (step >> hr.write(out := io.StringIO(), format="csv")).run()
    return out.getvalue()


@dataclass
class AsDataclass:
    zip: Annotated[str, hr.Column("Zip Code")]
    price: Decimal
    count: int = 1


class AsNamedTuple(NamedTuple):
    zip: Annotated[str, hr.Column("Zip Code")]
    price: Decimal
    count: int = 1


class AsTypedDict(TypedDict):
    zip: Annotated[str, hr.Column("Zip Code")]
    price: Decimal
    count: NotRequired[int]


class AsStruct(msgspec.Struct, kw_only=True):
    zip: str = msgspec.field(name="Zip Code")
    price: Decimal
    count: int = 1


class AsModel(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(validate_by_name=True)
    zip: str = pydantic.Field(alias="Zip Code")
    price: Decimal
    count: int = 1


@pytest.mark.parametrize("kind", [AsDataclass, AsNamedTuple, AsTypedDict, AsStruct, AsModel])
def test_each_kind_of_class_is_read_given_and_written(kind):
    text = "Zip Code,price,count\n10115,12.50,\n20095,3,7\n"
    expected = [kind(zip="10115", price=Decimal("12.50")), kind(zip="20095", price=3, count=7)]
    assert rows_of(text, kind) == expected
    seen = []

    def same(row: kind) -> kind:
        seen.append(row)
        return row

    written = as_csv(hr.read(io.StringIO(text), format="csv") >> hr.each(same))
    assert seen == expected
    assert written == text.replace("12.50,", "12.50," if kind is AsTypedDict else "12.50,1")


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass(frozen=True)
class Money:
    cents: int

    @classmethod
    def from_column(cls, text):
        return cls(int(text.removesuffix(" ct")))

    def to_column(self):
        return f"{self.cents} ct"


@dataclass
class Address:
    city: str
    zip: str | None


@dataclass
class Line:
    sku: str
    count: int


@dataclass
class Everything:
    id: Annotated[int, hr.Column(type="int32")]
    token: UUID
    amount: Decimal
    share: float
    paid: bool
    day: Annotated[date, hr.Column(type="date('%d.%m.%Y')")]
    at: datetime
    local: datetime | None
    clock: time
    took: timedelta
    blob: bytes
    colour: Colour
    size: Literal[1, 2]
    fee: Money
    file: Annotated[Path, hr.Column(parse=Path, format=str)]
    home: Address
    work: Annotated[Address | None, hr.Column(prefix="w_")]
    tags: Annotated[list[str], hr.Column("tag", spread=2)]
    lines: Annotated[list[Line], hr.Column(spread=2)]
    history: list[Line]
    extra: dict[str, int] | None
    cache: Annotated[dict, hr.Column(skip=True)] = field(default_factory=dict)


def everything(n):
    return Everything(
        *(n, UUID(int=n), Decimal("12.50") * n, n / 3, bool(n), date(2024, 2, 1 + n)),
        datetime(2024, 1, 1, 1, 1, 1, n, UTC),
        datetime(2024, 1, 1) if n else None,
        *(time(3, n), timedelta(hours=30, microseconds=n), bytes([n, 255]), Colour.RED, 2),
        *(Money(n), Path("a/b"), Address("Ulm", "00501"), Address("Jena", None) if n else None),
        *(["7", "x"][:n], [Line("a", 1)] * n, [Line("b", 2)] * n, {"k": n} if n else None),
    )


@pytest.mark.parametrize(
    ("arrow", "per_day"),
    [
        (pa.date32(), 1),
        (pa.timestamp("s"), 86_400),
        (pa.timestamp("us"), 86_400 * 10**6),
        (pa.timestamp("ms", "UTC"), 86_400 * 10**3),
        (pa.timestamp("us", "UTC"), 86_400 * 10**6),
    ],
)
def test_dates_and_timestamps_become_the_values_that_arrow_gives(arrow, per_day):
    chance, least, end = random.Random(0), -719_162 * per_day, 2_932_897 * per_day
    ticks = [0, least, end - 1, -1, None, *(chance.randrange(least, end) for _ in range(200))]
    array = pa.array(ticks, arrow)[1:]
    assert moments(array) == array.to_pylist()
    assert moments(array[:0]) == []
    with pytest.raises(ValueError, match="outside the years"):
        moments(pa.array([end], arrow))


def test_typed_rows_round_trip(target):
    rows = [everything(n) for n in range(3)]
    (hr.read(rows) >> hr.write(target.location, **target.options)).run()
    back = hr.read(target.location, **target.options, schema=Everything).run()
    assert sorted(back.rows(), key=lambda row: row.id) == rows
    assert back.schema.names[15:25] == [
        *("home_city", "home_zip", "w_city", "w_zip", "tag_1", "tag_2"),
        *("lines_1_sku", "lines_1_count", "lines_2_sku", "lines_2_count"),
    ]


@dataclass
class Sample:
    number: int | None
    text: str | None
    amount: Decimal | None
    share: float | None
    at: datetime | None


@given(
    st.lists(
        st.builds(
            Sample,
            st.none() | st.integers(-(2**63), 2**63 - 1),
            st.none() | st.text(st.characters(codec="utf-8")),
            st.none() | st.decimals(-(10**20), 10**20, places=5),
            st.none() | st.floats(allow_nan=False),
            st.none() | st.datetimes(timezones=st.just(UTC)),
        ).filter(lambda row: row != Sample(*[None] * 5)),  # CSV takes that for a blank line
        min_size=1,
    )
)
def test_any_values_round_trip_through_csv(rows):
    assert rows_of(as_csv(hr.read(iter(rows))), Sample) == rows


@pytest.mark.parametrize(
    ("hint", "good", "bad", "message"),
    [
        (int, "3", "3.7", "'3.7' would be rounded"),
        (int, "3", "9223372036854775808", "out of range"),
        (Annotated[int, hr.Column(type="int16")], "3", "40000", "'40000' is out of range"),
        (Annotated[int, msgspec.Meta(ge=0)], "3", "-1", "-1 is refused.*>= 0"),
        (Annotated[Decimal, hr.Column(type="decimal(4,2)")], "1.25", "1.255", "rounded"),
        (int, "3", "", "it is empty, and Row.v needs a value"),
        (bool, "yes", "maybe", "neither true nor false"),
        (date, "2024-02-29", "2023-02-29", "not a day"),
        (datetime, "2024-01-01 00:00:00", "2024-01-01 00:00:00.123456789", "rounded"),
        (Colour, "red", "green", "none of 'red', 'blue'"),
        (Money, "3 ct", "3 €", "'3 €' is refused: ValueError"),
        (list[int], "[1]", "[1.5]", "does not fit its field"),
    ],
)
def test_a_bad_value_is_named_with_its_line(hint, good, bad, message):
    row = dataclass(type("Row", (), {"__annotations__": {"id": int, "v": hint}}))
    with pytest.raises(hr.StepError, match=f"'read' failed: .*line 3, column 'v': .*{message}"):
        rows_of(f"id,v\n1,{good}\n2,{bad}\n", row)


def test_a_models_own_checks_and_types_hold():
    class Login(pydantic.BaseModel):
        age: int = pydantic.Field(ge=0)
        password: pydantic.SecretStr

    [login] = rows_of("age,password\n1,007\n", Login)
    assert as_csv(hr.read([login])) == "age,password\n1,007\n"
    with pytest.raises(hr.StepError, match="line 3: it is no valid Login: age: Input should be"):
        rows_of("age,password\n1,a\n-1,b\n", Login)


def test_a_nested_row_may_come_as_json_and_other_columns_are_noted():
    class Person(NamedTuple):
        home: Address

    line = io.StringIO('{"home": {"city": "Ulm", "zip": null}, "age": 3}\n')
    outcome = hr.read(line, format="jsonl", schema=Person).attempt()
    assert list(outcome.value.rows()) == [Person(Address("Ulm", None))]
    assert outcome.run.notices == ["Person has no field for 'age': left out"]


def test_what_does_not_fit_the_columns_is_refused():
    class Tagged(NamedTuple):
        tag: Annotated[list[str], hr.Column(spread=2)]

    with pytest.raises(hr.StepError, match="row 1, column 'tag': .* no list of at most 2"):
        hr.read([Tagged(["a", "b", "c"])]).run()
    with pytest.raises(hr.StepError, match="'tag_3' would be lost"):
        rows_of("tag_1,tag_2,tag_3\na,b,c\n", Tagged)
    with pytest.raises(hr.StepError, match="column 'tag_1': it is empty"):
        rows_of("tag_1,tag_2\n,b\n", Tagged)
    with pytest.raises(hr.StepError, match="no column 'city'.*Address.city. Did you mean 'cty'"):
        rows_of("cty,zip\na,b\n", Address)


@dataclass
class Tree:
    children: "list[Tree]"


@dataclass
class Clash:
    home: Address
    home_city: str


@dataclass
class Unknown:
    value: complex


@dataclass
class Skipped:
    value: Annotated[int, hr.Column(skip=True)]


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Tree, "Tree contains itself"),
        (Clash, "Address.city and Clash.home_city are both on column 'home_city'"),
        (Unknown, "Unknown.value has the type complex"),
        (Skipped, "needs a default"),
        (int, "no class of rows"),
        ({"a": int}, "no class of rows"),
    ],
)
def test_an_unusable_class_is_refused_at_once(kind, message):
    with pytest.raises(hr.UsageError, match=message):
        hr.read("absent.csv", schema=kind)
