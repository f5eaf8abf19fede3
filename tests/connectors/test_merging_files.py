import random

import pyarrow as pa
import pytest

from headrace.connectors.files import merging, shuffling
from headrace.table.batch import Batch, Origin

SCHEMA = pa.schema({"id": pa.int64(), "new": pa.list_(pa.string()), "kept": pa.string()})


@pytest.mark.parametrize("seed", range(40))
def test_a_merge_in_shares_is_that_of_a_dict(seed, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(merging, "_SHARE_BYTES", chance.choice([100, 700, 1 << 20]))
    monkeypatch.setattr(merging, "_STRETCHES", chance.choice([7, 1000]))
    monkeypatch.setattr(shuffling, "HELD_BYTES", chance.choice([1, 900, 1 << 20]))
    monkeypatch.setattr(merging, "BATCH_BYTES", chance.choice([1, 100, 1 << 20]))

    def in_batches(rows):
        cuts = sorted(chance.choices(range(len(rows) + 1), k=5))
        parts = [rows[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        return [Batch(pa.RecordBatch.from_pylist(p, SCHEMA), Origin("row", 1)) for p in parts].copy

    ids = chance.choices([None, *range(40)], k=chance.choice([0, 60, 60]))
    old = [{"id": id, "new": None, "kept": f"old {n}"} for n, id in enumerate(ids)]
    given = chance.choices(range(60), k=chance.choice([0, 3, 80, 80]))
    new = [{"id": id, "new": [f"new {n}"], "kept": None} for n, id in enumerate(given)]
    last = {row["id"]: row for row in new}
    expected = [row | {"new": last.get(row["id"], row)["new"]} for row in old]
    expected += [row for row in new if row is last[row["id"]] and row["id"] not in ids]

    merge = merging.Merge(in_batches(old), in_batches(new), ["id"] * chance.randint(1, 2))
    assert [row for data in merge.rows({"id", "new"}) for row in data.to_pylist()] == expected
    assert (merge.updated, merge.superseded) == (len(last.keys() & ids), len(new) - len(last))
