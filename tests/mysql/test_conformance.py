import pytest

from headrace.testing import SinkTests, SourceTests, SqlTests
from tests.support.conformance import FromPostgresTests


class TestMySql(SourceTests, SinkTests, SqlTests, FromPostgresTests):
    @pytest.fixture
    def target(self, mysql):
        return mysql
