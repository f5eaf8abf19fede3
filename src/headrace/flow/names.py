"""Finding what a user's name refers to, and suggesting one when it refers to nothing."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

from headrace.flow.errors import UsageError

_MOST_LISTED = 12


class UnknownNameError(UsageError):
    """A name that matches nothing."""

    def __init__(self, kind: str, name: str, known: Collection[str], within: str = "") -> None:
        super().__init__(kind, name, list(known), within)
        self.kind = kind

    def __str__(self) -> str:
        kind, name, known, within = self.args
        problem = f"no {kind} {name!r}" + (f" in {within}" if within else "")
        if close := closest(name, known):
            return f"{problem}. Did you mean {close!r}?"
        return (
            f"{problem}. The {kind}s are: {listed(known)}" if known else f"{problem}: it has none"
        )


def loosely(name: str) -> str:
    return name.strip().casefold()


def find(name: str, known: Collection[str], kind: str = "column") -> str | None:
    """The known name that matches exactly, else the one that does but for case and outer spaces.

    >>> find("email", ["id", " Email"]), find("mail", ["id", " Email"])
    (' Email', None)
    """
    if name in known:
        return name
    matches = [other for other in known if loosely(other) == loosely(name)]
    if len(matches) > 1:
        raise UsageError(f"{kind} {name!r} could be any of {listed(matches)}. Spell it exactly")
    return matches[0] if matches else None


def require(name: str, known: Collection[str], kind: str = "column", within: str = "") -> str:
    found = find(name, known, kind)
    if found is None:
        raise UnknownNameError(kind, name, known, within)
    return found


def closest(name: str, known: Iterable[str]) -> str | None:
    spelled = {loosely(other): other for other in known}
    matches = get_close_matches(loosely(name), spelled, n=1)
    return spelled[matches[0]] if matches else None


def listed(names: Collection[str]) -> str:
    shown = ", ".join(repr(name) for name in list(names)[:_MOST_LISTED])
    more = len(names) - _MOST_LISTED
    return f"{shown} and {more} more" if more > 0 else shown


def first_repeat(names: Iterable[str]) -> str | None:
    seen = set()
    for name in names:
        if name in seen:
            return name
        seen.add(name)
    return None


def numbered(names: Iterable[str]) -> list[str]:
    """Make repeated names distinct.

    >>> numbered(["a", "a", "a_2"])
    ['a', 'a_3', 'a_2']
    """
    result = list(names)
    taken = set(result)
    counts: dict[str, int] = {}
    for index, name in enumerate(result):
        counts[name] = counts.get(name, 0) + 1
        if counts[name] > 1:
            while f"{name}_{counts[name]}" in taken:
                counts[name] += 1
            result[index] = f"{name}_{counts[name]}"
            taken.add(result[index])
    return result


def quoted(name: str) -> str:
    """The name as a SQL identifier."""
    return '"' + name.replace('"', '""') + '"'
