"""A step under a name, ready to run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from headrace.flow.context import Context
from headrace.flow.interpreter import Run
from headrace.flow.middleware import Middleware
from headrace.flow.rejects import rejects_for
from headrace.flow.state import RunState
from headrace.flow.step import Step


@dataclass(frozen=True)
class Workflow:
    """A step under a name, with the values of its inputs."""

    name: str
    step: Step[None, Any]
    inputs: Mapping[str, Any] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    rejects: object = None
    max_rejects: object = None

    def run(self, middleware: Sequence[Middleware] = ()) -> Any:
        context = Context(
            inputs=self.inputs,
            run=RunState(self.name),
            middleware=middleware,
            secrets=dict(self.secrets),
            rejects=rejects_for(self.rejects, self.max_rejects),
        )
        self.step.check_needs(context)
        return Run(self.step, None, context).result(drained=True)
