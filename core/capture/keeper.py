"""The values that a run keeps for the debugger, within its memory budget."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorstep.core.capture.record import Record, Value
from tensorstep.core.model import Array

# The tensor that a record describes, in this memory; None if it may have changed out of sight.
Revive = Callable[[Record, Any], Value | None]


@dataclass(slots=True)
class _Held:
    memory: object
    size: int
    revive: Revive
    records: list[Record]


class Keeper:
    """A value is copied, or its memory is held, which costs nothing until it is overwritten.

    A backend that holds calls `hold` for each tensor while `on` is set, and `preserve` before
    each write into memory that is `held`. The outputs of other backends are copied by the run.
    """

    def __init__(self, budget: int) -> None:
        self.on = False  # whether every value is wanted
        self.held: dict[int, _Held] = {}  # by the id of the memory
        self.overflowed = False
        self._budget = self._room = budget
        self._queue: deque[Record] = deque()
        self._memories: dict[int, _Held] = {}  # by the id of a record
        self._expired = 0  # records before this one are let go

    def copy(self, record: Record, array: Array) -> None:
        """Keep a copy, in place of any earlier one. The oldest values make room."""
        if array.nbytes > self._budget:
            self.overflowed = True
            return
        if record.array is not None:
            self._room += record.array.nbytes
        elif record.id not in self._memories:
            self._queue.append(record)
        record.array = np.array(array)
        self._room -= array.nbytes
        self._trim()

    def hold(self, record: Record, memory: object, size: int, revive: Revive) -> None:
        if (held := self.held.get(id(memory))) is None:
            if size > self._budget:
                self.overflowed = True
                return
            held = self.held[id(memory)] = _Held(memory, size, revive, [])
            self._room -= size
        held.records.append(record)
        self._memories[record.id] = held
        self._queue.append(record)
        self._trim()

    def preserve(self, memory: object) -> None:
        """The memory is about to be overwritten."""
        held = self.forget(memory)
        for record in held.records if held else ():
            value = held.revive(record, memory) if held and record.array is None else None
            if value is not None and (array := value.array()) is not None:
                self.copy(record, array)

    def forget(self, memory: object) -> _Held | None:
        """The memory will be written out of sight, and its values are not worth a copy."""
        if held := self.held.pop(id(memory), None):
            self._room += held.size
            for record in held.records:
                del self._memories[record.id]
        return held

    def freeze(self) -> None:
        """Copy all that is held, since writes will no longer be seen."""
        for held in list(self.held.values()):
            self.preserve(held.memory)

    def has(self, record: Record) -> bool:
        return record.array is not None or record.id in self._memories

    def live(self, record: Record) -> Value | None:
        """The program's own tensor, if it is held and has not been overwritten."""
        held = self._memories.get(record.id)
        return held.revive(record, held.memory) if held else None

    def read(self, record: Record) -> Array | None:
        if record.array is None and (value := self.live(record)):
            return value.array()
        return record.array

    def expire(self, before: int) -> None:
        """Values of records before this one are no longer needed."""
        # While new ones arrive they go one by one, so that the allocator reuses their memory.
        lagging = self._expired if self.on else before
        self._expired = max(self._expired, before)
        while self._queue and self._queue[0].id < lagging:
            self._release()

    def _trim(self) -> None:
        if self._queue[0].id < self._expired and len(self._queue) > 1:
            self._release()
        while self._room < 0:
            self.overflowed |= self._queue[0].id >= self._expired
            self._release()

    def _release(self) -> None:
        record = self._queue.popleft()
        if record.array is not None:
            self._room += record.array.nbytes
            record.array = None
        if held := self._memories.pop(record.id, None):
            held.records.remove(record)
            if not held.records:
                self.forget(held.memory)
