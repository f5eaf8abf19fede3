"""Spares a command the imports that it has no use for."""

import os
import sys


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def start_light() -> None:
    """For a command that runs no code of the user's."""
    # Arrow would load pandas, in 0.3 s, and NumPy would spin up threads for linear algebra.
    sys.meta_path.insert(0, _NoPandas())
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
