"""The options of a tap."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from headrace.connectors.accounts import is_column, settings_in
from headrace.connectors.contract import ReadOptions
from headrace.connectors.mappings import as_mapping, decode_exactly, encode_exactly
from headrace.flow.errors import UsageError, whole_number
from headrace.flow.secrets import masks, may_be_secret, passwords_in
from headrace.table.declared import Declared


@dataclass(frozen=True, kw_only=True)
class TapOptions(ReadOptions):
    table: str | None = None
    config: Any = field(default_factory=dict, repr=False)
    """A mapping, a JSON object as text, or the path of a file that holds one."""
    catalog: Any = None
    """The path of a catalog, to use in place of the one that the tap discovers."""
    catalog_flag: Literal["catalog", "properties", "none"] = "catalog"
    replication_key: str | None = None
    types: dict[str, Any] = field(default_factory=dict)
    repeats: Literal["drop", "keep"] | None = None
    """What an append does with a record that equals one of the last run."""
    bookmark: str | None = None
    sample: int | None = None
    # From a command line the config comes as text, and any part of that may be a secret.
    _text = ""

    def __post_init__(self) -> None:
        for name in self.types.values():
            Declared.named(name)
        if self.sample is not None:
            whole_number("sample", self.sample)
        if self.catalog_flag == "none" and (self.catalog or self.replication_key):
            raise UsageError("catalog and replication_key have no effect with catalog_flag=none")
        if self.config_file is None:
            object.__setattr__(self, "_text", self.config if isinstance(self.config, str) else "")
            object.__setattr__(self, "config", as_mapping("config", self.config))
            try:
                encode_exactly(self.config)
            except TypeError as error:
                raise UsageError(f"config cannot be written as JSON: {error}") from None

    @property
    def config_file(self) -> Path | None:
        is_name = isinstance(self.config, str) and not self.config.lstrip().startswith("{")
        is_path = is_name or isinstance(self.config, os.PathLike)
        return Path(self.config).expanduser() if is_path else None

    def settings(self) -> dict[str, Any]:
        if (path := self.config_file) is None:
            return dict(self.config)
        if not path.is_file():  # its name is not shown, as it may be a mistyped config
            raise UsageError("config is neither a JSON object nor the path of a file")
        return json_object_in(path)

    @property
    def secrets(self) -> dict[str, str]:
        return {} if self.config_file else secrets_of(self.config) | masks([self._text])


def json_object_in(path: Path) -> dict[str, Any]:
    try:
        found = decode_exactly(path.read_bytes())
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    if not isinstance(found, dict):
        raise UsageError(f"{path} must hold a JSON object")
    return found


def secrets_of(settings: Mapping[str, Any]) -> dict[str, str]:
    found: dict[str, str] = {}
    for place, text in settings_in(settings, "config"):
        is_secret = may_be_secret(place, text) and not is_column(place)
        found |= passwords_in(text) | masks([text, *text.splitlines()] if is_secret else [])
    return found
