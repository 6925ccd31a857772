"""Writes a run to its trace file, step by step."""

import shutil
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from tensorstep.core.capture.record import Record
from tensorstep.core.capture.settings import GIB, Settings
from tensorstep.core.model import Array, Stats
from tensorstep.core.source import Sources
from tensorstep.core.statistics import statistics, statistics_of_runs
from tensorstep.core.trace.columns import Columns, edge_columns, stats_columns
from tensorstep.core.trace.framing import ALIGNMENT
from tensorstep.core.trace.writer import TraceWriter

_SMALL = 1024  # elements; smaller arrays are summarised in batches, as calls cost more than work
_BATCH = 1 << 16  # elements in one batch of small arrays
_SLAB = 8 << 20  # bytes of values handed to the writing thread at once
_SLABS = 4
_UNKNOWN = Stats()


class Recorder:
    def __init__(
        self, path: Path, settings: Settings, sources: Sources, gap: Callable[[str], None]
    ) -> None:
        self.path = path.absolute()  # the program may change directory
        self.writer = TraceWriter(path, sources, program=settings.program, force=settings.force)
        self._gap = gap
        self._batch = np.empty(_BATCH + _SMALL)
        self._batched: list[Record] = []
        self._starts = [0]
        self._values = _ValueStream(self.writer) if settings.values else None
        self._budget = settings.disk_budget
        if self._budget is None:
            self._budget = min(10 * GIB, shutil.disk_usage(self.path.parent).free // 2)
        self._room = self._budget if settings.values else -1

    def take(self, record: Record, array: Array) -> None:
        """Summarise a value, and store it if values are wanted."""
        size = array.size
        small = 0 < size <= _SMALL and array.dtype.kind in "fiub" and array.itemsize <= 8
        if small:
            start = self._starts[-1]
            self._batch[start : start + size] = array.ravel()
            self._batched.append(record)
            self._starts.append(start + size)
            if start + size > _BATCH:
                self._summarise_batch()
        if self._room >= 0 and self._values and self._affords(record, array):
            self._values.add(record, array, summarise=not small)
        elif not small:
            record.stats = statistics(array)

    def flush(self, records: Sequence[Record], first_step_row: int) -> None:
        """Write these records. When it returns, they and their values are in the file."""
        self._summarise_batch()
        if self._values:
            self._values.drain()
        if records:
            columns = record_columns(records, attrgetter("id"))
            columns["site"] = self.writer.site_numbers(record.site for record in records)
            columns["form"] = self.writer.form_numbers([record.form for record in records])  # type: ignore[misc]
            columns["value"] = [record.position for record in records]
            self.writer.write_chunk(Columns.of(len(records), columns), first_step_row)

    def close(self) -> None:
        if self._values:
            self._values.close()
        self.writer.close()

    def _affords(self, record: Record, array: Array) -> bool:
        if array.dtype.hasobject or array.dtype.names:
            return False
        self._room -= array.nbytes
        if self._room < 0:
            self._gap(
                f"values reached the disk budget of {format_size(self._budget or 0)} in step "
                f"{record.step}; only statistics are recorded from there (see --disk-budget)"
            )
        return self._room >= 0

    def _summarise_batch(self) -> None:
        if self._batched:
            found = statistics_of_runs(self._batch[: self._starts[-1]], self._starts[:-1])
            for record, stats in zip(self._batched, found, strict=True):
                record.stats = stats
            self._batched, self._starts = [], [0]


class _ValueStream:
    """Copies values into slabs, which a thread summarises and writes while the program goes on."""

    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer
        self._thread = ThreadPoolExecutor(1, "tensorstep-writer")
        self._in_flight: deque[Future[Array]] = deque()
        # Zeros, since the padding between values is written too.
        self._free: list[Array] = [np.zeros(_SLAB, np.uint8) for _ in range(_SLABS)]
        self._slab = self._free.pop()
        self._used = 0
        self._position = 0  # of the slab's start in the stream
        self._unsummarised: list[tuple[Record, Array]] = []

    def add(self, record: Record, array: Array, *, summarise: bool) -> None:
        size = array.nbytes
        if size > _SLAB:  # too large to be worth a copy
            self.drain()
            record.stats, record.position = statistics(array), self._position
            plain = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
            self._writer.write_values(plain.reshape(-1).view(np.uint8))
            self._position += size
            return
        if self._used + size > _SLAB:
            self._hand_over()
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        copy = np.ndarray(array.shape, dtype, self._slab, self._used)
        copy[...] = array
        record.position = self._position + self._used
        self._used += size + -size % ALIGNMENT
        if summarise:
            self._unsummarised.append((record, copy))

    def drain(self) -> None:
        while self._in_flight:
            self._free.append(self._in_flight.popleft().result())
        self._write(*self._seal())

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _hand_over(self) -> None:
        self._in_flight.append(self._thread.submit(self._write, *self._seal()))
        self._slab = self._free.pop() if self._free else self._in_flight.popleft().result()

    def _seal(self) -> tuple[Array, int, list[tuple[Record, Array]]]:
        sealed = self._slab, self._used, self._unsummarised
        self._position += self._used
        self._used, self._unsummarised = 0, []
        return sealed

    def _write(self, slab: Array, used: int, unsummarised: list[tuple[Record, Array]]) -> Array:
        for record, array in unsummarised:
            record.stats = statistics(array)
        if used:
            self._writer.write_values(slab[:used])
        return slab


def record_columns(records: Sequence[Record], row_of: Callable[[Record], int]) -> dict[str, Any]:
    """The columns that do not depend on where the records are stored."""
    names = ("slot", "step", "execution", "time", "kinds")
    columns: dict[str, Any] = {name: list(map(attrgetter(name), records)) for name in names}
    columns["listed"] = [getattr(record.site, "listed", True) for record in records]
    columns |= edge_columns([list(map(row_of, record.inputs)) for record in records])
    return columns | stats_columns([record.stats or _UNKNOWN for record in records])


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024 or unit == "GiB":
            break
        size /= 1024
    return f"{size:.4g} {unit}"
