"""What is wrong with a file of a dump, as one line that names it."""

from collections.abc import Iterator
from contextlib import contextmanager

from google.protobuf.message import DecodeError

from tensorstep.core.errors import NotRecordedError
from tensorstep.plugins.tfdbg.wire import Refused

UNREADABLE = (DecodeError, OSError, MemoryError)


def damage(path: str, error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{path} cannot be read ({error.strerror})"
    if isinstance(error, MemoryError):
        return f"{path} does not fit in memory"
    if isinstance(error, Refused):
        return f"{path} {error}"
    return f"{path} is cut off or damaged"


@contextmanager
def reading_file(path: str) -> Iterator[None]:
    """Raises NotRecordedError for whatever is wrong with it."""
    try:
        yield
    except (*UNREADABLE, ValueError) as error:
        raise NotRecordedError(damage(path, error)) from error


def warn_once(warnings: list[str], message: str) -> None:
    if message not in warnings:
        warnings.append(message)
