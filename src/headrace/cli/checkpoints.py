"""`headrace runs checkpoints` and `headrace runs forget`."""

from headrace.cli.output import aligned, counted, print_json
from headrace.cli.reports import local_time
from headrace.monitoring.logs import harmless, say
from headrace.runs.checkpoint_messages import Facts, Forget, ListCheckpoints
from headrace.runs.dispatch import dispatch


def checkpoints(name: str | None, workflow: str | None, json: bool) -> None:
    found = dispatch(ListCheckpoints(name, workflow))
    if json:
        print_json(found)
        return
    if not found:
        say.info("No such checkpoints. One is kept until a run has completed its slices.")
        return
    names = ["ID", "NAME", "WORKFLOW", "STEP", "DONE", "FAILED", "LAST ATTEMPT", "INPUTS"]
    lines = aligned([names, *map(_summary, found)])
    for one in (one for one in found if one.get("attempts")):
        names = ["SLICE", "SIZE", "ATTEMPT", "STATUS", "RUN", "START", ""]
        lines += ["", f"{one['id']}:", *aligned([names, *map(_attempt, one["attempts"])])]
    print(harmless("\n".join(lines)))


def _summary(one: Facts) -> list[str]:
    return [
        *(one["id"], one["name"], one["workflow"] or one["home"], one["step"]),
        *(f"{one['done']:,}", f"{one['failed']:,}", local_time(one["last_attempt_at"])),
        ", ".join(f"{name}={value}" for name, value in one["inputs"].items()),
    ]


def _attempt(one: Facts) -> list[str]:
    plain = [str(one[name]) for name in ("slice", "size", "attempt", "status", "run")]
    return [*plain, local_time(one["started_at"]), one["error"] or ""]


def forget(name: str, workflow: str | None, json: bool) -> None:
    count = dispatch(Forget(name, workflow))
    say.info("%s forgotten.", counted(count, "checkpoint"))
    if json:
        print_json({"forgotten": count})
