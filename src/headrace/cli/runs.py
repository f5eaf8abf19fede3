"""`headrace runs`."""

from headrace.cli.output import aligned, harmless, print_json, say
from headrace.flow.state import RunState, StepState
from headrace.runs.history import as_json
from headrace.runs.store import open_store


def list_runs(limit: int, json: bool) -> None:
    """List runs, newest first."""
    with open_store() as store:
        runs = store.newest(limit)
    if json:
        print_json([as_json(run) for run in runs])
    elif runs:
        rows = [
            [r.id, r.workflow, r.status, _started(r), _time(r), _count(r.steps[-1].rows_out)]
            for r in runs
        ]
        print("\n".join(aligned([["ID", "WORKFLOW", "STATUS", "STARTED", "TIME", "ROWS"], *rows])))
    else:
        say.info("No runs yet. `headrace copy` and `headrace run` record theirs.")


def show(id: str, json: bool) -> None:
    """Show a run and its steps."""
    with open_store() as store:
        run = store.find(id)
    if json:
        print_json(as_json(run))
        return
    steps = [
        [s.name, s.status, _count(s.rows_in), _count(s.rows_out), _time(s), _place(s)]
        for s in run.steps
    ]
    lines = [
        f"Run {run.id} of {run.workflow}: {run.status}, started {_started(run)}, time {_time(run)}",
        *(f"input {name} = {value}" for name, value in run.inputs.items()),
        "",
        *aligned([["STEP", "STATUS", "ROWS IN", "ROWS OUT", "TIME", ""], *steps]),
        *([""] if run.notices or run.error else []),
        *run.notices,
        *([f"error: {run.error}"] if run.error else []),
    ]
    print(harmless("\n".join(lines)))


def _started(run: RunState) -> str:
    return f"{run.started_at.astimezone():%Y-%m-%d %H:%M:%S}" if run.started_at else "-"


def _time(state: RunState | StepState) -> str:
    return f"{state.seconds:.2f} s" if state.finished_at else "-"


def _count(rows: int | None) -> str:
    return "-" if rows is None else f"{rows:,}"


def _place(step: StepState) -> str:
    return str(step.details.get("source") or step.details.get("target") or "")
