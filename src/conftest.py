"""What an example in a docstring registers ends with it."""

import pytest

from headrace.flow import middleware


@pytest.fixture(autouse=True)
def _nothing_stays_in_use():
    yield
    middleware.in_use.clear()
