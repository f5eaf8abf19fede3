"""`fetch`: one request for each row."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from headrace.connectors.location import Location
from headrace.connectors.options import checked_options
from headrace.connectors.registry import connector_for
from headrace.flow.context import Context
from headrace.flow.errors import UsageError
from headrace.flow.hints import PLACE
from headrace.flow.secrets import passwords_in
from headrace.flow.step import Step
from headrace.table.plan import Table, require_table


def fetch(
    url: Annotated[str | Location, PLACE],
    *,
    keep: str | Sequence[str] | Mapping[str, str] | None = None,
    format: str | None = None,
    **options: Any,
) -> Step[Table, Table]:
    """Make a request for each row, and give the records of all the replies.

    `{column}` in the URL, or as a value of `query` or `body`, stands for the row's value. `keep`
    names the row's columns that each of its records gets, as `parent_NAME` or by a mapping from
    new names. Without it, they are those of the placeholders. The options are those of `read`.

    >>> import headrace as hr
    >>> hr.fetch("https://example.com/users/{id}/orders", concurrency=16).description
    'Fetch https://example.com/users/{id}/orders for each row'
    """
    return _Fetch(Location.of(url), keep, format, options)


class _Fetch(Step[Table, Table]):
    def __init__(
        self, location: Location, keep: Any, format: str | None, options: Mapping[str, Any]
    ) -> None:
        if location.scheme not in ("http", "https"):
            raise UsageError("fetch needs a URL that begins with http:// or https://")
        connector_for(location, format)  # which says how to install the extra
        from headrace.connectors.http.children import Fetching
        from headrace.connectors.http.options import FetchOptions

        checked = checked_options(FetchOptions, options, "fetch")
        self.fetching = Fetching.of(location.text, keep, format, checked)
        self.location, self.description = location, f"Fetch {location} for each row"
        self.secrets = passwords_in(location.text) | checked.secrets

    def apply(self, value: Table, context: Context) -> Table:
        context.state.details.update(source=context.mask(self.location.text), reshapes=True)
        return self.fetching.for_each(require_table(value, self.name), context.inputs)
