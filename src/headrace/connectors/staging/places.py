"""Whether a load goes in parts, and the folder in which those are staged."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from hashlib import sha256
from pathlib import Path
from typing import Any

from headrace.connectors.location import Location

SUFFIX = ".headrace-parts"
ABANDONED_AFTER = timedelta(days=7)


@dataclass(frozen=True)
class Staging:
    target: Location
    table: str = ""
    resumes: bool = False
    is_asked: bool = True
    """If not, the load goes in parts only where that pays, and otherwise says nothing."""
    chosen: str | None = None
    """The user's folder."""
    storage: Mapping[str, Any] = field(default_factory=dict)
    """The target's storage options."""

    def folder(self) -> Location:
        """Beside a target that is a file or a folder, and in the user's cache for any other."""
        target, path = self.target, self.target.path
        is_file = path is not None and not path.is_relative_to("/dev")
        whole = path.resolve() if path and is_file else target if target.scheme else Path.cwd()
        mark = sha256(f"{whole} {self.table}".encode(errors="replace")).hexdigest()[:16]
        name = f".{mark}{SUFFIX}"
        if self.chosen is not None:
            return Location.of(posixpath.join(self.chosen, name)).within(Path.cwd())
        if isinstance(whole, Path) and is_file:
            return Location.of(whole.with_name(name))
        if target.is_remote:
            scheme, _, rest = target.text.rstrip("/").partition("://")
            return Location.of(f"{scheme}://{posixpath.dirname(rest) or rest}/{name}")
        from platformdirs import user_cache_path

        return Location.of(user_cache_path("headrace") / name)
