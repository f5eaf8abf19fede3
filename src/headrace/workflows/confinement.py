"""Keeps a caller who is not trusted, such as one of the API, from choosing just any location."""

import re
from pathlib import Path, PurePath

from headrace.flow.errors import UsageError, excerpt

_CODE = (".py", ".pyc", ".pth", ".so", ".yaml", ".yml")
_URL = re.compile(r"[a-z][\w+]+:/", re.IGNORECASE)


class Confined(str):
    """Text that such a caller has had a hand in. `fixed` is the start that the file gave."""

    fixed: str = ""
    chosen: tuple[str, ...] = ()
    """The caller's parts."""

    @staticmethod
    def given(text: str) -> "Confined":
        made = Confined(text)
        made.chosen = (text,)
        return made


def joined(pieces: list[str]) -> str:
    confined = [piece for piece in pieces if isinstance(piece, Confined)]
    if not confined:
        return "".join(pieces)
    made, first = Confined("".join(pieces)), [*map(id, pieces)].index(id(confined[0]))
    made.fixed = "".join(pieces[:first]) + confined[0].fixed
    made.chosen = tuple(part for piece in confined for part in piece.chosen)
    return made


def check_place(text: Confined, base: Path, root: Path) -> None:
    """It stays in `root`, or else in the folder or at the server that the file names before it."""
    if re.match("https?://", text.fixed, re.IGNORECASE):
        is_fine = bool(re.search("[/?]", text.fixed.partition("://")[2]))  # the rest is encoded
    elif _URL.match(text.fixed):
        is_past_host = "/" in text.fixed.partition("://")[2]
        is_plain = all(re.fullmatch(r"[\w./-]+", part) for part in text.chosen)
        is_file = text.fixed.startswith(("sqlite:", "duckdb:"))
        path = text.partition(":///")[2]
        is_fine = is_past_host and is_plain and ".." not in text.removeprefix(text.fixed)
        is_fine &= not is_file or _stays(path, text.fixed.partition(":///")[2], base, root)
    else:
        is_fine = not _URL.match(text) and text != "-" and _stays(text, text.fixed, base, root)
    if not is_fine:
        raise UsageError(
            f"{excerpt(', '.join(text.chosen))} is not allowed here. An input must name data "
            "inside the folder, unless the workflow declares it with `anywhere: true`"
        )


def _stays(text: str, fixed: str, base: Path, root: Path) -> bool:
    folder = fixed[: fixed.rfind("/") + 1]
    own = PurePath(text.removeprefix(folder))
    if "\0" in text or own.suffix.lower() in _CODE or (not folder and text.startswith("~")):
        return False
    if any(part.startswith(".") for part in own.parts):
        return False
    limit = (base / Path(folder).expanduser()).resolve() if folder else root
    whole = Path(text).expanduser() if folder else Path(text)
    return (base / whole).resolve().is_relative_to(limit)
