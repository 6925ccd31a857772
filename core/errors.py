"""Errors that are the user's to fix, and how any error is put in one line."""

import re
from heapq import nlargest

# Exit statuses. Each outranks the one after it, and both outrank the program's own.
MISUSE = 2
FINDING = 3

_MOST_COMPARED = 300  # difflib is slow, so of more names only the likeliest are compared


class TensorstepError(Exception):
    """Misuse or unreadable input. The message is one line that names the cause."""


class UnknownTensorError(TensorstepError, LookupError):
    """No single tensor goes by this name."""


class NotRecordedError(TensorstepError):
    """The trace does not hold what the question needs."""


def describe(error: BaseException) -> str:
    """The error as one line, with its type unless the message was written for users."""
    message = " ".join(str(error).split())
    if isinstance(error, TensorstepError):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def unknown(kind: str, name: str, known: list[str]) -> str:
    """The message for a name that is not among the known ones."""
    if nearest := _nearest(name, known):
        return f"no {kind} named {name!r}; did you mean {', '.join(nearest)}?"
    if len(known) <= 12:
        return f"no {kind} named {name!r}; there are: {', '.join(sorted(known)) or 'none'}"
    return f"no {kind} named {name!r}"


def compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise TensorstepError(f"bad regular expression {pattern!r}: {error}") from None


def _nearest(name: str, known: list[str]) -> list[str]:
    from difflib import get_close_matches

    name = name[:300]
    if len(known) > _MOST_COMPARED:
        pieces = [name[at : at + 3] for at in range(0, len(name), len(name) // 12 + 1)]
        known = nlargest(
            _MOST_COMPARED,
            known,
            key=lambda other: (sum(map(other.__contains__, pieces)), -len(other)),
        )
    containing = sorted((other for other in known if len(name) > 2 and name in other), key=len)
    return list(dict.fromkeys(get_close_matches(name, known, cutoff=0.6) + containing))[:3]
