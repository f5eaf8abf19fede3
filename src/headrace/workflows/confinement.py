"""Keeps a caller who is not trusted, such as one of the API, from choosing just any location."""

import re
from pathlib import Path, PurePath

from headrace.flow.errors import UsageError, excerpt

_CODE = (".py", ".pyc", ".pth", ".so", ".sh", ".sql", ".yaml", ".yml")
_OTHER_DATA = (".txt", ".dat", ".tab", ".psv", ".db", ".duckdb", ".sqlite", ".sqlite3")
_URL = re.compile(r"[a-z][\w+]+:/", re.IGNORECASE)


class Confined(str):
    """Text that such a caller has had a hand in."""

    chosen: tuple[str, ...] = ()
    """The caller's parts."""
    start: str = ""
    end: str = ""
    """What the file has before the first of them, and after the last."""

    @staticmethod
    def given(text: str) -> "Confined":
        made = Confined(text)
        made.chosen = (text,)
        return made


def joined(pieces: list[str]) -> str:
    own = {n: piece for n, piece in enumerate(pieces) if isinstance(piece, Confined)}
    if not own:
        return "".join(pieces)
    made, first, last = Confined("".join(pieces)), min(own), max(own)
    made.start = "".join(pieces[:first]) + own[first].start
    made.end = own[last].end + "".join(pieces[last + 1 :])
    made.chosen = tuple(part for piece in own.values() for part in piece.chosen)
    return made


def check_place(text: Confined, base: Path, root: Path, *, may_be_prose: bool = False) -> None:
    """It stays in `root`, or else in the folder or at the server that the file names before it."""
    if may_be_prose and not text:
        return
    is_past_host = bool(re.search("[/?]", text.start.partition("://")[2]))
    if re.match("https?://", text.start, re.IGNORECASE):
        is_fine = is_past_host  # the rest is encoded
    elif _URL.match(text.start) and not text.start.startswith(("sqlite:///", "duckdb:///")):
        is_plain = all(re.fullmatch(r"[\w./-]+", part) for part in text.chosen)
        is_fine = is_past_host and is_plain and ".." not in text.removeprefix(text.start)
    else:
        path, start = (
            re.sub(r"^\w+:///", "", one) if is_past_host else one for one in (text, text.start)
        )
        is_fine = _stays(path, start, text.end, base, root, may_be_prose)
    if not is_fine:
        raise UsageError(
            f"{excerpt(', '.join(text.chosen))} is not allowed here. An input must name data "
            "inside the folder, unless the workflow declares it with `anywhere: true`"
        )


def _stays(text: str, start: str, end: str, base: Path, root: Path, may_be_prose: bool) -> bool:
    from headrace.connectors.location import Location

    folder = start[: start.rfind("/") + 1]
    is_elsewhere = _URL.match(text) or text == "-" or (not folder and text.startswith("~"))
    if is_elsewhere or "\0" in text or ".." in PurePath(text.removeprefix(folder)).parts:
        return False
    limit = (base / Path(folder).expanduser()).resolve() if folder else root
    location = Location.of(Path(text)).within(base)
    assert location.path
    try:
        if not location.path.resolve().is_relative_to(limit):  # before a glob looks around there
            return False
        is_many = location.is_many
        files = [Path(file.path or "") for file in location.files()] if is_many else [location.path]
        # What the file itself ends the name with is its author's choice.
        has_suffix = bool(re.search(r"\.\w+$", end))
        return all(_is_data(file.resolve(), limit, has_suffix, may_be_prose) for file in files)
    except OSError:  # too long to be any file's name
        return may_be_prose


def _is_data(path: Path, limit: Path, has_suffix: bool, may_be_prose: bool) -> bool:
    from headrace.connectors.location import Location
    from headrace.connectors.registry import format_by_suffix

    if not path.is_relative_to(limit):
        return False
    suffix = Location.of(path).suffix
    if may_be_prose and not path.exists():
        return suffix not in _CODE
    is_known = format_by_suffix(suffix) or suffix in _OTHER_DATA or not (suffix or path.is_file())
    is_hidden = any(part.startswith(".") for part in path.relative_to(limit).parts)
    return bool(has_suffix or is_known) and not is_hidden
