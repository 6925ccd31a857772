"""How a plugin's fault is told: in one line, with the traceback on request."""

import os
import sys

from tensorstep.core.errors import describe

TRACEBACK_VARIABLE = "TENSORSTEP_TRACEBACK"


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


def explain(error: BaseException) -> str:
    """The error as one line. If the user has asked for tracebacks, this prints one first."""
    if is_switched_on(TRACEBACK_VARIABLE):
        from traceback import print_exception

        print_exception(error, file=sys.stderr)
    return describe(error)
