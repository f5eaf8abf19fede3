"""Each quick test on whole arrays agrees with the plain definition that it stands for."""

import math
import random
import re
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace.connectors.files import parquet
from headrace.connectors.files.csv_syntax import Syntax
from headrace.flow.errors import DataError
from headrace.table import evidence, uuids
from headrace.table.doubles import surely_shortest


def test_only_the_shortest_spelling_of_a_double_is_taken_for_it():
    chance = random.Random(1)
    doubles = [chance.uniform(-1, 1) * 10 ** chance.randint(-5, 15) for _ in range(4000)]
    edges = [float(base) ** n for base in (2, 10) for n in range(-12, 16)]
    doubles += [math.nextafter(x, to) for x in edges for to in (0, x, math.inf)]
    shortest = [Decimal(repr(x)) for x in doubles]
    near = [n + Decimal(step).scaleb(n.as_tuple().exponent) for n in shortest for step in (-1, 1)]
    near += [Decimal(f"{x:.{digits}g}") for x in doubles for digits in (16, 17, 18)]
    spelled = [format(number, "f") for number in shortest + near]
    text = pa.array(spelled)
    sure = surely_shortest(text, text.cast(pa.float64()))
    assert all(s == format(Decimal(repr(float(s))), "f") for s in text.filter(sure).to_pylist())
    assert sure[: len(shortest)].mean() > 0.85


def test_numbers_are_told_as_their_pattern_tells_them():
    chance = random.Random(2)
    for _ in range(4000):
        value = "".join(
            chance.choices("-.0019 x", [2, 2, 3, 3, 3, 3, 0.2, 0.2], k=chance.randint(0, 5))
        )
        text = pa.array(["x", *chance.sample(["1", value], 2)])[1:]
        found = evidence._fixed(text)
        assert bool(found) == bool(re.fullmatch(evidence._FIXED, value)), value
        assert (evidence._integers(text) is not None) == bool(
            re.fullmatch(evidence._INTEGER, value)
        )
        if found:
            whole, _, fraction = value.lstrip("-").partition(".")
            assert (found.whole, found.scale) == (max(len(whole), 1), len(fraction))
            assert found.padded == (len(fraction) > 1 and value.endswith("0"))
            assert found.floats == (value == "-0")


def test_quotes_are_followed_as_the_grammar_follows_them():
    chance, syntax = random.Random(3), Syntax("t.csv", ",")
    fields = ["", "a", "abc" * 9, '""', '"a,\n"', '"""x"""', '"\r\n"', '5"', '"a"b', '"']

    def outcome(cut, *arguments):
        try:
            return cut(*arguments)
        except DataError:
            return "refused"

    for _ in range(3000):
        parts = chance.choices(fields, [9] * 7 + [0.3] * 3, k=chance.randint(1, 50))
        data = "".join(part + chance.choice(",,\n") for part in parts).encode() + b"\n"
        for given in ((data, 1, True), (data[: chance.randint(1, len(data))], 1, False)):
            assert outcome(syntax.cut, *given) == outcome(syntax._cut_slowly, *given), given


@pytest.mark.parametrize(("compression", "codec"), [("snappy", "UNCOMPRESSED"), ("zstd", "ZSTD")])
def test_snappy_is_spared_random_text(tmp_path, monkeypatch, compression, codec):
    monkeypatch.setattr(parquet, "_GROUP_BYTES", 10_000)
    chance = random.Random(4)
    rows = [{"hash": chance.randbytes(16).hex(), "a.b": f"user {n}"} for n in range(500)]
    single = pa.Table.from_batches(pa.Table.from_pylist(rows).to_batches(max_chunksize=1))
    (hr.read(single) >> hr.write(tmp_path / "t.parquet", compression=compression)).run()
    group = pq.read_metadata(tmp_path / "t.parquet").row_group(0)
    assert [group.column(n).compression for n in (0, 1)] == [codec, compression.upper()]
    assert pq.read_table(tmp_path / "t.parquet").to_pylist() == rows


def test_uuids_become_their_bytes_and_their_text_again():
    chance = random.Random(5)
    values = [uuid.UUID(int=chance.getrandbits(128)) for _ in range(9)]
    text = pa.array([*map(str, values), None])[1:]
    packed = uuids.to_bytes(text)
    assert packed.to_pylist() == [*(value.bytes for value in values[1:]), None]
    assert uuids.to_text(packed[1:]) == text[1:]
    assert uuids.to_text(uuids.to_bytes(text[:0])) == text[:0]
    assert uuids.to_bytes(pa.array([values[0].hex])).to_pylist() == [values[0].bytes]
    for broken in (["0" * 31, "0" * 33], ["0" * 36], [str(values[0])[:-1] + "g"]):
        with pytest.raises(ValueError):
            uuids.to_bytes(pa.array(broken))


def test_parquet_batches_stay_small_though_a_dictionary_hides_their_size(tmp_path):
    codes = pa.array([n % 2 for n in range(20_000)])
    text = pa.DictionaryArray.from_arrays(codes, ["a" * 2000, "b" * 2000])
    pq.write_table(pa.table({"v": text}), tmp_path / "t.parquet", store_schema=False)
    batches = hr.read(tmp_path / "t.parquet").run().to_arrow().to_batches()
    assert sum(map(len, batches)) == 20_000
    assert max(batch.nbytes for batch in batches) < 3 << 20
