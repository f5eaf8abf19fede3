"""The `headrace` command: a thin front that builds ordinary steps and runs them."""

import argparse
import gc
import signal
import sys
import traceback
from typing import NoReturn

from headrace.flow.errors import Cancelled, StepError, UsageError, explain
from headrace.flow.secrets import masked, passwords_in

LOG_LEVELS = ["debug", "info", "warning", "error"]

_FAILED, _BAD_USAGE, _INTERRUPTED, _BROKEN_PIPE = 1, 2, 130, 141


def main() -> NoReturn:
    # Imports make many objects and no garbage; collecting less often saves a tenth of the start.
    gc.set_threshold(100_000)
    from headrace.cli.app import app
    from headrace.cli.output import say, say_on_stderr, secrets

    # Taken out first, so that these two may stand anywhere on the line.
    common = argparse.ArgumentParser("headrace", add_help=False, allow_abbrev=False)
    common.add_argument("--debug", action="store_true")
    common.add_argument("--log-level", type=str.lower, choices=LOG_LEVELS, default="info")
    settings, arguments = common.parse_known_args()
    say_on_stderr(settings.log_level)
    for argument in arguments:
        secrets.update(passwords_in(argument))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(arguments, prog_name="headrace")
    except (KeyboardInterrupt, Cancelled):
        sys.exit(_INTERRUPTED)
    except Exception as error:
        if isinstance(error.__cause__ if isinstance(error, StepError) else error, BrokenPipeError):
            sys.stdout = None  # or Python would try to flush it once more
            sys.exit(_BROKEN_PIPE)
        message = "".join(traceback.format_exception(error)) if settings.debug else explain(error)
        say.error("error: %s", masked(message, secrets))
        sys.exit(_BAD_USAGE if isinstance(error, UsageError) else _FAILED)
    sys.exit()
