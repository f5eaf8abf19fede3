"""What a run has done for good, so that a later attempt does not do it again."""

from collections import Counter
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

Facts = Mapping[str, Any]


class Receipts:
    """By occasion. These end with the process; those of a recorded run are in the run store."""

    outlive_the_process = False

    def __init__(self) -> None:
        self._kept: dict[str, Facts] = {}

    def find(self, occasion: str) -> Facts | None:
        return self._kept.get(occasion)

    def keep(self, occasion: str, facts: Facts) -> None:
        self._kept[occasion] = facts

    def confirm(self) -> None:
        """Raise `Cancelled` if a later attempt has taken the run over."""

    def announce(self, occasion: str, facts: Facts, target: str, before: str, after: str) -> None:
        """Under a target's lock: it is about to go from one version to another."""

    def settle(self, target: str, version: str) -> None:
        """Under a target's lock: its version tells what came of a killed run's announcement."""


class Identities:
    """Knows elements by their content, since a retry may find a collection in another order.

    >>> known, again = Identities(), Identities()
    >>> a, b, second_a = map(known.of, range(3), "aba")
    >>> list(map(again.of, range(3), "baa")) == [b, a, second_a] and a != second_a
    True
    """

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def of(self, index: int, item: object) -> str:
        text = repr(item)
        if " at 0x" in text:  # an address says nothing in another process
            return str(index)
        digest = blake2b(text.encode(errors="backslashreplace"), digest_size=12).hexdigest()
        self._seen[digest] += 1
        return f"{digest}.{self._seen[digest]}"
