"""A step under a name, ready to run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import chdir, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headrace.flow.cluster import cluster_for
from headrace.flow.context import Context
from headrace.flow.errors import StepError
from headrace.flow.interpreter import Run
from headrace.flow.middleware import Middleware
from headrace.flow.rejects import rejects_for
from headrace.flow.state import RunState, Status, now
from headrace.flow.step import Step
from headrace.workflows.header import Header


@dataclass(frozen=True)
class Workflow:
    """With the values of its inputs."""

    header: Header
    step: Step[None, Any]
    inputs: Mapping[str, Any] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    rejects: object = None
    max_rejects: object = None
    resume: bool = False
    cluster: object = None
    folder: Path | None = None
    """The current folder while it runs."""
    unknown: Sequence[str] = ()
    """The inputs that a check did without."""
    unchecked: Sequence[str] = ()
    """What a check could not do."""

    @property
    def name(self) -> str:
        return self.header.name

    def run(self, middleware: Sequence[Middleware] = (), run: RunState | None = None) -> Any:
        """`run` is given for one that is on record already."""
        run = run or RunState(self.name)
        context = Context(
            inputs=self.inputs,
            run=run,
            attempt=run.attempt,
            now=run.first_started_at or now(),
            middleware=middleware,
            secrets=dict(self.secrets),
            rejects=rejects_for(self.rejects, self.max_rejects),
            resume=self.resume,
            cluster=cluster_for(self.cluster),
        )
        self.step.check_needs(context)
        with chdir(self.folder) if self.folder else nullcontext():
            try:
                return Run(self.step, None, context).result(drained=True)
            except SystemExit as error:  # it must not end the command as if all were well
                failed = (step.name for step in reversed(run.steps) if step.status is Status.FAILED)
                raise StepError(next(failed, self.name), run.error or "") from error
