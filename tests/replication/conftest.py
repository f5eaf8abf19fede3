import pytest

from tests.support.replicas import Pair

SOURCES = ["postgres", "sqlite", "duckdb"]
TARGETS = [*SOURCES, "csv", "parquet"]
# Every source and every target, in like and in unlike pairs.
PAIRS = [
    *((kind, kind) for kind in SOURCES),
    *(("postgres", kind) for kind in TARGETS[1:]),
    ("sqlite", "postgres"),
    ("duckdb", "sqlite"),
]


@pytest.fixture
def make_pair(make_target):
    def make(source, target):
        is_folder = target in ("csv", "parquet")
        return Pair(make_target(source), target if is_folder else make_target(target))

    return make


@pytest.fixture(params=PAIRS, ids="-".join)
def pair(request, make_pair):
    return make_pair(*request.param)


@pytest.fixture(params=TARGETS)
def from_postgres(request, make_pair):
    return make_pair("postgres", request.param)


@pytest.fixture
def postgreses(make_pair):
    return make_pair("postgres", "postgres")
