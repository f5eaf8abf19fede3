"""`store` in MySQL, which ignores case and outer spaces, and by the generic path."""

import pytest
from sqlalchemy.dialects import registry

from tests.connectors.test_store import (  # noqa: F401
    Shelf,
    test_a_repeated_key_fails_its_whole_batch,
    test_a_repeated_key_overwrites_or_is_skipped,
    test_any_text_is_a_key_of_its_own,
    test_of_runs_at_once_only_one_gets_a_key,
    test_running_twice_makes_no_second_copy,
    test_values_stay_exact,
)

registry.register("mysql.plain", "sqlalchemy.dialects.mysql.pymysql", "MySQLDialect_pymysql")


@pytest.fixture(params=["mysql", "mysql+plain"])
def shelf(request, make_target):
    kind, plus, driver = request.param.partition("+")
    database = make_target(kind)
    return Shelf.of(database, database.location.replace(":", f"{plus}{driver}:", 1))
