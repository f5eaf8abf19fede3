"""Numbers and dates as people write them arrive as what was meant, or stay as written."""

import io
from datetime import datetime
from decimal import Decimal

from hypothesis import strategies as st

import headrace as hr
from tests.support.fuzzing import Refused, fuzz, outcome, soup


def column(texts, **options):
    content = "".join(f'{number};"{text}"\n' for number, text in enumerate(texts))
    table = hr.read(io.StringIO(f"n;v\n{content}"), delimiter=";", skip=0, **options).run()
    return table.to_arrow()["v"].to_pylist()


NUMBERS = st.builds(Decimal.scaleb, st.integers(-(10**12), 10**12).map(Decimal), st.integers(-4, 0))
MARKS = st.sampled_from([",.", ".,", " ,", "'.", "\u00a0,", "\u202f."])


@fuzz(50, st.lists(NUMBERS, min_size=1, max_size=4), MARKS)
def test_a_number_is_what_was_meant_or_stays_text(numbers, marks):
    texts = [f"{number:,f}".translate(str.maketrans(",.", marks)) for number in numbers]
    assert column(texts) in (numbers, texts)
    assert column(texts, decimal=marks[1]) == numbers


FORMATS = [
    *("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%Y"),
    *("%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%f"),
]


@fuzz(
    50,
    st.lists(st.datetimes(datetime(1000, 1, 1)), min_size=1, max_size=3),
    st.sampled_from(FORMATS),
)
def test_a_date_is_what_was_meant_or_stays_text(moments, format):
    texts = [moment.strftime(format) for moment in moments]
    meant = [datetime.strptime(text, format) for text in texts]
    meant = meant if "%M" in format else [moment.date() for moment in meant]
    assert column(texts) in (meant, texts)
    assert column(texts, date_format=format) == meant


ODD = soup(
    *("0", "1", "12", "31", "000", "2024", "9999", "2024-01-31", "31.12.9999", "10:00", "9" * 20),
    *".,-+/: T'eZ\u2212\u0663\u00b2",
    *("Jan", "PM", "NaN", "inf", "+05:30", "-23:59", "e400", "true"),
    most=6,
)
TYPES = ["integer", "decimal(9,2)", "double", "date", "time", "timestamp", "timestamptz", "boolean"]
TYPES += ["date('%d.%m.%Y')", "timestamptz('%d.%m.%Y%z')", "timestamptz('Europe/Berlin')"]


@fuzz(100, st.lists(ODD, min_size=1, max_size=2), st.sampled_from(TYPES))
def test_odd_values_load_undeclared_and_are_never_dropped(texts, type):
    for values in (column(texts), outcome(column, texts, types={"v": type})):
        if values is not Refused:
            pairs = zip(texts, values, strict=True)
            assert [text for text, value in pairs if text.strip() and value is None] == []
