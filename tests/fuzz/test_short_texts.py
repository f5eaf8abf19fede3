"""Durations, locations, secrets, SQL parameters, links and the names of partitions."""

import re
import sqlite3
from contextlib import closing
from urllib.parse import quote

import httpx
from hypothesis import assume
from hypothesis import strategies as st

from headrace.connectors.databases import queries
from headrace.connectors.files import hive
from headrace.connectors.http.signs import Signs
from headrace.connectors.location import Location
from headrace.flow.durations import moment_of, seconds_of
from headrace.flow.secrets import masked, passwords_in
from tests.support.fuzzing import Refused, fuzz, outcome, soup


@fuzz(150, soup(*"019.-+ :TZsmhde\u0663", "ms", "999999999", "2027-01-31", "0001-01-01", most=6))
def test_a_duration_or_a_time_is_one_or_is_refused(text):
    seconds = outcome(seconds_of, text)
    assert seconds is Refused or 0 <= seconds < 10**14
    for moment in (outcome(moment_of, text, ahead=ahead) for ahead in (True, False)):
        assert moment is Refused or moment.utcoffset().total_seconds() == 0


PLACES = soup(
    *("s3://", "sqlite:///", "postgresql://", "https://", "a", "nobody-here", ".csv", ".gz", "**"),
    *"/~.:@?=[]*% \0\n",
    most=6,
)


@fuzz(200, PLACES)
def test_a_location_can_be_asked_about_or_is_refused(text):
    if (location := outcome(Location.of, text)) is not Refused:
        assert location.suffix in text.lower()
        assert location.is_many == (location.is_glob or location.is_folder)


PASSWORDS = soup(*"ab1:/@?#&=%\\'\" é", most=5).map("Zq{}qZ".format)
URLS = [
    *("postgresql://ann:{}@db:5432/shop", "mysql+pymysql://ann:{}@db/shop?ssl_ca=a"),
    *("sftp://ann:{}@host/a.csv", "redis://:{}@host/0", "https://ann:{}@host/items?page=1"),
    "postgresql://ann@corp:{}@db/shop",
]


@fuzz(200, st.sampled_from(URLS), PASSWORDS, st.booleans())
def test_no_part_of_a_password_shows_however_it_is_pasted(url, password, is_encoded):
    # Pasted into a web address, this is another address that is well formed.
    assume(is_encoded or not url.startswith("https") or not re.search(r"@[^/?#]+[/?#]", password))
    url = url.format(quote(password, "") if is_encoded else password)
    said = masked(f"cannot reach {url!r}, or {url}", passwords_in(url))
    for shown in (repr(outcome(Location.of, url)), said):
        assert "Zq" not in shown and "qZ" not in shown


INSIDE = soup("$a", "$no", "--", "/*", ";", "\\", "`", '"', "''", "x", "$$", "é", most=4)
TERMS = st.one_of(
    st.sampled_from(["$a", "$b", "$é_1", "1"]),
    INSIDE.map("'{}'".format),
    INSIDE.filter(lambda text: "*/" not in text).map("2 /* {} */".format),
    INSIDE.map("3 -- {}\n".format),
    INSIDE.map(lambda name: '4 AS "{}"'.format(name.replace('"', '""'))),
)


@fuzz(150, st.lists(TERMS, min_size=1, max_size=4).map(", ".join).map("SELECT {}".format))
def test_parameters_and_statements_are_those_that_sqlite_finds(query):
    class Asked(dict):
        def __missing__(self, name):
            return self.setdefault(name, name)

    with closing(sqlite3.connect(":memory:")) as database:
        rows = database.execute(query, asked := Asked()).fetchall()
        assert queries.parameters_in(query) == asked.keys()
        parts = queries.statements(query + ";" + queries.bound(query, "'{}'".format))
        assert [database.execute(part, asked).fetchall() for part in parts] == [rows, rows]


def next_link(header):
    return Signs.of(httpx.Headers({"link": header}), None).link


TARGETS = soup(*"a/?=,;'", "rel=next", most=4).map("/{}".format)
TITLES = soup(*"a,;<> ", '\\"', "; rel=next", most=4).map('; title="{}"'.format) | st.just("")
NEXT = st.sampled_from(['rel="next"', "rel=next", 'REL = "last Next"'])
OTHER = st.sampled_from(['rel="prev"', "rel=nextish", 'rev="next"'])


@fuzz(
    100, st.lists(st.tuples(TARGETS, TITLES, OTHER), max_size=2), st.tuples(TARGETS, TITLES, NEXT)
)
def test_the_next_link_is_found_among_others(others, wanted):
    links = ["<{}>{}; {}".format(*link) for link in [*others, wanted, *others]]
    assert next_link(", ".join(links)) == wanted[0]
    assert next_link(", ".join(links[: len(others)])) is None


NAMES = soup(*"a=/%._ é\0", "%41", "null", hive.NULL, most=3)


@fuzz(150, st.dictionaries(NAMES.filter(bool), st.none() | NAMES, max_size=3))
def test_the_folders_of_a_partition_give_its_values_back(values):
    folders = [hive.folder_name(*pair) for pair in values.items()]
    assert hive.values_in("/".join([*folders, "part.csv"])) == values


@fuzz(
    100, st.lists(soup("a=", "%61=", "b=", "1", "%FF", "%FE", "%", most=3), min_size=1, max_size=3)
)
def test_the_folders_of_other_programs_lose_no_value(folders):
    found = outcome(hive.values_in, "/".join([*folders, "part.csv"]))
    if found is not Refused:
        assert len(found) == sum("=" in name for name in folders)
        assert "\ufffd" not in str(found)
