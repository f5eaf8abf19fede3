"""URLs, users' SQL, and what a server may ask of its client."""

import threading
import time
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path

import pytest

import headrace as hr
from headrace.connectors.databases.mysql import bulk, wire
from headrace.testing.targets import TWO, TWO_ROWS, fails


def ask(mysql, query, **inputs):
    rows = hr.read(mysql.location, query=query).run(inputs=inputs).to_pylist()
    return [tuple(row.values()) for row in rows]


def test_a_query_means_what_it_means_in_the_servers_own_client(mysql, setting):
    query = r"""SELECT "a'b" AS x, 'it\'s $no' AS `$nor`, $text AS y # $neither ; """
    assert ask(mysql, query, text="'; \\") == [("a'b", "it's $no", "'; \\")]
    setting("sql_mode", "ANSI_QUOTES,NO_BACKSLASH_ESCAPES,PIPES_AS_CONCAT,PAD_CHAR_TO_FULL_LENGTH")
    mysql.sql("CREATE TABLE t (c char(3))", "INSERT INTO t VALUES ('a')")
    assert ask(mysql, r"""SELECT $text || "c" || '\' FROM t""", text="\\'") == [("\\'a\\",)]
    mysql.table("u").load([{"k": "\\'"}], key="k")
    assert mysql.sql("SELECT k FROM u") == [("\\'",)]


def test_inputs_keep_their_types(mysql):
    inputs = {"n": -1, "d": Decimal("1.10"), "f": 0.1, "none": None, "raw": b"\xff", "empty": ""}
    query = "SELECT 1-$n, $d, $f, $none, $raw, $empty AS e, $at < TIMESTAMP '2024-01-01 00:30:00'"
    at = datetime.fromisoformat("2024-01-01 02:00+02:00")
    assert ask(mysql, query, at=at, **inputs) == [(2, Decimal("1.10"), 0.1, None, b"\xff", "", 1)]


def test_the_servers_settings_change_nothing(mysql, setting):
    mysql.sql("CREATE TABLE t (id int, at timestamp NULL)")
    setting("sql_select_limit", 1)
    setting("sql_safe_updates", 1)
    rows = [{"id": n, "at": datetime(2024, 1, 1, tzinfo=UTC)} for n in (1, 2)]
    for zone in ("-08:00", "+13:00"):
        setting("time_zone", zone)
        mysql.load(rows, mode="replace")
        assert mysql.read_back() == rows
    assert mysql.sql("SELECT unix_timestamp(at) FROM t LIMIT 1") == [(1704067200,)]


def test_a_query_keeps_its_order_and_cannot_write(mysql):
    mysql.load(TWO)
    assert ask(mysql, "SELECT id FROM t ORDER BY id DESC;") == [(2,), (1,)]
    for query in ("DELETE FROM t", "DROP TABLE t", "SELECT 1; DROP TABLE t", "SELECT ?"):
        with fails("gives no rows|READ ONLY|syntax|not as \\?"):
            ask(mysql, query)
    assert mysql.texts() == TWO_ROWS


def test_a_query_that_fails_late_or_is_left_early(mysql):
    mysql.load([{"id": n} for n in range(3000)], key="id")
    with fails("more than 1 row"):
        ask(mysql, "SELECT (SELECT id FROM t WHERE o.id > 2990) AS v FROM t o")
    endless = hr.read(mysql.location, query="SELECT a.id FROM t a, t b, t c")
    with fails("is the first"):
        (endless >> hr.derive(id="error('is the first')") >> hr.write("a.csv")).run()


def test_a_connection_that_breaks_in_mid_result_fails_the_run(mysql):
    mysql.load([{"id": n} for n in range(3000)])

    def kill():
        running = "SELECT id FROM information_schema.processlist WHERE info LIKE 'SELECT a.id%'"
        while not (found := mysql.sql(running)):
            time.sleep(0.01)
        mysql.sql(f"KILL {found[0][0]}")

    killer = threading.Thread(target=kill)
    killer.start()
    with fails("broke|killed|Lost|interrupted"):
        (hr.read(mysql.location, query="SELECT a.id FROM t a, t b, t c") >> hr.write("a.csv")).run()
    killer.join()
    assert not Path("a.csv").exists()


def test_no_file_that_the_server_asks_for_is_sent(mysql, monkeypatch):
    secret = Path("secret.txt").resolve()
    secret.write_text("(9,'secret'),")
    mysql.sql("CREATE TABLE t (id int, name text)")
    # The server asks for the file that the statement names.
    with pytest.raises(hr.HeadraceError, match="asked for a local file"):
        hr.connect(mysql.location).execute(f"LOAD DATA LOCAL INFILE '{secret}' INTO TABLE t")
    load_data, loads = wire.load_data, []

    def asking_for_the_secret(connection, statement, data):
        loads.append(statement.replace("'rows'", f"'{secret}'"))
        return load_data(connection, loads[-1], data)

    monkeypatch.setattr(bulk, "_FEW_BYTES", 0)
    monkeypatch.setattr(wire, "load_data", asking_for_the_secret)
    mysql.load(TWO)
    assert (mysql.texts(), str(secret) in loads[0]) == (TWO_ROWS, True)


def test_connect(mysql):
    with hr.connect(mysql.location.replace("mysql:", "mariadb+pymysql:")) as shop:
        shop.execute(
            r"""CREATE TABLE t (id int PRIMARY KEY, price decimal(5,2), note text);
            CREATE TRIGGER t BEFORE INSERT ON t FOR EACH ROW BEGIN SET NEW.id = NEW.id; END;
            INSERT INTO t VALUES (1, 9.5, "it\'s $5 or $x"), ($id, 10.25, NULL)""",
            id=2,
        )
        assert (shop.tables(), shop.count("T"), shop.describe("t").key) == (["t"], 2, ["id"])
        assert (shop.max("t", "price"), shop.max("t", "note")) == (
            Decimal("10.25"),
            "it's $5 or $x",
        )
        with pytest.raises(hr.HeadraceError, match="missing"):
            shop.execute("DELETE FROM t; SELECT * FROM missing")
        assert shop.execute("SELECT ';'; SELECT count(*), $v FROM t", v="it's") == [(2, "it's")]


def _divide(divisors, _):
    return 1 / divisors.pop()


def test_a_script_that_is_retried_runs_once(mysql, mysql_server):
    mysql.sql("CREATE TABLE t (v text)")
    database = mysql.sql("SELECT DATABASE()")[0][0]
    for url, table in [(mysql.location, "t"), (mysql_server, f"{database}.t")]:
        outcomes = [1, 0]
        script = hr.execute(url, f'INSERT INTO {table} VALUES ("a")')
        (script >> partial(_divide, outcomes)).retry(2, delay=0).run()
        assert not outcomes
    assert mysql.texts() == [("a",), ("a",)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("root@", "root:hunter2@"), "cannot connect.*Access denied"),
        (("root@", "root:hun/ter2@"), "not a valid URL"),
        (("root@", "root:hun?ter2@"), "not a valid URL"),
        (("ssl_disabled", "local_infile"), "no option 'local_infile'"),
        (("ssl_disabled=true", "charset=latin1"), "option charset"),
        (("mysql:", "mysq:"), "Did you mean 'mysql'"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(mysql, change, message):
    with pytest.raises(hr.HeadraceError, match=message) as failure:
        hr.connect(mysql.location.replace(*change)).tables()
    assert "ter2" not in f"{failure.value} {failure.value.__cause__}"
