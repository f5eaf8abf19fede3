"""What a connector says that it can do. The suite holds it to that."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Abilities:
    """Each is true unless it is denied. A mode or a value that is denied must be refused."""

    append: bool = True
    replace: bool = True
    merge: bool = True

    read: bool = True
    """`hr.read` takes the same location. If not, the target needs a `rows` of its own."""
    see_rows: bool = True
    """It can tell that it holds rows, and then asks for a mode."""
    abort: bool = True
    """A load that fails leaves nothing behind."""
    lock: bool = True
    """Loads take turns, and wait no longer than `lock_timeout`."""
    keep_receipts: bool = True
    """A retry of a load that had committed loads nothing."""
    evolve: bool = True
    """A later load may bring a new or a wider column."""

    tell_case: bool = True
    """`ID` and `id` are two columns."""
    hold_nul: bool = True
    hold_nan: bool = True
    """NaN and the infinities, as floats."""
    hold_nanoseconds: bool = True
    type_bytes: bool = True
    r"""Bytes come back as bytes. If not, as text such as `\x00ff`."""

    @property
    def modes(self) -> list[str]:
        return [mode for mode in ("append", "replace", "merge") if getattr(self, mode)]


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """Where the SQL of a database is not that of Postgres."""

    text: str = "text"
    """A type of text that can have an index and a default."""
    local: str = "timestamp"
    zoned: str | None = "timestamptz"
    cascade: str = "ON DELETE CASCADE"
    identity: str = "int GENERATED ALWAYS AS IDENTITY"
    before_identity: tuple[str, ...] = ()
    """The statements that such a column needs first."""
    computed: str = "STORED"
    drop_index: str = "DROP INDEX {index}"
    """It may name {table} too."""
    local_keeps_zone: bool = False
    names_refused_row: bool = True
    """Whether the row that breaks a constraint can be told."""
