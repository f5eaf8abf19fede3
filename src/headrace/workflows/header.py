"""All that a workflow says beside its steps. Reading it runs no code and expands nothing."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from headrace.flow.durations import seconds_of
from headrace.flow.names import require
from headrace.workflows.document import Node
from headrace.workflows.inputs import Input

if TYPE_CHECKING:
    from headrace.workflows.schedule import Schedule

KEYS = {
    "name": "The workflow's name. By default, the file's",
    "description": "What it is for",
    "inputs": "Each input's default, or its type, required and help",
    "connections": "Names for databases and other places",
    "modules": "Python modules that register steps or middleware",
    "schedule": "A cron expression, or cron and timezone",
    "overlap": "Whether two of its runs may go at once",
    "alerts": "Apprise URLs, or each one's to and on",
    "retention": "How long its finished runs are kept, such as 90d",
    "rejects": "The file that keeps bad rows",
    "max_rejects": "A count, or a share such as 1%",
    "resume": "Whether every load keeps its finished parts for the next run",
    "cluster": "The address of a Dask scheduler that does the loads' parts, or local",
    "steps": "The steps, in order",
}
EVENTS = ["failure", "success", "recovery", "rejects"]


@dataclass(frozen=True)
class Alert:
    to: Node
    on: Collection[str] = ("failure", "recovery")


@dataclass(frozen=True, kw_only=True)
class Header:
    name: str
    description: str = ""
    inputs: Mapping[str, Input] = field(default_factory=dict)
    schedule: Schedule | None = None
    overlap: bool = False
    alerts: tuple[Alert, ...] = ()
    retention: float | None = None
    """In seconds."""

    @staticmethod
    def of(root: Node, default_name: str) -> Header:
        entries = root.settings("a workflow", KEYS, "key")
        declared = entries["inputs"].mapping("inputs") if "inputs" in entries else {}
        texts = {key: entries[key].text(key) for key in ("name", "description") if key in entries}
        if texts.get("name", "").strip() in (".", ".."):
            raise entries["name"].error("a name needs more than dots")
        return Header(
            name=texts.get("name", "").strip() or default_name,
            description=texts.get("description", ""),
            inputs={name: Input.of(name, node) for name, node in declared.items()},
            schedule=_schedule(entries["schedule"]) if "schedule" in entries else None,
            overlap="overlap" in entries and entries["overlap"].flag("overlap"),
            alerts=tuple(map(_alert, entries["alerts"].items())) if "alerts" in entries else (),
            retention=_seconds(entries["retention"]) if "retention" in entries else None,
        )


def _schedule(node: Node) -> Schedule:
    from headrace.workflows.schedule import Schedule

    given = node.with_first("cron").settings("a schedule", ["cron", "timezone"])
    if "cron" not in given:
        raise node.error("a schedule needs cron")
    with node.blamed():
        return Schedule(**{name: value.text(name) for name, value in given.items()})


def _alert(node: Node) -> Alert:
    given = node.with_first("to").settings("an alert", ["to", "on"])
    if "to" not in given:
        raise node.error("an alert needs to, its URL")
    given["to"].text("to")
    if "on" not in given:
        return Alert(given["to"])
    with given["on"].blamed():
        words = [word for item in given["on"].items() for word in item.text("on").split(",")]
        return Alert(given["to"], [require(word, EVENTS, "event") for word in words])


def _seconds(node: Node) -> float:
    with node.blamed():
        return seconds_of(node.text("retention"))
