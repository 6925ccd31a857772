"""The latest records of a run, which is all that it holds in memory."""

from collections import deque
from collections.abc import Iterator
from itertools import chain

from tensorstep.core.capture.keeper import Keeper
from tensorstep.core.capture.record import Record
from tensorstep.core.model import Array

_AT_LEAST = 5_000  # records, so that a short program is there in full
_AT_MOST = 250_000  # records, however long a step is
BATCH = 16_384  # a long step is closed in pieces of this many records


class Window:
    """The current step and the one before it, and the values that watches keep."""

    def __init__(self, memory_budget: int) -> None:
        self.open: list[Record] = []
        # Let go one by one, as new records are made: while allocations and releases balance, the
        # garbage collector never starts, and a full collection beside a framework takes 0.1 s.
        self.expired: deque[Record] = deque()
        self.dropped = 0
        self.values = Keeper(memory_budget)
        self._closed: deque[list[Record]] = deque()
        self._count = 0

    def __iter__(self) -> Iterator[Record]:
        return chain(*self._closed, self.open)

    def __reversed__(self) -> Iterator[Record]:
        for batch in chain([self.open], reversed(self._closed)):
            yield from reversed(batch)

    def is_open(self, record: Record) -> bool:
        """Whether it has yet to be written to the trace file."""
        return bool(self.open) and record.id >= self.open[0].id

    def close(self, step: int, spare: int = 0) -> list[Record]:
        """Close and return the open batch, but for its last `spare` records."""
        cut = len(self.open) - spare
        batch, self.open = self.open[:cut], self.open[cut:]
        if batch:
            self._closed.append(batch)
            self._count += len(batch)
        while self._closed and (
            self._count > _AT_MOST
            or (self._closed[0][-1].step < step and self._count - len(self._closed[0]) > _AT_LEAST)
        ):
            self._drop(self._closed.popleft())
        return batch

    def keep(self, record: Record, array: Array) -> None:
        """Keep a copy of a value. The oldest ones make room."""
        self.values.copy(record, array)

    def _drop(self, batch: list[Record]) -> None:
        self._count -= len(batch)
        self.dropped += len(batch)
        self.expired += batch
        self.values.expire(batch[-1].id + 1)
