"""Annotations that tell a workflow file how to treat an option of a step."""

from typing import Annotated

SQL = "sql"
PLACE = "place"

Sql = Annotated[str, SQL]
"""Inputs reach it as bound `$name` parameters, and are never pasted in."""
