"""The bodies of the API, for its OpenAPI description and for checking what callers send."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, StrictStr


class NewRun(BaseModel):
    model_config = ConfigDict(extra="forbid")

    workflow: str = Field(description="The name of one of the folder's workflows")
    inputs: dict[str, StrictStr | StrictBool | StrictInt | Decimal | None] = {}
    idempotency_key: str | None = Field(None, min_length=1, max_length=200)


class _Timed(BaseModel):
    status: str
    started_at: datetime | None
    finished_at: datetime | None
    seconds: float | None
    error: str | None


class Step(_Timed):
    model_config = ConfigDict(extra="allow")

    name: str
    rows_in: int | None
    rows_out: int | None
    progress: float | None
    log: list[dict[str, str]]


class Attempt(_Timed):
    attempt: int
    worker: str | None
    notices: list[str]
    steps: list[Step]


class Run(Attempt):
    """As `headrace runs show --json` prints it."""

    id: str
    workflow: str
    created_at: datetime | None
    due_at: datetime | None
    cause: str
    inputs: dict[str, str]
    overrides: dict[str, str]
    file: str | None
    definition: str | None
    result: Any
    earlier_attempts: list[Attempt]


class Input(BaseModel):
    name: str
    type: str
    required: bool
    default: str | None
    help: str


class Workflow(BaseModel):
    name: str
    description: str
    file: str
    schedule: str | None
    next_tick: datetime | None
    inputs: list[Input]


class Refusal(BaseModel):
    detail: str
