"""Errors that are the user's to fix, and how any error is put in one line."""

# Exit statuses. Each outranks the one after it, and both outrank the program's own.
MISUSE = 2
FINDING = 3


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


def unknown(kind: str, name: str, known: "list[str]") -> str:
    """The message for a name that is not among the known ones."""
    from difflib import get_close_matches

    if len(known) <= 12:
        return f"no {kind} named {name!r}; there are: {', '.join(sorted(known)) or 'none'}"
    nearest = get_close_matches(name, known, n=3, cutoff=0.5)
    hint = f"; did you mean {', '.join(nearest)}?" if nearest else ""
    return f"no {kind} named {name!r}{hint}"
