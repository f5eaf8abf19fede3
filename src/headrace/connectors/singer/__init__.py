"""Singer taps as sources: singer://PROGRAM, with a stream as its table."""

from contextlib import AbstractContextManager
from typing import Any

from headrace.connectors.contract import Connector, Load
from headrace.connectors.location import Location
from headrace.connectors.singer.catalog import Catalog
from headrace.connectors.singer.options import TapOptions
from headrace.connectors.singer.source import Stream
from headrace.connectors.singer.tap import Tap
from headrace.flow.context import Context
from headrace.flow.errors import UsageError
from headrace.table.plan import Table


class Singer(Connector):
    name = "Singer"
    guarantee = (
        "The tap's state commits with its rows, and only if the tap succeeds. "
        "A merge takes each row once, and so does an append if the tap keeps a state."
    )
    modes = ()
    read_options = TapOptions

    def describe(self, location: Location) -> list[str]:
        return Catalog.of(Tap.at(location, TapOptions()), Context()).names

    def read(self, location: Location, options: TapOptions, context: Context) -> Table:
        return Stream(Tap.at(location, options))

    def begin(
        self, location: Location, options: Any, context: Context
    ) -> AbstractContextManager[Load]:
        raise UsageError("a tap can only be read")
