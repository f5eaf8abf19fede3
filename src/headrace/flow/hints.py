"""Annotations that tell a workflow file how to treat an option of a step."""

from typing import Annotated

SQL = "sql"
PLACE = "place"
BRANCH = "branch"
"""Marks a step that gets the same value as the step around it."""

Sql = Annotated[str, SQL]
"""Inputs reach it as bound `$name` parameters, and are never pasted in."""
