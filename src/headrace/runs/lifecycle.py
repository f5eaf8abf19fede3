"""The one state machine of a run."""

from headrace.flow.errors import HeadraceError
from headrace.flow.state import Status

WAITING = (Status.PENDING, Status.SCHEDULED)
FINISHED = (Status.COMPLETED, Status.FAILED, Status.CANCELLED)

MOVES = {
    Status.PENDING: {Status.RUNNING, Status.PAUSED, Status.CANCELLED, Status.FAILED},
    Status.SCHEDULED: {Status.RUNNING, Status.PAUSED, Status.CANCELLED},
    # Back to pending when its worker has died.
    Status.RUNNING: {Status.PAUSED, Status.PENDING, *FINISHED},
    # Its last step may end before the pause takes hold.
    Status.PAUSED: {Status.RUNNING, *WAITING, *FINISHED},
    Status.COMPLETED: set(),
    Status.FAILED: {Status.PENDING},
    Status.CANCELLED: {Status.PENDING},
}


class IllegalMoveError(HeadraceError):
    """A command that a run's status does not allow."""

    def __init__(self, id: str, status: Status, what: str) -> None:
        super().__init__(f"run {id} is {status}, so it cannot be {what}")
