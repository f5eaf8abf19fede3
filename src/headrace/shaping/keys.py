"""`dedupe`."""

from collections.abc import Sequence
from dataclasses import replace

from headrace.connectors.keys import last_of_each_key
from headrace.flow.context import Context
from headrace.flow.step import Step
from headrace.table.plan import Scan, Table
from headrace.table.transforms import Transform, column_names


def dedupe(*key: str) -> Step[Table, Table]:
    """Keep the last row of each key. With no key, keep the last of rows that are equal throughout.

    >>> import headrace as hr
    >>> rows = hr.read([{"id": 1, "v": "old"}, {"id": 2, "v": "b"}, {"id": 1, "v": "new"}])
    >>> (rows >> hr.dedupe("id")).run().to_pylist()
    [{'id': 2, 'v': 'b'}, {'id': 1, 'v': 'new'}]
    """
    return _Dedupe(column_names("dedupe", key))


class _Dedupe(Transform):
    needs_all_rows = True

    def __init__(self, key: Sequence[str]) -> None:
        self.key = key

    def change(self, scan: Scan, context: Context) -> Scan:
        last = last_of_each_key(scan, self.key, context)
        context.state.details["superseded"] = len(last.mask) - len(last)
        return replace(last.scan, holds=scan.holds, row_type=scan.row_type)
