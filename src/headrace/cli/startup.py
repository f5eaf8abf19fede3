"""Spares a command the imports that it has no use for."""

import sys


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def without_pandas() -> None:
    """For a command that runs no code of the user's. Arrow would load pandas, which takes 0.3 s."""
    sys.meta_path.insert(0, _NoPandas())
