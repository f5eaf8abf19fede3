"""The `headrace` command: a thin front over the commands and queries on runs."""

import gc
import sys
import traceback
from typing import NoReturn

from headrace.cli.parser import parser
from headrace.cli.startup import Setup
from headrace.cli.stopping import INTERRUPTED, stop_on_sigterm
from headrace.flow.errors import Cancelled, StepError, UsageError, explain
from headrace.flow.secrets import passwords_in
from headrace.flow.story import shortened
from headrace.monitoring.logs import say, secrets, without_secrets

_FAILED, _BAD_USAGE, _BROKEN_PIPE = 1, 2, 141


def main() -> NoReturn:
    # Imports and teardown pass many objects that are no garbage. Sparing the collector those
    # takes a fifth off a small run.
    gc.set_threshold(100_000)
    code = _exit_code()
    gc.freeze()
    sys.exit(code)


def _exit_code() -> int:
    for argument in sys.argv[1:]:
        secrets.update(passwords_in(argument))
    given = vars(parser().parse_args())
    command, debug = given.pop("command"), given.pop("debug", False)
    stop_on_sigterm()
    try:
        Setup.taken_from(given).enter()
        return command(**given) or 0
    except (KeyboardInterrupt, Cancelled):
        return INTERRUPTED
    except Exception as error:
        if isinstance(error.__cause__ if isinstance(error, StepError) else error, BrokenPipeError):
            sys.stdout = None  # or Python would try to flush it once more
            return _BROKEN_PIPE
        message = "".join(traceback.format_exception(error)) if debug else explain(error)
        say.error(
            "error: %s", without_secrets(message) if debug else shortened(without_secrets(message))
        )
        return _BAD_USAGE if isinstance(error, UsageError) else _FAILED
