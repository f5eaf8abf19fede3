"""What a run has done for good, so that a later attempt does not do it again."""

from collections.abc import Mapping
from typing import Any

Facts = Mapping[str, Any]


class Receipts:
    """By occasion. These end with the process; those of a recorded run are in the run store."""

    outlive_the_process = False
    owner = ""
    """Takes the place of the run's id in occasions, where later runs take the work up."""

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
