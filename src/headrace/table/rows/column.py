"""How a field of a row type says where and how it is stored."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from headrace.flow.errors import UsageError, excerpt, whole_number


@dataclass(frozen=True)
class Column:
    """Goes into a field's `Annotated[...]`.

    >>> import headrace as hr
    >>> from typing import Annotated, NamedTuple
    >>> class Order(NamedTuple):
    ...     id: Annotated[int, hr.Column("Order ID")]
    ...     tags: Annotated[list[str], hr.Column("tag", spread=2)]
    >>> hr.read([Order(7, ["new"])]).run().to_pylist()
    [{'Order ID': 7, 'tag_1': 'new', 'tag_2': None}]
    """

    name: str | None = None
    """The column's name, if it is not the field's."""
    _: KW_ONLY
    type: Any = None
    """The column's type, as `cast` takes it, such as "int16" or "decimal(12,2)"."""
    prefix: str | None = None
    """For a nested row: what its columns begin with, if not the name and an underscore."""
    spread: int | None = None
    """For a list: the number of columns, which are numbered from 1."""
    skip: bool = False
    """Neither read nor written. The field needs a default."""
    parse: Callable[[str], Any] | None = None
    """Makes the value from the column's text."""
    format: Callable[[Any], Any] | None = None
    """Makes what is stored from the value."""

    def __post_init__(self) -> None:
        if self.name is not None and (not isinstance(self.name, str) or not self.name):
            raise UsageError(f"a column's name must be text, and {excerpt(self.name)} is not")
        if self.spread is not None:
            whole_number("spread", self.spread)
        for function in (self.parse, self.format):
            if function is not None and not callable(function):
                raise UsageError(f"parse and format are functions, and {excerpt(function)} is not")
