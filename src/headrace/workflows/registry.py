"""The steps that a workflow file can name. A step's code and options are its Python ones."""

from collections.abc import Callable
from typing import Any

from headrace.connectors.steps import read, write
from headrace.flow.step import Step
from headrace.table.transforms import cast, derive, drop, rename, select, where

StepMaker = Callable[..., Step[Any, Any]]

_BUILT_IN: list[StepMaker] = [read, where, select, derive, rename, drop, cast, write]
STEPS: dict[str, StepMaker] = {maker.__name__: maker for maker in _BUILT_IN}
