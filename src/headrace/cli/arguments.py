"""NAME=VALUE arguments."""

from typing import Any

from headrace.flow.errors import UsageError


def pairs(flag: str, texts: list[str], **flags: Any) -> dict[str, Any]:
    """Their values by name, together with those of the flags of their own that were given."""
    found = {name: value for name, value in flags.items() if value is not None}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or not name:
            raise UsageError(f"{flag} takes NAME=VALUE, not {text!r}")
        if name in found:
            raise UsageError(f"{name} is given twice")
        found[name] = value
    return found


def sided(reading: dict[str, Any], writing: dict[str, Any]) -> dict[str, Any]:
    """The options of a source and of a target, as a run's inputs."""
    sides = {"read": reading, "write": writing}
    return {f"{side}.{name}": value for side in sides for name, value in sides[side].items()}
