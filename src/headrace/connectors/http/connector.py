"""The connector of http:// and https://."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.connectors.contract import Connector, Load, Mode
from headrace.connectors.http.client import Client
from headrace.connectors.http.formats import format_named
from headrace.connectors.http.options import SinkOptions, SourceOptions
from headrace.connectors.http.requests import Template
from headrace.connectors.http.sink import Posting
from headrace.connectors.http.source import Requested
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.table.plan import Table


class Http(Connector):
    name = "HTTP"
    guarantee = (
        "At least once. A batch that is sent again has the same idempotency key, "
        "so a server that honours the key takes it once."
    )
    modes = (Mode.APPEND,)
    read_options = SourceOptions
    write_options = SinkOptions

    def __init__(self, format: str | None = None) -> None:
        self.format = format
        if format is not None:
            format_named(format)

    def read(self, location: Location, options: SourceOptions, context: Context) -> Table:
        template = Template.of(location.text, options, options.body)
        request = template.request({**context.inputs, **options.values})
        return Requested(template.name, request, self.format, options)

    @contextmanager
    def begin(self, location: Location, options: SinkOptions, context: Context) -> Iterator[Load]:
        template = Template.of(location.text, options, None)
        request = template.request({**context.inputs, **options.values})
        with Client(request.url, options, context) as client:
            yield Posting(template.name, request, self.format or "json", options, client)
