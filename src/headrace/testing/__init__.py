"""The conformance suite: the ways that a connector loses data, as tests for pytest.

Inherit the classes that apply in a test class, and give it a `target` fixture.
"""

import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{module}" for module in ("loading", "sources", "sql", "values"))
)

from headrace.testing.abilities import Abilities, Dialect  # noqa: E402
from headrace.testing.loading import LoadingTests  # noqa: E402
from headrace.testing.sources import SourceTests  # noqa: E402
from headrace.testing.sql import SqlTests  # noqa: E402
from headrace.testing.targets import SqlTarget, Target  # noqa: E402
from headrace.testing.values import ValueTests  # noqa: E402

__all__ = ["Abilities", "Dialect", "SinkTests", "SourceTests", "SqlTarget", "SqlTests", "Target"]


class SinkTests(LoadingTests, ValueTests):
    """For whatever can be written to."""
