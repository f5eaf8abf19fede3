"""What a run needs of the cluster that its loads use."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from headrace.flow.context import Context


class Cluster(Protocol):
    def reach(self, context: Context) -> None:
        """At the run's start: fail if it is not there."""


makers: list[Callable[[object], Cluster]] = []
"""What `cluster=` makes. The package root fills this in."""


def cluster_for(given: object) -> Cluster | None:
    return None if given is None else makers[0](given)
