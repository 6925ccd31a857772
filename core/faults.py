"""How a plugin's fault is told: in one line, with the traceback on request."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tensorstep.core.errors import describe

TRACEBACK_VARIABLE = "TENSORSTEP_TRACEBACK"

_requested = False


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


@contextmanager
def showing_tracebacks() -> Iterator[None]:
    global _requested
    before, _requested = _requested, True
    try:
        yield
    finally:
        _requested = before


def explain(error: BaseException) -> str:
    """The error as one line. If the user has asked for tracebacks, this prints one first."""
    if _requested or is_switched_on(TRACEBACK_VARIABLE):
        from traceback import print_exception

        print_exception(error, file=sys.stderr)
    return describe(error)
