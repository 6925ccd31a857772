"""The values that a run keeps for the debugger, within its memory budget."""

from collections import deque
from collections.abc import Callable
from typing import Any

from tensorstep.core.capture.record import Record, Value
from tensorstep.core.model import Array

# The tensor that a record describes, in this memory; None if it may have changed out of sight.
Revive = Callable[[Record, Any], Value | None]


_Held = tuple[Record, Any, int, Revive]  # with the memory and its size; made once per op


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

    def __del__(self) -> None:
        """Records outlive their run, on the program's tensors. Their values must not."""
        for record in self._queue:
            record.array = None

    def copy(self, record: Record, array: Array) -> None:
        """Keep a copy, in place of any earlier one. The oldest values make room."""
        if (size := array.nbytes) > self._budget:
            self.overflowed = True
            return
        if record.array is not None:
            self._room += record.array.nbytes
        elif record.id not in self._memories:
            self._enqueue(record)
        record.array = array.copy("K")
        self._room -= size
        if self._room < 0:
            self._make_room()

    def hold(self, record: Record, memory: object, size: int, revive: Revive) -> None:
        if size > self._budget:
            self.overflowed = True
            return
        if id(memory) in self.held:
            self.preserve(memory)
        self._enqueue(record)
        self.held[id(memory)] = self._memories[record.id] = record, memory, size, revive
        self._room -= size
        if self._room < 0:
            self._make_room()

    def preserve(self, memory: object) -> None:
        """The memory is about to be overwritten."""
        if held := self.held.get(id(memory)):
            array = self.read(record := held[0])
            self.forget(memory)
            if array is not None and record.array is None:
                record.array = array.copy("K")  # it takes the memory's place in the queue
                self._room -= array.nbytes
                self._make_room()

    def forget(self, memory: object) -> None:
        """The memory will be written out of sight, and its value is not worth a copy."""
        if held := self.held.pop(id(memory), None):
            self._room += held[2]
            del self._memories[held[0].id]

    def freeze(self) -> None:
        """Copy all that is held, since writes will no longer be seen."""
        for _, memory, *_ in list(self.held.values()):
            self.preserve(memory)

    def has(self, record: Record) -> bool:
        return record.array is not None or record.id in self._memories

    def live(self, record: Record) -> Value | None:
        """The program's own tensor, if it is held and has not been overwritten."""
        held = self._memories.get(record.id)
        return held[3](record, held[1]) if held else None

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

    def _enqueue(self, record: Record) -> None:
        queue = self._queue
        if queue and queue[0].id < self._expired:
            self._release()
        queue.append(record)

    def _make_room(self) -> None:
        while self._room < 0:
            self.overflowed |= self._queue[0].id >= self._expired
            self._release()

    def _release(self) -> None:
        record = self._queue.popleft()
        if record.array is not None:
            self._room += record.array.nbytes
            record.array = None
        if held := self._memories.pop(record.id, None):
            self._room += held[2]
            del self.held[id(held[1])]
