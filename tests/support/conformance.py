"""What our own connectors pass besides `headrace.testing`. These need Postgres, or a process."""

from datetime import UTC, datetime

import pytest

import headrace as hr

RICH = """CREATE TYPE mood AS ENUM ('sad', 'a "b"');
    CREATE TABLE t (id int, ids uuid[], moods mood[], grid int[], doc jsonb, span interval,
                    ip inet, cost money, bits bit(3), period daterange,
                    blob bytea, at timetz, m mood)"""
RICH_ROWS = """INSERT INTO t VALUES
    (1, '{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11,NULL}', ARRAY['sad', 'a "b"']::mood[],
     '{{1,2},{3,4}}',
     '{"a": [1.10, null]}', '1 mon -2 days +03:00:00.5', '10.0.0.1', 12.34, '101',
     '[2024-01-01,2024-02-01)', '\\x00ff', '10:00+05:30', 'sad'),
    (2, '{}', NULL, '[0:1]={5,6}', 'null', '-1 year', NULL, NULL, NULL, 'empty', '', NULL, NULL),
    (3, NULL, '{}', NULL, NULL, NULL, '::1/64', -1, '000', NULL, NULL, '00:00-12', 'a "b"')"""


class FromPostgresTests:
    """Values that Arrow has no type for. `target` is as for `SinkTests`."""

    def before_christ(self, target):
        """How the target spells 15 March 44 BC."""
        return "0044-03-15 BC"

    def has_one_null(self, target):
        """Whether JSON's null is the same to it as no value."""
        return False

    @pytest.mark.parametrize("declared", ["numeric", "numeric(30,3)"])
    def test_numeric_nan_is_exact(self, postgres, target, declared):
        postgres.sql(
            f"CREATE TABLE t (id int, v {declared})",
            "INSERT INTO t VALUES (1, 12345678901234567.891), (2, 'NaN'), (3, NULL)",
        )
        target.load(postgres.source() >> hr.where("id > 0"))
        assert target.texts() == [("1", "12345678901234567.891"), ("2", "NaN"), ("3", None)]

    def test_values_out_of_range_are_kept(self, postgres, target):
        create = "CREATE TABLE t (id int, a date, b date, c time, d timestamptz)"
        postgres.sql(
            create,
            "INSERT INTO t SELECT n, '2024-01-01', '2024-01-01', '10:00', '2024-01-01 00:00+00' "
            "FROM generate_series(1, 3) n",
            "INSERT INTO t VALUES (4, 'infinity', '0044-03-15 BC', '24:00', '-infinity')",
        )
        target.load(postgres.source() >> hr.where("id = 4"))
        [row] = target.read_back()
        bc = self.before_christ(target)
        assert row == {"id": 4, "a": "infinity", "b": bc, "c": "24:00:00", "d": "-infinity"}

    def test_rich_types_are_equal_after_a_round_trip(self, postgres, target, make_target):
        back = make_target("postgres")
        postgres.sql(RICH, RICH_ROWS)
        back.sql(RICH)
        target.load(postgres.source() >> hr.where("id > 0"))
        back.load(target.source())
        everything = "SELECT t::text FROM t ORDER BY id"
        if self.has_one_null(target):
            postgres.sql("UPDATE t SET doc = NULL WHERE doc = 'null'")
        assert back.sql(everything) == postgres.sql(everything)


class CommandTests:
    @pytest.mark.crossed
    def test_the_time_zone_of_the_machine_changes_nothing(self, target, cli, tmp_path):
        (tmp_path / "a.csv").write_text(
            "id,zoned,local\n1,2024-03-31 02:30:00+02,2024-03-31 02:30:00\n"
        )
        table = ["--table", "t"] if "table" in target.options else []
        outputs = []
        for zone in ("Europe/Berlin", "Pacific/Chatham"):
            where = ["--where", "hour(zoned) = 0"]
            cli(
                "copy",
                "a.csv",
                target.location,
                *table,
                *where,
                "--mode",
                "replace",
                TZ=zone,
                PGTZ=zone,
            )
            outputs.append(cli("copy", target.location, "-", *table, TZ=zone, PGTZ=zone).stdout)
        assert outputs[0] == outputs[1]
        moment = datetime(2024, 3, 31, 2, 30)
        assert target.read_back() == [
            {"id": 1, "zoned": moment.replace(hour=0, tzinfo=UTC), "local": moment}
        ]
