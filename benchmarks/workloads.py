"""The data that is raced on, made in Postgres from a fixed seed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    name: str
    rows: int
    columns: dict[str, tuple[str, str]]
    """For each name: its type, and its value in row `n`."""

    def create(self):
        values = ", ".join(
            f"({sql})::{type} AS {name}" for name, (type, sql) in self.columns.items()
        )
        rows = f"generate_series(1, {self.rows}) n"
        return f"SELECT setseed(0.5); CREATE TABLE {self.name} AS SELECT {values} FROM {rows}"

    def checksum(self, source, in_postgres):
        """A query for a sum over every value, whichever types a tool gave the columns."""
        same = {} if in_postgres else {"jsonb": "json", "uuid": "text"}
        values = [
            f"{name}::text::{same.get(type, type)}" if "json" in type else f"{name}::{type}"
            for name, (type, _) in self.columns.items()
        ]
        if in_postgres:
            row = f"ROW({', '.join(values)})::text"
            return f"SELECT count(*), sum(hashtextextended({row}, 0)) FROM {source}"
        values = [f"json({value})" if value.endswith("json") else value for value in values]
        return f"SELECT count(*), sum(hash({', '.join(values)})) FROM {source}"


_MIXED = {
    "id": ("int8", "n"),
    "customer_id": ("int4", "random() * 100000"),
    "quantity": ("int2", "random() * 20"),
    "token": ("uuid", "md5(n::text)"),
    "email": ("text", "'user' || n || '@example.com'"),
    "status": ("text", "(ARRAY['new', 'paid', 'shipped', 'returned'])[1 + n % 4]"),
    "note": ("text", "CASE WHEN n % 10 > 0 THEN 'Left at the door, ' || md5(n || 'x') END"),
    "amount": ("numeric(12,2)", "random() * 10000"),
    "score": ("float8", "random() * 100"),
    "active": ("bool", "n % 3 = 0"),
    "ordered_on": ("date", "date '2020-01-01' + n % 1500"),
    "created_at": ("timestamptz", "timestamptz '2020-01-01Z' + random() * interval '1500 days'"),
    "updated_at": ("timestamptz", "timestamptz '2024-01-01Z' + n * interval '1 second'"),
    "attributes": ("jsonb", "jsonb_build_object('a', n % 100, 'tag', 't' || n % 7)"),
}
_KINDS = [_MIXED[name] for name in ("customer_id", "status", "amount", "ordered_on", "score")]


def workloads(rows):
    """The first is the one that the targets are set on. The others were not tuned for."""
    sparse = {
        name: (type, f"CASE WHEN random() < 0.05 THEN {sql} END")
        for name, (type, sql) in _MIXED.items()
    }
    long = {"id": _MIXED["id"], "body": ("text", "repeat(md5(n::text) || E', \"and\"\\n', 250)")}
    item = "jsonb_build_object('sku', 's' || (n + i) % 500, 'quantity', i)"
    order = (
        "jsonb_build_object('customer', jsonb_build_object('name', 'user' || n, 'address', "
        "jsonb_build_object('city', 'c' || n % 100, 'zip', n % 99999)), "
        f"'items', (SELECT jsonb_agg({item}) FROM generate_series(1, n % 5) i))"
    )
    return [
        Workload("mixed", rows, _MIXED),
        Workload("small", 100, _MIXED),
        Workload("wide", rows // 10, {f"c{n}": _KINDS[n % len(_KINDS)] for n in range(200)}),
        Workload("long_text", rows // 50, long),
        Workload("sparse", rows, sparse | {"id": _MIXED["id"]}),
        Workload("nested", rows // 2, {"id": _MIXED["id"], "body": ("jsonb", order)}),
        Workload("tenfold", rows * 10, _MIXED),
    ]
