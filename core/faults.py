"""How a fault is told: in one line on stderr, with the traceback on request."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tensorstep.core.document import printable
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


def notice(message: str) -> None:
    """One line of our own, on stderr."""
    print(f"tensorstep: {printable(message)}", file=sys.stderr, flush=True)


def explain(error: BaseException) -> str:
    """The error as one line. If the user has asked for tracebacks, this prints one first."""
    if _requested or is_switched_on(TRACEBACK_VARIABLE):
        from traceback import print_exception

        print_exception(error, file=sys.stderr)
    return describe(error)
