"""The steps that a workflow file can name. A step's code and options are its Python ones."""

from collections.abc import Callable
from typing import Any

from headrace.connectors.documents.steps import store
from headrace.connectors.handle import execute
from headrace.connectors.steps import read, write
from headrace.flow.each import collect_each, each, each_slice, filter_each
from headrace.replication.steps import sync, verify
from headrace.shaping.checking import check
from headrace.shaping.flattening import flatten
from headrace.shaping.keys import dedupe
from headrace.shaping.querying import sql
from headrace.table.transforms import cast, derive, drop, rename, select, where

StepMaker = Callable[..., Any]

_BUILT_IN: list[StepMaker] = [read, where, select, derive, rename, drop, cast, write]
_BUILT_IN += [flatten, dedupe, check, sql, store, execute, sync, verify]
PER_ELEMENT: list[StepMaker] = [each, each_slice, collect_each, filter_each]
STEPS: dict[str, StepMaker] = {maker.__name__: maker for maker in _BUILT_IN + PER_ELEMENT}
