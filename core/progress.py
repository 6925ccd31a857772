"""Long work says how far it has come. A frontend asks, from another thread, and shows it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from time import monotonic
from typing import TypeVar

from tensorstep.core.document import printable

_PATIENCE = 1.0  # seconds; shorter work is not worth a word
_SPINNER = "|/-\\"
_BAR = 20

T = TypeVar("T")


@dataclass(eq=False)
class _Count:
    what: str
    total: int | None
    done: int = 0


_counts: list[_Count] = []


def counting(items: Iterable[T], what: str, total: int | None = None) -> Iterator[T]:
    """The items, counted as they are taken. `what` is their plural, such as "tensors"."""
    _counts.append(count := _Count(what, total))
    try:
        for count.done, item in enumerate(items):
            yield item
    finally:
        if count in _counts:
            _counts.remove(count)


class Progress:
    """A piece of work that begins now."""

    def __init__(self, label: str) -> None:
        self._label = printable(label)
        self._began = monotonic()
        _counts.clear()  # a traceback may keep cancelled ones alive

    def line(self, width: int) -> str:
        """One line about it; empty while it is too early to say anything."""
        if (seconds := monotonic() - self._began) < _PATIENCE:
            return ""
        parts = [f"{seconds:.0f} s", "Ctrl-C cancels"]
        for count in _counts[:1]:
            if count.total:
                bar = ("#" * (_BAR * count.done // count.total)).ljust(_BAR, ".")
                parts[:0] = [f"[{bar}]"] * (width >= 100)
                parts.insert(-2, f"{count.done:,} of {count.total:,} {count.what}")
            else:
                parts.insert(0, f"{count.done:,} {count.what}")
        tail = "  ".join(parts)
        label = self._label[: max(width - len(tail) - 4, 0)]
        return f"{_SPINNER[int(seconds * 8) % len(_SPINNER)]} {label}  {tail}"[:width]
