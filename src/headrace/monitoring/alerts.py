"""Tells people how a run ended, by e-mail, webhook or chat, through Apprise."""

import logging
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

from headrace.flow.errors import HeadraceError, UsageError, explain
from headrace.flow.extras import missing_extra, needing
from headrace.flow.secrets import masked, passwords_in
from headrace.flow.state import RunState, StepState
from headrace.flow.story import shortened
from headrace.workflows.header import Alert
from headrace.workflows.inputs import Inputs, NotYetKnownError

_log = logging.getLogger("headrace")
_TITLES = {"failure": "failed", "success": "completed", "recovery": "works again"}
_TITLES |= {"rejects": "rejected rows"}
_TONES = {"failure": "failure", "rejects": "warning"}
_SECONDS = 20
_MOST_STEPS = 20


def send(alerts: Sequence[Alert], events: Sequence[str], run: RunState) -> list[str]:
    """Each alert goes out once, for the first event that it is on. Returns what went wrong."""
    troubles = []
    for alert in alerts:
        event, inputs = next((one for one in events if one in alert.on), None), Inputs()
        try:
            if event:
                _notify(_recipient(alert, inputs), event, run)
            else:
                _check_quickly(alert, inputs)
        except Exception as error:
            secrets = inputs.secrets | passwords_in(alert.to.text("to"))
            reason = masked(explain(error).removeprefix(f"{alert.to.place}: "), secrets)
            outcome = "was not sent" if event else "could not be sent if it were needed"
            troubles.append(f"the alert of {alert.to.place} {outcome}: {reason}")
            _log.warning(troubles[-1], extra={"run": run.id, "workflow": run.workflow})
    return troubles


def check_alerts(alerts: Sequence[Alert]) -> Iterator[str]:
    """Raise for a URL that is wrong, and yield what could not be checked."""
    for alert in alerts:
        try:
            with alert.to.blamed(but=NotYetKnownError):
                _recipient(alert, Inputs())
        except NotYetKnownError as error:
            yield f"{alert.to.place}: the alert is not checked, since {error}"


def _check_quickly(alert: Alert, inputs: Inputs) -> None:
    """Or the night of the first failure would be the first to show it. Apprise is slow to load."""
    inputs.expanded(alert.to)
    if not find_spec("apprise"):
        raise missing_extra("alerts", "an alert")


def _recipient(alert: Alert, inputs: Inputs) -> Any:
    with needing("alerts", "an alert"):
        import apprise

    # Its own log quotes the URLs, which are keys.
    logging.getLogger("apprise").disabled = True
    asset = apprise.AppriseAsset(app_id="Headrace", app_desc="Headrace", image_url_mask="")
    made = apprise.Apprise(asset=asset)
    if not made.add(inputs.expanded(alert.to)):
        raise UsageError(
            "Apprise knows no such URL. It takes mailto://, json://, slack:// and more"
        )
    return made


def _notify(recipient: Any, event: str, run: RunState) -> None:
    if not recipient.notify(
        title=f"{run.workflow} {_TITLES[event]}",
        body=_body(run),
        notify_type=_TONES.get(event, "success"),
        body_format="text",
        timeout=_SECONDS,
    ):
        raise HeadraceError("its server refused it, or could not be reached")


def _body(run: RunState) -> str:
    steps = map(_step_line, run.steps[:_MOST_STEPS])
    lines = [f"Run {run.id} of {run.workflow}: {run.status} after {run.seconds or 0:.1f} s."]
    lines += [shortened(run.error)] if run.error else []
    return "\n".join([*lines, "", *steps, "", f"headrace runs show {run.id}"])


def _step_line(step: StepState) -> str:
    counts = {"rows": step.rows_out, "rejected": step.details.get("rejected")}
    told = (f"{name}: {count:,}" for name, count in counts.items() if count)
    return ", ".join([f"{step.name}: {step.status}", *told])
