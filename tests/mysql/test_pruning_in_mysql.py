import pytest

from tests.connectors.test_pruning import (  # noqa: F401
    from_the_first_name,
    test_a_retry_never_does_it_twice,
)


@pytest.fixture
def database(mysql):
    return mysql
